// A text from a test, an agent or a tool: laid out as Markdown, code or JSON, or left as it is, and folded if long.

/* exported textView, dataView, folded, layoutSwitch, highlightMatches */

// About as many characters as fit on a line of a transcript.
const CHARS_PER_LINE = 100;
const UNFENCED_CODE =
  /^(def \w+\(|class \w+[:(]|import [\w.]+;?$|from [\w.]+ import |function \w+\(|#include |#!\/|SELECT .* FROM |diff --git )/m;
const MAX_HIGHLIGHTS = 500;

/** @type {WeakMap<Element, () => void>} For each text on the page, what draws it again. */
const textRedraws = new WeakMap();

function showsRawText() {
  return readSetting("text") === "raw";
}

/**
 * A text that the reader can switch between its layout and its raw form.
 * @param {string} text
 * @param {() => Child} layOut
 */
function switchableText(text, layOut) {
  const node = h("div.text");
  const draw = () => setChildren(node, showsRawText() ? plainText(text) : layOut());
  textRedraws.set(node, draw);
  draw();
  return node;
}

/**
 * Something that was said: Markdown, unless it is JSON or a program.
 * @param {string} text
 */
function textView(text) {
  return switchableText(text, () => {
    if (isJsonContainer(text)) return jsonView(text);
    const isCode = UNFENCED_CODE.test(text) && !text.includes("```");
    return isCode ? h("pre", text) : markdownView(text);
  });
}

/**
 * A value, such as a tool's result or the expected answer. It is never read as Markdown.
 * @param {string} text
 */
function dataView(text) {
  return switchableText(text, () => (isJsonContainer(text) ? jsonView(text) : h("div.data", plainText(text))));
}

/** A checkbox that shows every text exactly as graders got it. */
function layoutSwitch() {
  const box = h("input", { type: "checkbox", checked: showsRawText() });
  box.addEventListener("change", () => {
    saveSetting("text", box.checked ? "raw" : "laid out");
    for (const node of document.querySelectorAll(".text")) textRedraws.get(node)?.();
  });
  return h("label.switch", box, "Raw text");
}

/** @param {HTMLElement} node */
function estimatedLines(node) {
  const lines = (node.textContent ?? "").split("\n");
  const wrapped = lines.reduce((sum, line) => sum + Math.max(1, Math.ceil(line.length / CHARS_PER_LINE)), 0);
  return wrapped + node.querySelectorAll("p, br, tr, .heading").length;
}

/**
 * Shows only the first lines of something that is much longer, with a button for the rest.
 * @param {HTMLElement} content
 * @param {number} lines
 */
function folded(content, lines) {
  if (estimatedLines(content) <= 1.5 * lines + 2) return content;
  const button = h("button.link.unfold", { "aria-expanded": "false" }, "Show all");
  const node = h("div.fold.closed", { style: { "--lines": String(lines) } }, h("div.window", content), button);
  button.addEventListener("click", () => {
    const isClosed = node.classList.toggle("closed");
    button.setAttribute("aria-expanded", String(!isClosed));
    setChildren(button, isClosed ? "Show all" : "Show less");
    if (isClosed) node.scrollIntoView({ block: "nearest" });
  });
  return node;
}

/**
 * Opens whatever hides an element.
 * @param {Element} element
 */
function unfoldAround(element) {
  for (let node = element.parentElement; node; node = node.parentElement) {
    if (node instanceof HTMLDetailsElement) node.open = true;
    const button = node.matches(".fold.closed") && node.lastElementChild;
    if (button instanceof HTMLElement) button.click();
  }
}

/**
 * Marks and unfolds each place under `root` that has the words, outside system prompts. It returns the first.
 * @param {HTMLElement} root
 * @param {string} words
 */
function highlightMatches(root, words) {
  const pattern = new RegExp(searchPattern(words), "giu");
  const walker = document.createTreeWalker(root, NodeFilter.SHOW_TEXT);
  const ranges = [];
  while (words && ranges.length < MAX_HIGHLIGHTS && walker.nextNode()) {
    const node = walker.currentNode;
    if (!node.parentElement?.closest(".text, .tool-name, .score") || node.parentElement.closest(".prompt")) continue;
    for (const match of (node.textContent ?? "").matchAll(pattern)) {
      const range = new Range();
      range.setStart(node, match.index);
      range.setEnd(node, match.index + match[0].length);
      ranges.push(range);
      unfoldAround(node.parentElement);
    }
  }
  // Older browsers cannot mark them.
  if ("highlights" in CSS) CSS.highlights.set("match", new Highlight(...ranges));
  return ranges.at(0)?.startContainer.parentElement;
}
