// The report's long lists: the heat map and the trials. Only one page of each is ever in the document.

/* exported readDataBlock, wrappableName, pager, heatMap, TrialExplorer */

/**
 * @typedef {{ test: string, differs: boolean, cells: HeatCell[] }} HeatRow
 * @typedef {{ test?: string, column?: number, cluster?: string }} TrialFilter
 * @typedef {ReturnType<typeof readTrials>[number]} ListedTrial
 */

const TILES_PER_PAGE = 48;
const HEAT_ROWS_PER_PAGE = 15;
const TRIALS_PER_PAGE = 20;
// With more variants than this, the heat map heads each with its letter alone.
const MAX_NAMED_COLUMNS = 8;
/** @type {Outcome[]} */
const OUTCOMES_WORST_FIRST = ["failed", "errored", "ungraded", "passed", "pending"];

/**
 * The content of one of the JSON blocks that the page carries.
 * @param {string} id
 * @returns {unknown}
 */
function readDataBlock(id) {
  return JSON.parse(document.getElementById(id)?.textContent ?? "");
}

/**
 * A variant's name with a space after each comma, so that a line can break there.
 * @param {Column} column
 */
function wrappableName(column) {
  return column.name.replace(/,(?=\S)/g, ", ");
}

/**
 * @param {string} label
 * @param {() => void} oninput
 */
function searchBox(label, oninput) {
  return h("input", { type: "search", placeholder: label, "aria-label": label, oninput });
}

/**
 * A list that shows one page at a time.
 * @template Item
 * @param {Item[]} items
 * @param {{ size: number, noun: string, view: (page: Item[]) => Child }} options
 */
function pager(items, { size, noun, view }) {
  if (items.length === 0) return h("div", h("p.empty", `No ${noun} matches.`));
  const node = h("div");
  /** @param {number} start */
  function showFrom(start) {
    const end = Math.min(start + size, items.length);
    const position = h("span", `${integer(start + 1)}–${integer(end)} of ${plural(items.length, noun)}`);
    const buttons = [
      h("button", { disabled: start === 0, onclick: () => showFrom(start - size) }, "Previous"),
      h("button", { disabled: end === items.length, onclick: () => showFrom(end) }, "Next"),
    ];
    setChildren(node, view(items.slice(start, end)), h("div.pager", position, items.length > size && buttons));
  }
  showFrom(0);
  return node;
}

// ---- The heat map

/** @type {Record<string, (row: HeatRow) => boolean>} */
const HEAT_FILTERS = {
  all: () => true,
  failing: (row) => row.cells.some((cell) => cell.failed > 0 || cell.errored > 0),
  flaky: (row) => row.cells.some((cell) => cell.failed > 0 && cell.passed > 0),
  differing: (row) => row.differs,
};

/** @param {number | null} share Of the scored trials, those that passed. */
function heatStyle(share) {
  if (share == null) return "heat-none";
  if (share === 0) return "heat-0";
  if (share < 0.4) return "heat-1";
  if (share <= 0.6) return "heat-2";
  if (share < 1) return "heat-3";
  return "heat-4";
}

/** @param {HeatCell} cell */
function heatText({ passed, failed, errored, share }) {
  if (share != null) return `${passed}/${passed + failed}`;
  return errored > 0 ? "" : UNKNOWN;
}

function heatLegend() {
  const shades = [0, 1, 2, 3, 4].map((level) => h(`i.heat-${level}`));
  return h("div.legend", ["none pass", h("span.ramp", shades), "all pass"], [h("b.error", "!"), "has errors"]);
}

/**
 * One page of the heat map: a tile for each test if there is one variant, and otherwise a table.
 * @param {HeatRow[]} rows
 * @param {Column[]} columns
 * @param {TrialExplorer} explorer
 */
function heatPage(rows, columns, explorer) {
  const asTiles = columns.length === 1;
  /** @param {HeatRow} row */
  const cellViews = ({ test, cells }) =>
    cells.map((cell, column) => {
      const counts = `${cell.passed} passed, ${cell.failed} failed, ${cell.errored} errored`;
      return h(
        `button.cell.${heatStyle(cell.share)}`,
        { title: `${test}, ${columns[column].name}: ${counts}`, onclick: () => explorer.showOnly({ test, column }) },
        asTiles && h("span.name", test),
        h("span", heatText(cell), cell.errored > 0 && h("b.error", "!")),
      );
    });
  if (asTiles) return h("div.tiles", rows.map(cellViews));

  const headings = columns.map((column, index) => {
    const name = columns.length <= MAX_NAMED_COLUMNS && h("span", wrappableName(column));
    return h("div.column", { title: column.name }, columnKey(index), name);
  });
  const body = rows.map((row) => [
    h("button.link.name", { title: row.test, onclick: () => explorer.showOnly({ test: row.test }) }, row.test),
    ...cellViews(row),
  ]);
  return h("div.heat", table(["Test", ...headings], body));
}

/**
 * Each test's results under each variant, with filters. Choosing a cell lists its trials in the explorer.
 * @param {ReportData} report
 * @param {TrialExplorer} explorer
 */
function heatMap({ map, columns }, explorer) {
  const rows = map.rows.map(([test, differs, cellIndexes]) => ({
    test,
    differs,
    cells: cellIndexes.map((index) => map.cells[index]),
  }));
  /** @type {SelectOption[]} */
  const options = [
    ["all", "All tests"],
    ["failing", "With failures or errors"],
    ["flaky", "Flaky"],
  ];
  if (columns.length > 1) options.push(["differing", "Where variants differ"]);
  const search = searchBox("Find a test", applyFilters);
  const filter = dropdown("Which tests", options, applyFilters);
  const list = h("div");

  function applyFilters() {
    const text = search.value.toLowerCase();
    const matching = rows.filter(HEAT_FILTERS[filter.value]).filter((row) => row.test.toLowerCase().includes(text));
    const size = columns.length === 1 ? TILES_PER_PAGE : HEAT_ROWS_PER_PAGE;
    setChildren(list, pager(matching, { size, noun: "test", view: (page) => heatPage(page, columns, explorer) }));
  }
  applyFilters();
  return [h("div.filters", search, filter, heatLegend()), list];
}

// ---- The trials

/**
 * The report's trials, worst first. Among those with one outcome, a baseline's come last.
 * @param {Column[]} columns
 */
function readTrials(columns) {
  const packs = /** @type {TrialRow[][]} */ (readDataBlock("trials"));
  const trials = packs.flatMap((rows, pack) =>
    rows.map(([id, test, column, repetition, outcome, cluster, reason, output], indexInPack) => ({
      test,
      column,
      repetition,
      outcome,
      cluster,
      pack,
      indexInPack,
      preview: reason || output,
      searchText: `${id}\n${test}\n${reason}\n${output}`.toLowerCase(),
      sortKey: OUTCOMES_WORST_FIRST.indexOf(outcome) + (columns[column].baseline ? 0.5 : 0),
    })),
  );
  return trials.sort((a, b) => a.sortKey - b.sortKey);
}

/**
 * A trial's card, from the gzipped pack that holds it.
 * @param {ListedTrial} trial
 */
async function readCard({ pack, indexInPack }) {
  const base64 = /** @type {string} */ (readDataBlock(`cards-${pack}`));
  const bytes = Uint8Array.from(atob(base64), (char) => char.charCodeAt(0));
  const stream = new Blob([bytes]).stream().pipeThrough(new DecompressionStream("gzip"));
  /** @type {ReportCard[]} */
  const cards = await new Response(stream).json();
  return { ...cards[indexInPack], files: report.files };
}

/** A dialog that shows one trial, and steps through the list that it came from. */
class TrialDialog {
  node = h("dialog", { "aria-label": "Trial" });
  /** @type {ListedTrial[]} */
  #trials = [];
  #index = 0;

  constructor() {
    this.node.addEventListener("click", (event) => {
      const isOnBackdrop = event.target === this.node;
      if (isOnBackdrop) this.node.close();
    });
    this.node.addEventListener("keydown", (event) => {
      if (isTyping(event)) return;
      if (event.key === "j" || event.key === "ArrowRight") this.#step(1);
      if (event.key === "k" || event.key === "ArrowLeft") this.#step(-1);
    });
  }

  /**
   * @param {ListedTrial[]} trials
   * @param {number} index Nothing happens if it is outside the list.
   */
  async open(trials, index) {
    const trial = trials[index];
    if (!trial) return;
    this.#trials = trials;
    this.#index = index;
    const card = await readCard(trial);
    const readerMovedOn = this.#trials[this.#index] !== trial;
    if (!readerMovedOn) this.#draw(card);
  }

  /** @param {number} offset */
  #step(offset) {
    this.open(this.#trials, this.#index + offset);
  }

  /** @param {ReportCard} card */
  #draw(card) {
    const title = h("div", h("h3", badge(card.verdict.outcome), " ", card.test), h("p.muted", trialFacts(card)));
    const buttons = h(
      "div.buttons",
      h("button", { disabled: this.#index === 0, onclick: () => this.#step(-1) }, "← Previous"),
      h("button", { disabled: this.#index === this.#trials.length - 1, onclick: () => this.#step(1) }, "Next →"),
      h("button", { onclick: () => this.node.close() }, "Close"),
    );
    const body = h("div.inside", { tabindex: -1 }, h("h4", "Graders"), verdictView(card.verdict), trialView(card));
    setChildren(this.node, h("header", title, buttons), body);
    if (!this.node.open) this.node.showModal();
    body.focus();
  }
}

/** The list of trials, with its filters and the dialog that shows one. */
class TrialExplorer {
  #dialog = new TrialDialog();
  #list = h("div");
  #testChip = h("span");
  /** @type {string | undefined} Has no control of its own: a link elsewhere sets it, and its chip clears it. */
  #test;
  #search;
  #outcome;
  #variant;
  #cluster;
  #trials;
  #hasVariants;
  #hasClusters;
  #hasRepetitions;

  /** @param {ReportData} report */
  constructor({ columns, clusters }) {
    this.#trials = readTrials(columns);
    this.#hasVariants = columns.length > 1;
    this.#hasClusters = clusters.length > 0;
    this.#hasRepetitions = this.#trials.some((trial) => trial.repetition > 0);

    /** @type {SelectOption[]} */
    const outcomeOptions = OUTCOMES_WORST_FIRST.map((outcome) => [outcome, outcome]);
    /** @type {SelectOption[]} */
    const variantOptions = columns.map((column, index) => [index, `${columnLetter(index)} ${column.name}`]);
    /** @type {SelectOption[]} */
    const clusterOptions = clusters.map((cluster) => [cluster.id, cluster.signature]);
    const redraw = () => this.#drawList();
    this.#search = searchBox("Search names, reasons, starts of outputs", redraw);
    this.#outcome = dropdown("Outcome", [["", "Any outcome"], ...outcomeOptions], redraw);
    this.#variant = dropdown("Variant", [["", "Any variant"], ...variantOptions], redraw);
    this.#cluster = dropdown("Cluster", [["", "Any cluster"], ...clusterOptions], redraw);
    redraw();
  }

  view() {
    const dropdowns = [this.#outcome, this.#hasVariants && this.#variant, this.#hasClusters && this.#cluster];
    return [h("div.filters", this.#search, dropdowns, this.#testChip), this.#list, this.#dialog.node];
  }

  /**
   * Replaces every filter with these, and scrolls to the list.
   * @param {TrialFilter} filter
   */
  showOnly({ test, column, cluster }) {
    this.#test = test;
    this.#search.value = "";
    this.#outcome.value = "";
    this.#variant.value = String(column ?? "");
    this.#cluster.value = cluster ?? "";
    this.#drawList();
    document.getElementById("transcripts")?.scrollIntoView();
  }

  #matchingTrials() {
    const text = this.#search.value.toLowerCase();
    const outcome = this.#outcome.value;
    const variant = this.#variant.value;
    const cluster = this.#cluster.value;
    return this.#trials.filter(
      (trial) =>
        (this.#test == null || trial.test === this.#test) &&
        (outcome === "" || trial.outcome === outcome) &&
        (variant === "" || trial.column === Number(variant)) &&
        (cluster === "" || trial.cluster === cluster) &&
        trial.searchText.includes(text),
    );
  }

  #drawList() {
    const clearTest = () => {
      this.#test = undefined;
      this.#drawList();
    };
    setChildren(this.#testChip, this.#test != null && h("button.chip", { onclick: clearTest }, `${this.#test} ✕`));

    const matching = this.#matchingTrials();
    /** @param {ListedTrial[]} page */
    const view = (page) => page.map((trial) => this.#rowView(trial, matching));
    setChildren(this.#list, pager(matching, { size: TRIALS_PER_PAGE, noun: "trial", view }));
  }

  /**
   * @param {ListedTrial} trial
   * @param {ListedTrial[]} matching
   */
  #rowView(trial, matching) {
    const repetition = this.#hasRepetitions && h("span.muted", ` #${trial.repetition}`);
    return h(
      "button.trial",
      { onclick: () => this.#dialog.open(matching, matching.indexOf(trial)) },
      badge(trial.outcome),
      h("span.name", this.#hasVariants && columnKey(trial.column), trial.test, repetition),
      h("span.name.muted", trial.preview),
    );
  }
}
