// JSON, indented and coloured. It works on the text, since parsing would round long numbers and reorder keys.

/* exported isJsonContainer, jsonView */

const JSON_TOKEN = /"(?:[^"\\]|\\.)*"|[{}[\],:]|[^\s{}[\],:"]+/g;
// An object or a list that is no longer than this stays on one line.
const JSON_LINE_CHARS = 60;

/**
 * Whether a text is a JSON object or list.
 * @param {string} text
 */
function isJsonContainer(text) {
  if (!/^\s*[{[]/.test(text)) return false;
  try {
    JSON.parse(text);
    return true;
  } catch {
    return false;
  }
}

/**
 * The index of the token that closes the object or list at `start`, if all of it fits on one line. Otherwise -1.
 * @param {string[]} tokens
 * @param {number} start
 */
function endOfShortValue(tokens, start) {
  let depth = 0;
  let chars = 0;
  for (let index = start; chars <= JSON_LINE_CHARS; index++) {
    const token = tokens[index];
    chars += token.length + 1;
    if (token === "{" || token === "[") depth++;
    if (token === "}" || token === "]") depth--;
    if (depth === 0) return index;
  }
  return -1;
}

/**
 * @param {string} token A string, a number, true, false or null.
 * @param {boolean} isKey
 */
function jsonScalar(token, isKey) {
  if (!token.startsWith('"')) return h("span.json-literal", token);
  // This writes escapes such as \u05d0 as their letters.
  const text = JSON.stringify(JSON.parse(token));
  return h(isKey ? "bdi.json-key" : "bdi.json-string", { dir: textDirection(text) }, text);
}

/** @param {string} text For which isJsonContainer holds. */
function jsonView(text) {
  const tokens = text.match(JSON_TOKEN) ?? [];
  /** @type {Child[]} */
  const nodes = [];
  let depth = 0;
  let oneLineUntil = -1;
  const newLine = () => `\n${"  ".repeat(depth)}`;
  for (const [index, token] of tokens.entries()) {
    const opens = token === "{" || token === "[";
    if (opens && index > oneLineUntil) oneLineUntil = endOfShortValue(tokens, index);
    const isOnOneLine = index <= oneLineUntil;
    if (opens) {
      depth++;
      nodes.push(isOnOneLine ? token : token + newLine());
    } else if (token === "}" || token === "]") {
      depth--;
      nodes.push(isOnOneLine ? token : newLine() + token);
    } else if (token === ",") {
      nodes.push(isOnOneLine ? ", " : `,${newLine()}`);
    } else {
      nodes.push(token === ":" ? ": " : jsonScalar(token, tokens[index + 1] === ":"));
    }
  }
  return h("pre.json", nodes);
}
