// Helpers for building elements. Strings only ever become text nodes, never HTML.
//
// The scripts under web/static are not modules. tools/files/html_page.py joins them into one inline script, so they
// share one scope, and each lists what the others may use in an `exported` comment. Every page has these folders:
//   components/  elements, figures as text, tables and charts
//   transcript/  one trial, or two side by side
//   results/     the page of a run or a comparison
// The report adds report/, and the viewer its own scripts. A folder's files come in alphabetical order, so the top
// level of one must not use the constants or classes of another.

/* exported h, svg, setChildren, last, isTyping */

/**
 * Makes an HTML element, as in `h("div.card.wide", { id: "top" }, "text")`. The attributes may be left out.
 * @template {string} Selector
 * @param {Selector} selector A tag and its classes. An empty class is ignored.
 * @param {Attributes | Child} [first]
 * @param {Child[]} rest
 * @returns {ElementOf<Selector>}
 */
function h(selector, first, ...rest) {
  const [tagName, ...classes] = selector.split(".");
  const node = document.createElement(tagName);
  node.classList.add(...classes.filter(Boolean));
  if (isAttributes(first)) {
    setAttributes(node, first);
    setChildren(node, rest);
  } else {
    setChildren(node, first, rest);
  }
  return /** @type {ElementOf<Selector>} */ (node);
}

/**
 * Makes an SVG element.
 * @param {keyof SVGElementTagNameMap} tagName
 * @param {Attributes} attributes
 * @param {Child[]} children
 */
function svg(tagName, attributes, ...children) {
  const node = document.createElementNS("http://www.w3.org/2000/svg", tagName);
  setAttributes(node, attributes);
  setChildren(node, children);
  return node;
}

/**
 * @param {Attributes | Child} value
 * @returns {value is Attributes}
 */
function isAttributes(value) {
  return value?.constructor === Object;
}

/**
 * @param {HTMLElement | SVGElement} node
 * @param {Attributes} attributes
 */
function setAttributes(node, attributes) {
  for (const [name, value] of Object.entries(attributes)) {
    if (value == null || value === false) continue;
    if (name.startsWith("on")) {
      node.addEventListener(name.slice("on".length), /** @type {EventListener} */ (value));
    } else if (name === "style") {
      // The content security policy forbids a style attribute, but not setting properties.
      for (const [property, setting] of Object.entries(value)) node.style.setProperty(property, setting);
    } else {
      node.setAttribute(name, String(value));
    }
  }
}

/**
 * Replaces an element's content.
 * @param {Element} node
 * @param {Child[]} children
 */
function setChildren(node, ...children) {
  const fragment = document.createDocumentFragment();
  appendChild(fragment, children);
  node.replaceChildren(fragment);
}

/**
 * @param {DocumentFragment} fragment
 * @param {Child} child
 */
function appendChild(fragment, child) {
  if (Array.isArray(child)) {
    for (const item of child) appendChild(fragment, item);
  } else if (child != null && child !== false) {
    fragment.append(child instanceof Node ? child : String(child));
  }
}

/**
 * The last item of a list that is known to have one.
 * @template T
 * @param {T[]} items
 */
function last(items) {
  return items[items.length - 1];
}

/**
 * Whether a key is meant for a form field or for the browser, and so is not one of the page's shortcuts.
 * @param {KeyboardEvent} event
 */
function isTyping(event) {
  const inField = event.target instanceof Element && event.target.matches("input, select, textarea");
  return inField || event.ctrlKey || event.metaKey || event.altKey;
}
