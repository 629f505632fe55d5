// The report's ResultsSource. It reads the data that the file carries, and unpacks transcripts only when needed.

/* exported readDataBlock, EmbeddedSource */

/** @typedef {{ row: TrialRow, pack: number, indexInPack: number }} PackedTrial */

/** @type {Outcome[]} */
const OUTCOMES_WORST_FIRST = ["failed", "errored", "ungraded", "passed", "pending"];
const MATCH_CONTEXT_CHARS = 60;
const SEARCHED_TEST_FIELDS = ["input", "vars", "messages"];
// It is not white space, so that no match runs from one text into the next.
const TEXT_SEPARATOR = "\0";
// Searched texts are kept for the next search until they have this many characters in all.
const MAX_KEPT_SEARCH_CHARS = 60_000_000;

/** @type {Record<Exclude<keyof TrialFilter, "search">, (row: TrialRow, value: string) => boolean | undefined>} */
const ROW_FILTERS = {
  outcome: (row, outcome) => row.outcome === outcome,
  variant: (row, column) => String(row.column) === column,
  test: (row, test) => row.test === test,
  change: (row, change) => row.change === change,
  tag: (row, name) => row.tags?.includes(name),
  grader: (row, name) => row.failed_graders?.includes(name),
  cluster: (row, id) => row.cluster === id,
  predicted: (row, name) => row.predicted?.includes(name),
  label(row, label) {
    if (label === "none") return !row.labels;
    return row.labels?.some((verdict) => label === "any" || verdict === label);
  },
};

/**
 * The content of one of the JSON blocks that the page carries.
 * @param {string} id
 * @returns {unknown}
 */
function readDataBlock(id) {
  return JSON.parse(document.getElementById(id)?.textContent ?? "");
}

/**
 * @param {number} pack
 * @returns {Promise<ReportCard[]>}
 */
function readPack(pack) {
  const binary = atob(/** @type {string} */ (readDataBlock(`cards-${pack}`)));
  const bytes = new Uint8Array(binary.length);
  for (let index = 0; index < binary.length; index++) bytes[index] = binary.charCodeAt(index);
  const stream = new Blob([bytes]).stream().pipeThrough(new DecompressionStream("gzip"));
  return new Response(stream).json();
}

/**
 * @template {object} Item
 * @param {Maybe<(Item | Gap)[]>} items
 */
function withoutGaps(items) {
  return /** @type {Item[]} */ ((items ?? []).filter((item) => !("gap" in item)));
}

/**
 * All of a trial that a search looks at.
 * @param {ReportCard} card
 */
function searchedText(card) {
  const messages = withoutGaps(card.messages).filter((message) => !isSystemPrompt(message));
  const calls = messages.flatMap((message) => withoutGaps(message.calls));
  const texts = [
    ...messages.flatMap((message) => [message.text, message.reasoning]),
    ...calls.flatMap((call) => [call.tool, call.arguments, call.output]),
    card.output,
    ...card.given.filter(([name]) => SEARCHED_TEST_FIELDS.includes(name)).map(([, text]) => text),
    ...withoutGaps(card.context).flatMap((passage) => [passage.id, passage.text]),
    card.verdict.reason,
    card.test,
  ];
  return texts.filter(Boolean).join(TEXT_SEPARATOR);
}

/**
 * @param {string} text
 * @param {RegExpExecArray} match
 */
function textAround(text, match) {
  const start = Math.max(0, match.index - MATCH_CONTEXT_CHARS);
  const end = match.index + match[0].length + MATCH_CONTEXT_CHARS;
  const around = text.slice(start, end).replaceAll(TEXT_SEPARATOR, "\n");
  return `${start > 0 ? "…" : ""}${around}${end < text.length ? "…" : ""}`;
}

/** @implements {ResultsSource} */
class EmbeddedSource {
  #report;
  /** @type {PackedTrial[]} Worst first. */
  #trials;
  #byId;
  /** @type {Map<number, string[]>} By pack. */
  #searchedTexts = new Map();
  #keptChars = 0;
  /** @type {{ words: string, matches: Promise<Map<string, string>> } | undefined} */
  #latestSearch;

  /** @param {ReportData} report */
  constructor(report) {
    this.#report = report;
    const packs = /** @type {TrialRow[][]} */ (readDataBlock("trials"));
    /** @param {PackedTrial} trial */
    const rank = ({ row }) =>
      2 * OUTCOMES_WORST_FIRST.indexOf(row.outcome) + Number(report.columns[row.column].baseline);
    this.#trials = packs.flatMap((rows, pack) => rows.map((row, indexInPack) => ({ row, pack, indexInPack })));
    this.#trials.sort((a, b) => rank(a) - rank(b));
    this.#byId = new Map(this.#trials.map((trial) => [trial.row.id, trial]));
  }

  async overview() {
    const { run, holdout, columns, comparisons, factors, levels, analysis, warnings } = this.#report;
    return { run, holdout, columns, comparisons, factors, levels, analysis, warnings };
  }

  async details() {
    const { map, clusters, changes, by_grader, by_tag, tags, graders, omissions } = this.#report;
    return { map, clusters, changes, by_grader, by_tag, tags, graders, omissions };
  }

  /**
   * @param {TrialFilter} filter
   * @param {number} offset
   * @param {number} limit
   */
  async trials(filter, offset, limit) {
    const matches = filter.search ? await this.#search(filter.search) : null;
    let rows = this.#trials.map((trial) => trial.row).filter((row) => !matches || matches.has(row.id));
    for (const [name, accepts] of Object.entries(ROW_FILTERS)) {
      const value = filter[/** @type {keyof TrialFilter} */ (name)];
      if (value) rows = rows.filter((row) => accepts(row, value));
    }
    const page = rows.slice(offset, offset + limit).map((row) => ({ ...row, match: matches?.get(row.id) }));
    return { rows: page, total: rows.length };
  }

  /** @param {string} id */
  async trial(id) {
    const trial = this.#byId.get(id);
    if (!trial) throw new Error(`This report does not hold the trial ${id}.`);
    const cards = await readPack(trial.pack);
    return { ...cards[trial.indexInPack], files: this.#report.files };
  }

  /** @param {string} id */
  async counterpart(id) {
    return (await this.trial(id)).counterpart;
  }

  /**
   * The text around the first match in each trial that has the words, by the trial's id.
   * @param {string} words
   */
  #search(words) {
    if (this.#latestSearch?.words !== words) this.#latestSearch = { words, matches: this.#scan(words) };
    return this.#latestSearch.matches;
  }

  /** @param {string} words */
  async #scan(words) {
    const pattern = new RegExp(searchPattern(words), "iu");
    const matches = new Map();
    const inPackOrder = [...this.#trials].sort((a, b) => a.pack - b.pack);
    let pack = -1;
    /** @type {string[]} */
    let texts = [];
    for (const trial of inPackOrder) {
      if (trial.pack !== pack) {
        pack = trial.pack;
        texts = await this.#textsOf(pack);
      }
      const text = texts[trial.indexInPack];
      const match = pattern.exec(text);
      if (match) matches.set(trial.row.id, textAround(text, match));
      else if (trial.row.id === words.trim()) matches.set(trial.row.id, "");
    }
    return matches;
  }

  /** @param {number} pack */
  async #textsOf(pack) {
    const kept = this.#searchedTexts.get(pack);
    if (kept) return kept;
    const texts = (await readPack(pack)).map(searchedText);
    if (this.#keptChars < MAX_KEPT_SEARCH_CHARS) {
      this.#searchedTexts.set(pack, texts);
      this.#keptChars += texts.reduce((sum, text) => sum + text.length, 0);
    }
    return texts;
  }
}
