// Markdown as elements. markdown-it parses it, and the elements are built here from its tokens, so no HTML is ever
// parsed. Raw HTML stays text, an image is never loaded, and a link can lead only to a web or mail address.

/* exported markdownView */

// The rules that are switched off would drop characters that an answer has: the backslashes of LaTeX, an entity's
// name, a line that looks like a link's definition, or a row of "=".
const markdownParser = markdownit({ html: false }).disable(["escape", "entity", "reference", "lheading"]);
const MARKDOWN_TAGS = new Set(["p", "ul", "ol", "li", "blockquote", "em", "strong", "s", "thead", "tbody", "tr"]);
const DIRECTED_BLOCKS = "p, ul, ol, blockquote, table, td, th, .heading";
const SAFE_LINK = /^(https?:\/\/|mailto:)/i;

/**
 * A link that opens in a new tab. An address of another kind is shown as text.
 * @param {string} address
 */
function markdownLink(address) {
  if (!SAFE_LINK.test(address)) return h("span.dead-link", { "data-address": address });
  return h("a", { href: address, title: address, target: "_blank", rel: "noopener noreferrer" });
}

/**
 * Whether emphasis marks are more likely meant as they stand, as in 2*3*4 or __init__.
 * @param {MarkdownToken} opening
 * @param {string} textBefore
 */
function isLiteralMark({ tag: tagName, markup }, textBefore) {
  if (tagName !== "em" && tagName !== "strong") return false;
  return markup === "__" || /[\w)\]]$/.test(textBefore);
}

/**
 * The element that a token opens.
 * @param {MarkdownToken} token
 * @returns {HTMLElement}
 */
function markdownContainer(token) {
  if (token.type === "link_open") return markdownLink(token.attrGet("href") ?? "");
  // A message's headings are no part of the page's outline.
  if (token.type === "heading_open") return h(`div.heading.${token.tag}`);
  // Each item keeps the number that it was written with.
  if (token.type === "list_item_open") return h("li", { value: token.info || null });
  if (token.type === "table_open") return h("table");
  if (token.tag === "th" || token.tag === "td") {
    const alignment = token.attrGet("style")?.split(":")[1];
    return h(token.tag, alignment ? { style: { "text-align": alignment } } : {});
  }
  return document.createElement(MARKDOWN_TAGS.has(token.tag) ? token.tag : "span");
}

/** @param {MarkdownToken} token */
function codeBlock({ content, info }) {
  const code = content.replace(/\n$/, "");
  const language = info.trim();
  const body = isJsonContainer(code) ? jsonView(code) : h("pre", code);
  return h("div.code", { dir: "ltr" }, language && h("div.language", language), body);
}

/**
 * What stands for a token that has no tokens inside it.
 * @param {MarkdownToken} token
 * @returns {Node | string}
 */
function markdownLeaf(token) {
  if (token.type === "fence" || token.type === "code_block") return codeBlock(token);
  if (token.type === "code_inline") return h("code", { dir: "ltr" }, token.content);
  if (token.type === "softbreak" || token.type === "hardbreak") return h("br");
  if (token.type === "hr") return h("hr");
  if (token.type !== "image") return token.content;
  const link = markdownLink(token.attrGet("src") ?? "");
  link.append(`[image${token.content && ": "}${token.content}]`);
  return link;
}

/**
 * @param {HTMLElement} root
 * @param {MarkdownToken[]} tokens A flat list, in which `nesting` is 1 where an element opens and -1 where it closes.
 */
function appendMarkdown(root, tokens) {
  const open = [{ node: root, closingText: "" }];
  for (const [index, token] of tokens.entries()) {
    const { node } = last(open);
    if (token.nesting === -1) {
      node.append(last(open).closingText);
      open.pop();
    } else if (token.nesting === 1 && isLiteralMark(token, textBefore(tokens, index))) {
      node.append(token.markup);
      open.push({ node, closingText: token.markup });
    } else if (token.nesting === 1) {
      const child = markdownContainer(token);
      node.append(token.type === "table_open" ? scrolling(child) : child);
      open.push({ node: child, closingText: "" });
    } else if (token.type === "inline") {
      appendMarkdown(node, token.children ?? []);
    } else {
      node.append(markdownLeaf(token));
    }
  }
}

/**
 * The text that comes right before a token.
 * @param {MarkdownToken[]} tokens
 * @param {number} index
 */
function textBefore(tokens, index) {
  return tokens[index - 1]?.type === "text" ? tokens[index - 1].content : "";
}

/** @param {string} text */
function markdownView(text) {
  const root = h("div.markdown");
  appendMarkdown(root, markdownParser.parse(text, {}));
  for (const block of root.querySelectorAll(DIRECTED_BLOCKS)) {
    block.setAttribute("dir", textDirection(block.textContent ?? ""));
  }
  return root;
}
