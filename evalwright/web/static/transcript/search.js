// What the words of a search match. `in_plain_text` in web/search_patterns.py is the same for the viewer's server.

/* exported searchPattern */

// One character of white space, or JSON's escape for one.
const SEARCH_SPACE = String.raw`(?:\s|\\[nrt])`;
// Markdown's marks for bold text and for code, which a page does not show.
const SEARCH_EMPHASIS = "(?:\\*\\*|`)?";
const JSON_MARKS = [..."{}[],:"];
const APOSTROPHES = ["'", "’"];

/**
 * The source of a regular expression, for the flags "iu". It matches the words with any white space between them.
 * @param {string} words
 */
function searchPattern(words) {
  // A page lays JSON out in its own way, so the spaces beside JSON's marks do not count.
  const isJson = /["{}[\]]/.test(words);
  let pattern = "";
  let previous = "";
  let hasSpace = false;
  for (const character of [...words, ""]) {
    if (/\s/.test(character)) {
      hasSpace = true;
      continue;
    }
    const isAtEdge = !(previous && character);
    const isBesideMark = JSON_MARKS.includes(previous) || JSON_MARKS.includes(character);
    const isOptional = isBesideMark && isJson;
    if (isAtEdge) pattern += hasSpace && !isOptional ? SEARCH_SPACE : "";
    else if (isOptional) pattern += `${SEARCH_EMPHASIS}${SEARCH_SPACE}*${SEARCH_EMPHASIS}`;
    else if (hasSpace) pattern += `${SEARCH_EMPHASIS}${SEARCH_SPACE}+${SEARCH_EMPHASIS}`;
    else if (isBesideMark) pattern += SEARCH_EMPHASIS;
    pattern += `(?:${spellingsOf(character).map(literalPattern).join("|")})`;
    previous = character;
    hasSpace = false;
  }
  return pattern;
}

/**
 * The texts that a reader takes for this character: JSON's escapes, a separate accent, the other apostrophe.
 * @param {string} character
 */
function spellingsOf(character) {
  const alike = APOSTROPHES.includes(character) ? APOSTROPHES : [character, character.normalize("NFD")];
  // An escape is made of digits, so ignoring case does not find that of the other case.
  const cases = [character.toLowerCase(), character.toUpperCase()].filter((other) => /^\P{ASCII}$/u.test(other));
  return [...new Set([...alike, ...[...alike, ...cases].map(asciiJson)])];
}

/**
 * The text within a JSON string that has only ASCII.
 * @param {string} text
 */
function asciiJson(text) {
  /** @param {string} unit */
  const escaped = (unit) => `\\u${unit.charCodeAt(0).toString(16).padStart(4, "0")}`;
  const withinQuotes = JSON.stringify(text).slice(1, -1);
  return withinQuotes.replace(/[^ -~]/g, escaped);
}

/** @param {string} text */
function literalPattern(text) {
  return text.replace(/[.*+?^${}()|[\]\\]/g, "\\$&");
}
