// Text that may run from right to left.

/* exported textDirection, plainText, quotingText */

const RIGHT_TO_LEFT = /[\u0590-\u08ff\ufb1d-\ufdff\ufe70-\ufefc]/;

/**
 * The direction of most of a text's words. The browser's own guess goes by the first letter, and so gets the clauses
 * of a Hebrew or Arabic sentence in the wrong order when it starts with a Latin name.
 * @param {string} text
 */
function textDirection(text) {
  if (!RIGHT_TO_LEFT.test(text)) return "ltr";
  const words = text.split(/\s+/).filter((word) => /\p{L}/u.test(word));
  const rightToLeft = words.filter((word) => RIGHT_TO_LEFT.test(word));
  return 2 * rightToLeft.length >= words.length ? "rtl" : "ltr";
}

/**
 * A text just as it is, with each line in its own direction.
 * @param {string} text
 */
function plainText(text) {
  if (!RIGHT_TO_LEFT.test(text)) return h("div.plain", text);
  const lines = text.split(/(?<=\n)/).map((line) => h("div", { dir: textDirection(line) }, line));
  return h("div.plain", lines);
}

/**
 * A sentence that may quote other text, as a grader's reason does. Each quotation has its own direction.
 * @param {string} text
 */
function quotingText(text) {
  if (!RIGHT_TO_LEFT.test(text)) return h("span", text);
  // Splitting at a group puts the quotations at the odd indexes.
  const parts = text.split(/("(?:[^"\\]|\\.)*")/);
  const ownWords = parts.filter((_, index) => index % 2 === 0).join(" ");
  const nodes = parts.map((part, index) => (index % 2 ? h("bdi", { dir: textDirection(part) }, part) : part));
  return h("span", { dir: textDirection(ownWords) }, nodes);
}
