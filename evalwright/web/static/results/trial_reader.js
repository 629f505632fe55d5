// The page of one trial, with its counterpart beside it.

/* exported TrialReader */

/**
 * @typedef {{ card: GradedCard, other?: GradedCard, parting?: Maybe<Parting>, problem?: unknown }} Reading
 *   A trial, and the one beside it. `problem` is why that one could not be read.
 * @typedef {(view: ResultsView, direction: 1 | -1) => Promise<ResultsView | null>} FindNeighbour
 */

// How many other trials of the test are offered to put beside it.
const MAX_SIBLINGS = 200;
/** @type {Record<string, 1 | -1 | undefined>} */
const STEP_KEYS = { j: 1, ArrowRight: 1, k: -1, ArrowLeft: -1 };

/**
 * The index of the column that a trial belongs to, or -1. A trial's id holds its run's.
 * @param {Column[]} columns
 * @param {TrialCard} card
 */
function columnOfCard(columns, card) {
  const run = `r_${card.id.split("_")[1]}`;
  return columns.findIndex(({ selector }) => selector === run || selector === `${run}/${card.variant}`);
}

/**
 * Two trials as the sides of a pair. A baseline goes on the left, and otherwise the trial that was opened.
 * @param {ShownResults} shown
 * @param {GradedCard[]} cards The trial that was opened, and the one beside it.
 * @returns {PairSide[]}
 */
function pairSides({ columns, comparisons }, cards) {
  const indexes = cards.map((card) => columnOfCard(columns, card));
  const comparison = comparisons.find(
    ({ column, baseline_column }) =>
      column !== baseline_column && indexes.includes(column) && indexes.includes(baseline_column),
  );
  const sides = cards.map((card, side) => {
    const column = indexes[side];
    let title = `Repetition ${card.repetition}`;
    if (indexes[0] !== indexes[1]) title = columns[column]?.name ?? card.variant;
    if (comparison) title = column === comparison.column ? "Candidate" : "Baseline";
    const about = [columns.length > 1 && column >= 0 && columnKey(column), trialFacts(card)];
    return { card, title, about, verdict: card.verdict };
  });
  return comparison?.column === indexes[0] ? sides.reverse() : sides;
}

/**
 * @param {ShownResults} shown
 * @param {Reading} reading
 */
function readingView(shown, { card, other, parting }) {
  if (!other) return trialView(card, card.verdict);
  const sides = pairSides(shown, [card, other]);
  if (!parting || sides[0].card === card) return pairView(sides, parting);
  return pairView(sides, { ...parting, steps: [...parting.steps].reverse(), shown: [...parting.shown].reverse() });
}

/** Shows the trial that a view names, and steps through the list that it came from. */
class TrialReader {
  node = h("section.card.reader", { tabindex: -1, hidden: true, "aria-label": "Trial" });
  #source;
  #findNeighbour;
  #options;
  /** @type {ResultsView | null} */
  #view = null;
  /** @type {Promise<unknown>} Steps are taken in turn, so that three quick keys go three trials on. */
  #steps = Promise.resolve();
  /** The header stays in view, and the titles of two sides stay right under it. */
  #headerSize = new ResizeObserver(([{ borderBoxSize }]) => {
    this.node.style.setProperty("--header-height", `${Math.floor(borderBoxSize[0].blockSize)}px`);
  });

  /**
   * @param {ResultsSource} source
   * @param {FindNeighbour} findNeighbour
   * @param {ResultsOptions} options
   */
  constructor(source, findNeighbour, options) {
    this.#source = source;
    this.#findNeighbour = findNeighbour;
    this.#options = options;
  }

  close() {
    this.#view = null;
    this.node.hidden = true;
    setChildren(this.node);
  }

  /**
   * @param {ShownResults} shown
   * @param {ResultsView & { trial: string }} view
   */
  async open(shown, view) {
    this.#view = view;
    this.node.hidden = false;
    this.node.ariaBusy = "true";
    this.node.onkeydown = (event) => this.#onKey(event, shown.addresses);
    if (!this.node.firstChild) setChildren(this.node, h("p.empty", "Reading the trial…"));
    try {
      const reading = await this.#read(view);
      if (view !== this.#view) return;
      this.#draw(shown, view, reading);
    } catch (error) {
      if (view !== this.#view) return;
      const again = h("button", { onclick: () => this.open(shown, view) }, "Try again");
      setChildren(this.node, errorView(error), h("div.buttons", again, this.#closeButton(shown.addresses)));
    }
    this.node.ariaBusy = "false";
    this.node.focus({ preventScroll: true });
    this.#scrollToPoint(view);
  }

  /**
   * @param {ResultsView & { trial: string }} view
   * @returns {Promise<Reading>}
   */
  async #read({ trial, beside }) {
    const card = await this.#source.trial(trial);
    if (beside === "none") return { card };
    try {
      const counterpart = await this.#source.counterpart(trial);
      const otherId = beside ?? counterpart?.id;
      if (!otherId) return { card };
      const parting = otherId === counterpart?.id ? counterpart.parting : null;
      return { card, other: await this.#source.trial(otherId), parting };
    } catch (problem) {
      return { card, problem };
    }
  }

  /**
   * @param {ShownResults} shown
   * @param {ResultsView} view
   * @param {Reading} reading
   */
  #draw(shown, view, reading) {
    const { card, other, problem } = reading;
    const { addresses } = shown;
    const tags = card.tags.map((name) => tag(name));
    const facts = h("p.muted", !other && h("span", trialFacts(card)), tags);
    const buttons = h(
      "div.buttons",
      this.#stepButton(addresses, view, -1),
      this.#stepButton(addresses, view, 1),
      this.#closeButton(addresses),
    );
    const header = h("header", h("div", h("h1", badge(card.verdict.outcome), " ", card.test), facts), buttons);
    this.#headerSize.disconnect();
    this.#headerSize.observe(header);
    setChildren(
      this.node,
      header,
      this.#besideChoice(shown, view, reading),
      this.#options.trialExtra?.(card),
      problem != null && errorView(problem),
      readingView(shown, reading),
    );
  }

  /**
   * Goes to what a search found, or else to where two trials part, unless that is in view from the top.
   * @param {ResultsView} view
   */
  #scrollToPoint(view) {
    scrollTo(0, 0);
    const found = highlightMatches(this.node, view.search ?? "");
    const point = found ?? this.node.querySelector(".parting");
    const isLow = point && point.getBoundingClientRect().bottom > 0.8 * innerHeight;
    if (isLow) point.scrollIntoView({ block: found ? "center" : "start" });
  }

  /**
   * A dropdown of the test's other trials, which appears once they are known.
   * @param {ShownResults} shown
   * @param {ResultsView} view
   * @param {Reading} reading
   */
  #besideChoice({ columns, addresses, blind }, view, { card, other }) {
    const node = h("label.beside", { hidden: !other });
    /** @param {TrialRows} reply */
    const offer = ({ rows }) => {
      const siblings = rows.filter((row) => row.id !== card.id);
      siblings.sort((a, b) => a.column - b.column || a.repetition - b.repetition);
      /** @type {SelectOption[]} */
      const options = siblings.map(({ id, column, repetition, outcome }) => [
        id,
        joinWithDots(
          columns.length > 1 && columns[column].name,
          `repetition ${repetition}`,
          !blind.isCovered && outcome,
        ),
      ]);
      if (other && !siblings.some((row) => row.id === other.id)) options.push([other.id, other.id]);
      const choose = () => location.assign(addresses.href({ ...view, beside: select.value }));
      const select = dropdown("Beside it", [["none", "No other trial"], ...options], choose);
      select.value = other?.id ?? "none";
      // A closed menu shows only the trial that is open already.
      const noteOutcomes = () => blind.note(siblings.map(({ id }) => ({ trial: id })));
      if (!blind.isCovered) {
        for (const name of ["focus", "pointerdown"]) select.addEventListener(name, noteOutcomes, { once: true });
      }
      setChildren(node, "Beside it", select);
      node.hidden = options.length === 0;
    };
    offer({ rows: [], total: 0 });
    // The trial can be read without the choice, so a failure to list the others is not shown.
    this.#source.trials({ test: card.test }, 0, MAX_SIBLINGS).then(offer, () => {});
    return node;
  }

  /**
   * @param {Addresses} addresses
   * @param {ResultsView} view
   * @param {1 | -1} direction
   */
  #stepButton(addresses, view, direction) {
    const [text, key] = direction > 0 ? ["Next →", "j"] : ["← Previous", "k"];
    const onclick = () => this.#step(addresses, direction);
    const button = h("button", { onclick, title: `Key: ${key}`, "aria-keyshortcuts": key }, text);
    /** @param {ResultsView | null} neighbour */
    const settle = (neighbour) => {
      button.disabled = !neighbour;
    };
    // If the list cannot be read now, the button stays usable, and says why when it is pressed.
    this.#findNeighbour(view, direction).then(settle, () => {});
    return button;
  }

  /** @param {Addresses} addresses */
  #closeButton(addresses) {
    const onclick = () => this.#leave(addresses);
    return h("button", { onclick, title: "Key: Escape", "aria-keyshortcuts": "Escape" }, "Close");
  }

  /** @param {Addresses} addresses */
  #leave(addresses) {
    location.assign(addresses.href({ ...addresses.current(), trial: "", beside: "" }));
  }

  /**
   * @param {Addresses} addresses
   * @param {1 | -1} direction
   */
  #step(addresses, direction) {
    const step = async () => {
      const from = location.href;
      const neighbour = await this.#findNeighbour(addresses.current(), direction);
      if (neighbour && location.href === from) location.assign(addresses.href(neighbour));
    };
    this.#steps = this.#steps.then(step).catch((error) => this.node.prepend(errorView(error)));
  }

  /**
   * @param {KeyboardEvent} event
   * @param {Addresses} addresses
   */
  #onKey(event, addresses) {
    if (isTyping(event)) return;
    if (event.key === "Escape") this.#leave(addresses);
    // On a table or a player, the arrows are its own.
    const isOwnKey = event.target === this.node || !event.key.startsWith("Arrow");
    const direction = STEP_KEYS[event.key];
    if (direction && isOwnKey && !event.shiftKey) this.#step(addresses, direction);
  }
}
