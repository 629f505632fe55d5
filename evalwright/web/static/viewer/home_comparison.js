// Picking two runs on the first screen, to compare them.

/* exported ComparisonPicker */

const PICKED_KEY = "evalwright-picked";

/** Holds up to two runs, the baseline first. They stay picked across pages of runs and across agents. */
class ComparisonPicker {
  node = h("div.comparison-picker", { role: "group", "aria-label": "Comparison" });
  /** @type {HomeRun[]} */
  #picked = JSON.parse(sessionStorage.getItem(PICKED_KEY) ?? "[]");
  #onchange;

  /** @param {() => void} onchange */
  constructor(onchange) {
    this.#onchange = onchange;
    this.#draw();
  }

  get pickedIds() {
    return this.#picked.map((run) => run.run_id);
  }

  /**
   * A third run takes the place of the candidate. The older of two is the baseline.
   * @param {HomeRun} run
   */
  toggle(run) {
    const others = this.#picked.filter((other) => other.run_id !== run.run_id);
    const picked = others.length < this.#picked.length ? others : [...others.slice(0, 1), run];
    this.#pick(picked.sort((a, b) => a.sequence - b.sequence));
  }

  /** @param {HomeRun[]} picked */
  #pick(picked) {
    this.#picked = picked;
    sessionStorage.setItem(PICKED_KEY, JSON.stringify(picked));
    this.#draw();
    this.#onchange();
  }

  #draw() {
    const [baseline, candidate] = this.#picked;
    this.node.hidden = !baseline;
    if (!baseline) return;
    const clear = h("button", { onclick: () => this.#pick([]) }, "Clear");
    if (!candidate) {
      setChildren(this.node, h("span", h("b", baseline.name ?? baseline.run_id), " is picked. Tick another."), clear);
      return;
    }
    const link = h("a.primary", "Compare");
    const updateLink = () => {
      link.href = routeAddress({ run: candidates.value, baseline: baselines.value });
    };
    // A baseline is one variant. A run's several candidates can each be compared with it.
    const everyVariant = candidate.selectors.length > 1 ? [candidate.run_id] : [];
    const baselines = dropdown("Baseline", variantOptions(baseline, baseline.selectors), updateLink);
    const candidates = dropdown(
      "Candidate",
      variantOptions(candidate, [...everyVariant, ...candidate.selectors]),
      updateLink,
    );
    updateLink();
    const swap = h("button", { onclick: () => this.#pick([candidate, baseline]), "data-key": "swap" }, "Swap");
    redrawKeepingFocus(
      this.node,
      h("label", "Baseline", baselines),
      h("label", "Candidate", candidates),
      swap,
      clear,
      link,
    );
  }
}

/**
 * @param {HomeRun} run
 * @param {string[]} selectors
 * @returns {SelectOption[]}
 */
function variantOptions(run, selectors) {
  return selectors.map((selector) => [selector, joinWithDots(run.name, selector)]);
}
