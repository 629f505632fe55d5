// Parts that several sections of the results page use.

/* exported OUTCOMES, VERDICTS, hasOneCandidate, wrappableName, variantName, totalCost, measureName, verdictBadge,
   rateHeadings, rateCells, differenceTable, listLink, heldOutNote */

/**
 * @typedef {Overview & { details: Details | null, addresses: Addresses, blind: BlindLabels }} ShownResults
 *   All that a section is drawn from. The details are null until they have arrived.
 */

/** @type {Outcome[]} */
const OUTCOMES = ["passed", "failed", "errored", "ungraded", "pending"];
/** @type {Record<Difference["verdict"], { title: string, looksLike: Outcome }>} */
const VERDICTS = {
  better: { title: "Better than the baseline", looksLike: "passed" },
  worse: { title: "Worse than the baseline", looksLike: "failed" },
  undecided: { title: "Undecided", looksLike: "ungraded" },
};

/** @param {Column[]} columns */
function hasOneCandidate(columns) {
  return columns.filter((column) => !column.baseline).length === 1;
}

/**
 * A variant's name with a space after each comma, so that a line can break there.
 * @param {Column} column
 */
function wrappableName(column) {
  return column.name.replace(/,(?=\S)/g, ", ");
}

/**
 * A link to the list of trials, with these filters and no other.
 * @param {Addresses} addresses
 * @param {TrialFilter} filter
 * @param {Child} content
 */
function listLink(addresses, filter, content) {
  return h("a", { href: addresses.href({ ...filter, section: "transcripts" }) }, content);
}

/**
 * A sentence to append wherever tests are listed, if some are held out.
 * @param {Overview} overview
 */
function heldOutNote({ columns, holdout }) {
  const heldOut = columns[0].held_out;
  if (holdout || !heldOut) return "";
  return ` Held-out tests (${integer(heldOut.tests)}) count in the rates, but are not listed.`;
}

/**
 * @param {Column[]} columns
 * @param {number} index
 */
function variantName(columns, index) {
  const column = columns[index];
  const name = h("span", { title: column.selector }, wrappableName(column), column.baseline && tag("baseline"));
  return h("span.variant", columnKey(index), name);
}

/** @param {Summary} summary */
function totalCost(summary) {
  if (summary.cost_usd != null) return dollars(summary.cost_usd);
  if (summary.known_cost_usd) return `over ${dollars(summary.known_cost_usd)}`;
  return "unknown";
}

/**
 * What the figures of a comparison or a ranking are of.
 * @param {Maybe<string>} metric
 */
function measureName(metric) {
  return metric ? `win rate under “${metric}”` : "pass rate";
}

/** @param {Difference} difference */
function verdictBadge({ verdict }) {
  return badge(VERDICTS[verdict].looksLike, verdict);
}

/** The headings over the three cells of rateCells. */
function rateHeadings() {
  return [">Pass rate", scaleLabels(["0%", "25%", "50%", "75%", "100%"]), ">95% interval"];
}

/**
 * @param {number | null} rate
 * @param {Maybe<Interval>} interval
 * @param {number} column
 */
function rateCells(rate, interval, column) {
  return [
    h("b", percent(rate)),
    intervalBar(rate, interval, { colour: columnColour(column) }),
    h("span.muted.ends", intervalText(interval)),
  ];
}

/**
 * A table of differences in a rate, with their intervals on one scale that has zero in the middle.
 * @template {Difference} Item
 * @param {string} heading
 * @param {Item[]} differences
 * @param {(difference: Item) => Child} nameView
 */
function differenceTable(heading, differences, nameView) {
  const intervalEnds = differences.flatMap((difference) => difference.interval ?? []);
  const widest = Math.max(0.01, ...intervalEnds.map(Math.abs));
  const limit = last(roundTicks([0, widest], 4));
  const scale = scaleLabels([signedPoints(-limit), "0", signedPoints(limit)]);
  const rows = differences.map((difference) => [
    nameView(difference),
    verdictBadge(difference),
    h("b", signedPoints(difference.delta)),
    intervalBar(difference.delta, difference.interval, { colour: "var(--text)", limits: [-limit, limit] }),
    intervalText(difference.interval, signedPoints),
    pValue(difference.p_adjusted ?? difference.p_value),
  ]);
  return table([heading, "Verdict", ">Points", scale, ">95% interval", ">p"], rows);
}
