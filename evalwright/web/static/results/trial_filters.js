// The search box and the filters over the list of trials.

/* exported TrialFilters */

// A search starts when typing has paused for this long.
const SEARCH_DELAY_MS = 120;

/** @typedef {{ name: keyof TrialFilter, label: string, any: string, options: SelectOption[] }} FilterChoices */

/**
 * What each dropdown offers. One with no options is not shown.
 * @param {ShownResults} shown
 * @returns {FilterChoices[]}
 */
function filterChoices({ columns, comparisons, details }) {
  /** @type {(names: string[], prefix?: string) => SelectOption[]} */
  const named = (names, prefix = "") => names.map((name) => [name, prefix + name]);
  /** @type {SelectOption[]} */
  const variants = columns.map((column, index) => [index, `${columnLetter(index)} ${column.name}`]);
  /** @type {SelectOption[]} */
  const clusters = (details?.clusters ?? []).map((cluster) => [cluster.id, cluster.signature]);
  /** @type {SelectOption[]} */
  const labels = [
    ["any", "Labelled"],
    ["pass", "Labelled pass"],
    ["fail", "Labelled fail"],
    ["none", "Not labelled"],
  ];
  const changes = named(comparisons.length > 0 ? ["regressed", "improved"] : []);
  return [
    { name: "outcome", label: "Outcome", any: "Any outcome", options: named(OUTCOMES) },
    { name: "change", label: "Change", any: "Any change", options: changes },
    { name: "variant", label: "Variant", any: "Any variant", options: columns.length > 1 ? variants : [] },
    { name: "tag", label: "Tag", any: "Any tag", options: named(details?.tags ?? []) },
    { name: "grader", label: "Grader", any: "Any grader", options: named(details?.graders ?? [], "Not passed by ") },
    { name: "cluster", label: "Cluster", any: "Any cluster", options: clusters },
    { name: "label", label: "Label", any: "Any label", options: labels },
  ];
}

/** The controls of a TrialFilter. A filter that no dropdown offers is shown as a button that takes it away. */
class TrialFilters {
  node = h("div.filters.trial-filters", { role: "search" });
  #search = searchBox("Search inputs, outputs and tool calls", () => this.#searchSoon());
  #dropdownsNode = h("span", { style: { display: "contents" } });
  #chips = h("span", { style: { display: "contents" } });
  /** @type {Map<keyof TrialFilter, HTMLSelectElement>} */
  #dropdowns = new Map();
  /** @type {TrialFilter} */
  #filter = {};
  #offered = "";
  /** @type {number | undefined} */
  #timer;
  #onchange;

  /** @param {(filter: TrialFilter) => void} onchange */
  constructor(onchange) {
    this.#onchange = onchange;
    this.node.append(this.#search, this.#dropdownsNode, this.#chips);
  }

  /** @param {ShownResults} shown */
  offer(shown) {
    const choices = filterChoices(shown).filter(({ options }) => options.length > 0);
    const offered = JSON.stringify(choices);
    if (offered === this.#offered) return;
    this.#offered = offered;
    this.#dropdowns.clear();
    for (const { name, label, any, options } of choices) {
      const select = dropdown(label, [["", any], ...options], () => this.#change({ [name]: select.value }));
      this.#dropdowns.set(name, select);
    }
    setChildren(this.#dropdownsNode, [...this.#dropdowns.values()]);
    this.#drawChoices();
  }

  /** @param {TrialFilter} filter */
  show(filter) {
    clearTimeout(this.#timer);
    this.#filter = filter;
    this.#search.value = filter.search ?? "";
    this.#drawChoices();
  }

  #drawChoices() {
    const chips = [];
    for (const name of FILTER_NAMES.filter((name) => name !== "search")) {
      const value = this.#filter[name] ?? "";
      const select = this.#dropdowns.get(name);
      const isOffered = [...(select?.options ?? [])].some((option) => option.value === value);
      if (select) select.value = isOffered ? value : "";
      select?.classList.toggle("set", isOffered && value !== "");
      if (value && !isOffered) chips.push(this.#chip(name, value));
    }
    this.#search.classList.toggle("set", Boolean(this.#filter.search));
    setChildren(this.#chips, chips);
  }

  /**
   * @param {keyof TrialFilter} name
   * @param {string} value
   */
  #chip(name, value) {
    const onclick = () => {
      this.#change({ [name]: "" });
      this.#search.focus({ preventScroll: true });
    };
    return h("button.chip", { onclick, title: "Remove this filter" }, `${name}: ${value} ✕`);
  }

  #searchSoon() {
    clearTimeout(this.#timer);
    this.#timer = setTimeout(() => this.#change({}), SEARCH_DELAY_MS);
  }

  /** @param {TrialFilter} changes */
  #change(changes) {
    clearTimeout(this.#timer);
    // The reader may have left the page since the last key.
    if (!this.node.checkVisibility()) return;
    this.#filter = filterOf({ ...this.#filter, search: this.#search.value, ...changes });
    this.#drawChoices();
    this.#onchange(this.#filter);
  }
}
