// Badges, tables, pagers and other small parts.

/* exported badge, tag, scrolling, table, dropdown, searchBox, section, testName, errorView, PagerBar, pager */

const MAX_PRINTED_ITEMS = 200;
const OUTCOME_MARKS = { passed: "✓", failed: "✕", errored: "!", ungraded: "?", pending: "…" };

/**
 * Text with an outcome's colour and mark.
 * @param {Outcome} outcome
 * @param {string} text
 */
function badge(outcome, text = outcome) {
  return h(`span.badge.${outcome}`, `${OUTCOME_MARKS[outcome]} ${text}`);
}

/**
 * @param {string} text
 * @param {"" | "strong" | "bad"} style
 */
function tag(text, style = "") {
  return h(`span.tag.${style}`, text);
}

/**
 * A table that scrolls sideways when it is too wide.
 * @param {Child[]} headings One that starts with ">" heads a column of figures, which is aligned to the right.
 * @param {Child[][]} rows
 */
function table(headings, rows) {
  const columns = headings.map((heading) => {
    const isFigure = typeof heading === "string" && heading.startsWith(">");
    return isFigure ? { title: heading.slice(1), style: "figure" } : { title: heading, style: "" };
  });
  const head = columns.map(({ title, style }) => (title === "" ? h("td") : h(`th.${style}`, { scope: "col" }, title)));
  const body = rows.map((row) => {
    const cells = row.map((cell, index) => h(`td.${columns[index].style}`, cell));
    return h("tr", cells);
  });
  return scrolling(h("table", h("thead", h("tr", head)), h("tbody", body)));
}

/**
 * @param {string} label
 * @param {SelectOption[]} options
 * @param {() => void} onchange
 */
function dropdown(label, options, onchange) {
  const nodes = options.map(([value, text]) => h("option", { value }, text));
  return h("select", { "aria-label": label, onchange }, nodes);
}

/**
 * A box that scrolls sideways when its content is too wide. The keyboard can then reach it.
 * @param {HTMLElement} content
 */
function scrolling(content) {
  const node = h("div.scroll", { tabindex: 0 }, content);
  const observer = new ResizeObserver(() => {
    if (node.scrollWidth > node.clientWidth) node.tabIndex = 0;
    else node.removeAttribute("tabindex");
  });
  observer.observe(node);
  observer.observe(content);
  return node;
}

/**
 * @param {string} label
 * @param {() => void} oninput
 */
function searchBox(label, oninput) {
  return h("input", { type: "search", placeholder: label, "aria-label": label, dir: "auto", oninput });
}

/**
 * @param {string} title
 * @param {string} about
 * @param {Child[]} body
 */
function section(title, about, ...body) {
  return h("section.card", h("h2", title), h("p.about", about), body);
}

/**
 * A test's whole name. Where it does not fit, it wraps, and first after its suite.
 * @param {string} name
 */
function testName(name) {
  const start = name.lastIndexOf("/") + 1;
  return h("span.test-name", start > 0 && h("span.suite", name.slice(0, start)), h("span.own", name.slice(start)));
}

/** @param {unknown} error */
function errorView(error) {
  return h("p.notice.bad", { role: "alert" }, error instanceof Error ? error.message : String(error));
}

/** The position in a long list, with buttons that turn its pages. They stay in place, so that they keep the focus. */
class PagerBar {
  #position = h("span", { role: "status" });
  #previous;
  #next;
  #noun;
  node;

  /**
   * @param {string} noun
   * @param {(direction: 1 | -1) => void} turn
   */
  constructor(noun, turn) {
    this.#noun = noun;
    this.#previous = h("button", { onclick: () => turn(-1) }, "Previous");
    this.#next = h("button", { onclick: () => turn(1) }, "Next");
    this.node = h("div.pager", this.#position, this.#previous, this.#next);
  }

  /** @param {{ start: number, end: number, total: number }} position `end` is past the last one shown. */
  show({ start, end, total }) {
    const all = plural(total, this.#noun);
    setChildren(this.#position, end > start ? `${integer(start + 1)}–${integer(end)} of ${all}` : all);
    this.#previous.disabled = start === 0;
    this.#next.disabled = end >= total;
    const isOnePage = this.#previous.disabled && this.#next.disabled;
    this.#previous.hidden = isOnePage;
    this.#next.hidden = isOnePage;
  }
}

/**
 * A list that shows one page at a time. On paper it has many pages' items, from the first.
 * @template Item
 * @param {Item[]} items
 * @param {{ size: number, noun: string, view: (page: Item[]) => Child }} options
 */
function pager(items, { size, noun, view }) {
  if (items.length === 0) return h("div", h("p.empty", `No ${noun} matches.`));
  const list = h("div");
  let start = 0;
  const bar = new PagerBar(noun, (direction) => {
    start += direction * size;
    draw();
  });
  function draw(from = start, count = size) {
    const end = Math.min(from + count, items.length);
    setChildren(list, view(items.slice(from, end)));
    bar.show({ start: from, end, total: items.length });
  }
  draw();
  const listeners = { onbeforeprint: () => draw(0, MAX_PRINTED_ITEMS), onafterprint: () => draw() };
  return h("div.paged", listeners, list, bar.node);
}
