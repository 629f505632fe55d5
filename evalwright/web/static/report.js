// The HTML report: a function for each section, and at the end the page that they make.

/**
 * @typedef {{ title: string, lead: string, tiles?: Child, style?: string }} Headline What the report opens with.
 * @typedef {{ name: Child, tests: number, summary: Summary, column?: number }} BreakdownRow
 */

const CHANGED_TESTS_PER_PAGE = 10;
const CLUSTERS_PER_PAGE = 8;
const SCORES_PER_PAGE = 20;
const SCORE_TILES = 2;
/** @type {Outcome[]} */
const OUTCOMES = ["passed", "failed", "errored", "ungraded", "pending"];
/** @type {Record<Difference["verdict"], { title: string, looksLike: Outcome }>} */
const VERDICTS = {
  better: { title: "Better than the baseline", looksLike: "passed" },
  worse: { title: "Worse than the baseline", looksLike: "failed" },
  undecided: { title: "Undecided", looksLike: "ungraded" },
};

const report = /** @type {ReportData} */ (readDataBlock("report"));
const { run, columns, comparisons, analysis } = report;
const hasOneCandidate = columns.filter((column) => !column.baseline).length === 1;
const explorer = new TrialExplorer(report);

// ---- Parts that several sections use

/**
 * @param {string} title
 * @param {string} about
 * @param {Child[]} body
 */
function section(title, about, ...body) {
  return h("section.card", h("h2", title), h("p.about", about), body);
}

/** @param {number} index */
function variantName(index) {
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
 * A score on its own scale.
 * @type {Format}
 */
function scoreText(value) {
  return value == null ? UNKNOWN : significant(value, 4);
}

/** @type {Format} */
function signedScore(change) {
  if (!change) return scoreText(change);
  return (change > 0 ? "+" : "−") + significant(Math.abs(change), 3);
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

// ---- The verdict

/**
 * @param {string} label
 * @param {string} value
 * @param {Child} note
 */
function tile(label, value, note) {
  return h("div.tile", h("span", label), h("b", value), h("span", note));
}

/** @param {number | null | undefined} amount */
function costPerSuccess(amount) {
  return amount == null ? null : `${dollars(amount)} a success`;
}

/**
 * @param {string} label
 * @param {Shift | undefined} shift
 * @param {Format} format
 */
function shiftTile(label, shift, format) {
  if (!shift) return null;
  const change = shift.change == null ? "" : ` (${signedPoints(shift.change)}%)`;
  return tile(label, format(shift.candidate), `from ${format(shift.baseline)}${change}`);
}

/**
 * @param {Comparison} comparison
 * @returns {Headline}
 */
function comparisonHeadline(comparison) {
  const rates = { baseline: comparison.baseline.pass_rate, candidate: comparison.candidate.pass_rate };
  const evidence = `95%: ${intervalText(comparison.interval, signedPoints)} · p ${pValue(comparison.p_value)}`;
  const regressions = `${integer(comparison.regressed)} regressed, of ${integer(comparison.paired_tests)}`;
  const changeLabel = comparison.metric ? "Win rate, points above even" : "Change in points";
  return {
    title: VERDICTS[comparison.verdict].title,
    lead: comparison.reason,
    style: comparison.verdict,
    tiles: [
      shiftTile("Pass rate, paired tests", rates, percent),
      tile(changeLabel, signedPoints(comparison.delta), evidence),
      tile("Tests improved", integer(comparison.improved), regressions),
      shiftTile("Cost of a trial", comparison.cost_per_trial_usd, dollars),
      shiftTile("Mean latency", comparison.mean_latency_ms, duration),
    ],
  };
}

/**
 * Replaces variants' full names with the short ones that the report uses.
 * @param {string} text
 */
function withShortNames(text) {
  const names = columns.flatMap(({ name, full_name }) => (full_name ? [{ short: name, full: full_name }] : []));
  // Longest first, since one name may contain another.
  names.sort((a, b) => b.full.length - a.full.length);
  let shortened = text;
  for (const { short, full } of names) {
    // A function, because "$" has a meaning in a replacement string.
    shortened = shortened.replaceAll(full, () => `“${short}”`);
  }
  return shortened;
}

/** @param {RankedVariant[]} ranking */
function rankingTitle([first, second]) {
  const name = `“${columns[first.column].name}”`;
  if (!second) return `${name} is the only one ranked`;
  if (second.rank === 1) return `${name} ties for first`;
  if (first.apart_from_next === false) return `${name} ranks first, within chance of the next`;
  return `${name} ranks first`;
}

/**
 * @param {Analysis} analysis
 * @returns {Headline}
 */
function rankingHeadline({ ranking, conclusion, k, tests }) {
  const [best] = ranking;
  const costNote = costPerSuccess(best.cost_per_success_usd);
  const latencyNote = `p95 ${duration(best.latency_p95_ms)}`;
  return {
    title: rankingTitle(ranking),
    lead: withShortNames(conclusion),
    tiles: [
      tile("Its pass rate", percent(best.rate), `95%: ${intervalText(best.interval)}`),
      k > 1 && tile(`Its pass^${k}`, percent(best.reliability), plural(best.flaky, "flaky test")),
      best.cost_usd != null && tile("Its cost of a trial", dollars(best.cost_usd), costNote),
      best.latency_ms != null && tile("Its mean latency", duration(best.latency_ms), latencyNote),
      tile("Variants ranked", integer(ranking.length), `on ${plural(tests, "shared test")}`),
    ],
  };
}

/** @param {Summary} summary */
function summaryTiles(summary) {
  const rateNote = summary.note ?? [
    `95%: ${intervalText(summary.interval)}`,
    intervalBar(summary.pass_rate, summary.interval, { colour: columnColour(0) }),
  ];
  const tiles = [tile("Pass rate", percent(summary.pass_rate), rateNote)];
  if (summary.errored > 0) {
    tiles.push(tile("If errors fail", percent(summary.pass_rate_if_errors_fail), plural(summary.errored, "error")));
  }
  for (const [name, { mean, interval }] of Object.entries(summary.scores ?? {}).slice(0, SCORE_TILES)) {
    tiles.push(tile(name, scoreText(mean), `95%: ${intervalText(interval, scoreText)}`));
  }
  const atLargestK = Object.entries(summary.pass_hat_k ?? {}).at(-1);
  if (atLargestK) {
    const [k, rate] = atLargestK;
    tiles.push(tile(`pass^${k}`, percent(rate), plural(summary.flaky, "flaky test")));
  }
  const costNote = costPerSuccess(summary.cost_per_success);
  tiles.push(tile("Agent's cost", totalCost(summary), costNote));
  if (summary.mean_latency_ms != null) {
    const latencyNote = summary.latency_ms && `p95 ${duration(summary.latency_ms.p95)}`;
    tiles.push(tile("Mean latency", duration(summary.mean_latency_ms), latencyNote));
  }
  return tiles;
}

/**
 * @param {Summary} summary
 * @returns {Headline}
 */
function summaryHeadline(summary) {
  const outcomes = OUTCOMES.filter((outcome) => summary[outcome] > 0);
  const counts = outcomes.map((outcome) => `${integer(summary[outcome])} ${outcome}`);
  return {
    title: summary.pass_rate == null ? "No pass rate" : `${percent(summary.pass_rate)} pass`,
    lead: `Of ${plural(summary.total, "trial")}, ${counts.join(", ")}.`,
    tiles: summaryTiles(summary),
  };
}

/** @returns {Headline} */
function chooseHeadline() {
  if (hasOneCandidate && comparisons.length > 0) return comparisonHeadline(comparisons[0]);
  if (analysis) return rankingHeadline(analysis);
  if (hasOneCandidate) return summaryHeadline(columns[0].summary);
  return { title: "No ranking", lead: "The warnings say why." };
}

function headingSection() {
  const { title, overview } = report.heading;
  if (!title && !overview) return null;
  return h("section.card", title && h("h1", title), overview && h("p.lead", overview));
}

function verdictSection() {
  const { title, lead, tiles, style = "" } = chooseHeadline();
  const baseline = comparisons.at(0)?.baseline;
  const facts = joinWithDots(
    run.name,
    run.id,
    hasOneCandidate && columns[0].agent,
    baseline && `against ${baseline.agent} (${baseline.run})`,
    run.rescore_of && `rescore of ${run.rescore_of}`,
    run.status,
    dateTime(run.created_at),
  );
  return h(
    `section.card.hero.${style}`,
    h("p.muted", facts),
    h("h1", title),
    h("p.lead", lead),
    run.note && h("p.muted", run.note),
    tiles && h("div.figures", tiles),
  );
}

// ---- Warnings

/** @param {string} phrase */
function alreadyWarned(phrase) {
  return report.warnings.some((warning) => warning.includes(phrase));
}

function statusWarning() {
  if (run.stop_reason) return `The run is ${run.status}: ${run.stop_reason}`;
  return run.status === "completed" ? null : `The run is ${run.status}.`;
}

function errorsWarning() {
  const withErrors = columns.filter((column) => column.summary.errored > 0);
  if (withErrors.length === 0 || alreadyWarned("Errored trials")) return null;
  const counts = withErrors.map((column) => `${column.name} has ${integer(column.summary.errored)}`);
  return `Errored trials are outside the pass rate: ${counts.join(", ")}.`;
}

function incompleteWarning() {
  const counts = columns.flatMap(({ name, summary }) => {
    const causes = Object.entries(summary.incomplete ?? {}).map(([cause, trials]) => `${integer(trials)} ${cause}`);
    return causes.length > 0 ? [`${name} has ${causes.join(", ")}`] : [];
  });
  return counts.length > 0 ? `Some replies are incomplete: ${counts.join("; ")}.` : null;
}

function calibrationWarning() {
  const judges = columns.flatMap((column) => column.summary.judges ?? []);
  const names = new Set(judges.filter((judge) => judge.status !== "calibrated").map((judge) => judge.grader));
  if (names.size === 0 || alreadyWarned("not calibrated")) return null;
  return `The judge “${[...names].join("”, “")}” is not calibrated against people's labels.`;
}

function warningsSection() {
  const skipped = columns.map((column) => column.summary.skipped_graders).find(Boolean);
  const warnings = [
    statusWarning(),
    errorsWarning(),
    incompleteWarning(),
    calibrationWarning(),
    skipped && `Graders skipped: ${skipped.join(", ")}.`,
    ...report.warnings,
    ...report.omissions,
    report.holdout && columns[0].held_out && "This file holds the contents of held-out tests.",
  ];
  const items = warnings.filter(Boolean).map((warning) => h("li", warning));
  if (items.length === 0) return null;
  return h("section.notice", { id: "warnings" }, h("b", "Read with care"), h("ul", items));
}

// ---- Variants side by side

/** Stands in for the leaderboard when the variants could not be ranked. */
function variantsSection() {
  if (columns.length === 1) return null;
  const rows = columns.map(({ summary }, index) => [
    variantName(index),
    ...rateCells(summary.pass_rate, summary.interval, index),
  ]);
  const about = "The mean of the tests' own rates. Errors are left out.";
  return section("Variants", about, table(["Variant", ...rateHeadings()], rows));
}

/** @param {Analysis} analysis */
function leaderboardSection({ k, weight, metric, tests, ranking }) {
  const composite = `${weight} × pass rate + ${significant(1 - weight, 3)} × pass^${k}`;
  const about =
    `On ${plural(tests, "shared test")}, with errors as failures. ` +
    `Score = ${metric ? measureName(metric) : composite}. ` +
    "≈ marks a variant that cannot be told apart from the next.";
  const nameHeading = report.factors.join(" · ") || "Variant";
  const headings = ["#", nameHeading, ...rateHeadings(), `>pass^${k}`, ">Score", ">Cost/trial", ">Latency"];
  const rows = ranking.map((variant) => [
    h("span.rank", integer(variant.rank), variant.apart_from_next === false && " ≈"),
    variantName(variant.column),
    ...rateCells(variant.rate, variant.interval, variant.column),
    percent(variant.reliability),
    decimals(variant.score, 3),
    h("span", { title: variant.why_null.cost_usd }, dollars(variant.cost_usd)),
    duration(variant.latency_ms),
  ]);
  return section("Leaderboard", about, table(headings, rows));
}

function scoresSection() {
  const names = new Set(columns.flatMap(({ summary }) => Object.keys(summary.scores ?? {})));
  if (names.size === 0) return null;
  const rows = [...names].flatMap((name) =>
    columns.flatMap(({ summary }, index) => {
      const score = summary.scores?.[name];
      return score ? [scoreRow(name, index, score)] : [];
    }),
  );
  const about = "The mean of the tests' own means, on each score's own scale. Errors are left out.";
  const headings = ["Score", "Variant", ">Mean", ">95% interval", ">Tests", ">If errors fail"];
  const list = pager(rows, { size: SCORES_PER_PAGE, noun: "mean", view: (page) => table(headings, page) });
  return section("Scores", about, list);
}

/**
 * @param {string} name
 * @param {number} column
 * @param {MeanScore} score
 */
function scoreRow(name, column, { mean, interval, tests, mean_if_errors_fail }) {
  return [
    name,
    variantName(column),
    h("b", scoreText(mean)),
    h("span.muted.ends", intervalText(interval, scoreText)),
    integer(tests),
    scoreText(mean_if_errors_fail ?? mean),
  ];
}

function reliabilitySection() {
  const ranked = analysis?.ranking.map((variant) => variant.column) ?? [];
  const bestFirst = new Set([...ranked, ...columns.keys()]);
  /** @type {PassKSeries[]} */
  const series = [];
  for (const column of bestFirst) {
    const { name, summary } = columns[column];
    if (summary.pass_hat_k) series.push({ column, name, rates: summary.pass_hat_k, tests: summary.tests_at_k ?? {} });
  }
  if (series.length === 0) return null;

  let about = "The chance that k trials of a test all pass. Errors are left out.";
  if (series.length > COLOUR_COUNT) about += ` The top ${COLOUR_COUNT} only.`;
  return section("Reliability (pass^k)", about, passKChart(series.slice(0, COLOUR_COUNT)));
}

/**
 * @param {RankedVariant} variant
 * @returns {variant is PricedVariant}
 */
function isPriced(variant) {
  return variant.cost_usd != null;
}

function costSection() {
  if (!analysis?.ranking.some(isPriced)) return null;
  const { ranking, pareto, metric } = analysis;
  const unpriced = ranking.filter((variant) => !isPriced(variant)).map((variant) => columnLetter(variant.column));
  let about = "Filled points are on the Pareto front. Bars are 95% intervals.";
  if (metric) about += ` The front is that of the ${measureName(metric)}, and the heights are pass rates.`;
  if (unpriced.length > 0) about += ` Cost unknown: ${unpriced.join(", ")}.`;
  return section("Cost against quality", about, paretoChart(ranking.filter(isPriced), pareto));
}

function chartSections() {
  const sections = [reliabilitySection(), costSection()];
  return sections.some(Boolean) && h("div.pair", sections);
}

// ---- Against the baseline

/** @param {ChangedTest[]} changes */
function changedTestsTable(changes) {
  const rows = changes.map(({ test, change, kind, baseline, candidate }) => [
    h("button.link.name", { onclick: () => explorer.showOnly({ test }) }, test),
    badge(change === "improved" ? "passed" : "failed", change),
    kind,
    baseline,
    candidate,
  ]);
  return table(["Test", "Change", "Evidence", ">Baseline", ">Candidate"], rows);
}

/** @param {TagChange[]} tags */
function changedTagsTable(tags) {
  const rows = tags.map((change) => [
    change.tag,
    verdictBadge(change),
    integer(change.tests),
    h("b", signedPoints(change.delta)),
    intervalText(change.interval, signedPoints),
  ]);
  return table(["Tag", "Verdict", ">Tests", ">Points", ">95% interval"], rows);
}

/** @param {ScoreChange[]} scores */
function scoreChangesTable(scores) {
  const rows = scores.map((change) => [
    [change.name, change.lower_is_better && tag("lower is better")],
    verdictBadge(change),
    scoreText(change.baseline),
    scoreText(change.candidate),
    h("b", signedScore(change.delta)),
    intervalText(change.interval, signedScore),
  ]);
  return table(["Score", "Verdict", ">Baseline", ">Candidate", ">Change", ">95% interval"], rows);
}

/** @param {SpecChange} change */
function specChangeView(change) {
  /** @param {unknown} value */
  const asText = (value) => (typeof value === "string" ? value : JSON.stringify(value ?? null));
  const diff = change.diff ?? change.clipped ?? `- ${asText(change.baseline)}\n+ ${asText(change.candidate)}`;
  return changeView({ title: change.field ?? "spec", diff });
}

/**
 * The tags and scores, how the outputs differ, the tests that changed, and how the agent differs.
 * @param {Comparison} comparison
 */
function comparisonDetails({ tags, scores, why = [], changes = [], next_offset, spec_diff, source_diff }) {
  const listNote = `Only the first ${changes.length} are listed. The heat map shows where the two differ.`;
  const sentences = why.map((sentence) => h("li", sentence));
  return [
    tags && [h("h4", "Tags that changed beyond chance"), changedTagsTable(tags)],
    scores && [h("h4", "Scores"), scoreChangesTable(scores)],
    why.length > 0 && [h("h4", "How the outputs differ"), h("ul", sentences)],
    changes.length > 0 && [
      h("h4", "Tests that changed, regressions first"),
      pager(changes, { size: CHANGED_TESTS_PER_PAGE, noun: "listed test", view: changedTestsTable }),
    ],
    next_offset && h("p.about", listNote),
    (spec_diff || source_diff) && h("h4", "How the agent differs"),
    spec_diff?.map(specChangeView),
    Object.entries(source_diff ?? {}).map(([title, diff]) => changeView({ title, diff })),
  ];
}

/** @param {Comparison} comparison */
function foldedComparison(comparison) {
  const summary = h("summary", columns[comparison.column].name);
  return h("details", summary, h("p", comparison.reason), comparisonDetails(comparison));
}

function changesSection() {
  if (comparisons.length === 0) return null;
  const measures = new Set(comparisons.map((comparison) => measureName(comparison.metric)));
  let about = `The change in ${[...measures].join(" or ")}, paired test by test.`;
  if (!hasOneCandidate) about += " Each p is for that variant alone, uncorrected.";
  const differences = differenceTable("Variant", comparisons, ({ column, metric }) => [
    variantName(column),
    measures.size > 1 && tag(measureName(metric)),
  ]);
  const details = hasOneCandidate ? comparisonDetails(comparisons[0]) : comparisons.map(foldedComparison);
  return section("Against the baseline", about, [differences, details]);
}

// ---- Factors

/** @param {AnovaTerm} term */
function termFinding(term) {
  if (term.p == null) return h("span.muted", term.why_null);
  return term.significant ? tag("significant", "strong") : "not shown to matter";
}

/** @param {AnovaTerm[]} terms */
function anovaTable(terms) {
  const rows = terms.map((term) => [
    h("b", term.name),
    termFinding(term),
    decimals(term.f, 2),
    term.df?.join(", ") ?? UNKNOWN,
    pValue(term.p),
    pValue(term.p_adjusted),
    decimals(term.eta_squared, 3),
  ]);
  return table(["Term", "Finding", ">F", ">df", ">p", ">Adjusted p", ">Partial η²"], rows);
}

function factorsSection() {
  if (hasOneCandidate || !analysis || analysis.contrasts.length === 0) return null;
  const about =
    "Repeated-measures ANOVA over tests, with the Greenhouse-Geisser and Holm corrections, at the 5% level.";
  const aboutPairs =
    `The first's ${measureName(analysis.metric)} less the second's. ` +
    "The verdict and p allow for the number of pairs; the interval does not.";
  const pairs = h(
    "details",
    h("summary", "Pair by pair"),
    h("p.about", aboutPairs),
    differenceTable("Pair", analysis.contrasts, ({ a, b }) => h("span.rank", columnKey(a), "vs ", columnKey(b))),
  );
  return section("Which factors matter", about, [anovaTable(analysis.anova), pairs]);
}

// ---- Tests, failures and transcripts

/** A sentence to append wherever tests are listed, if some are held out. */
function heldOutNote() {
  const heldOut = columns[0].held_out;
  if (report.holdout || !heldOut) return "";
  return ` Held-out tests (${integer(heldOut.tests)}) count in the rates, but are not listed.`;
}

function testsSection() {
  const about = `Trials passed, of those scored. Worst first; choose one to read it.${heldOutNote()}`;
  return section("Tests", about, heatMap(report, explorer));
}

function transcriptsSection() {
  return section("Transcripts", `Worst first.${heldOutNote()}`, explorer.view());
}

/** @param {FailureCluster} cluster */
function clusterRow(cluster) {
  const link = h("button.link", { onclick: () => explorer.showOnly({ cluster: cluster.id }) }, cluster.signature);
  const { prevalence } = cluster;
  const shares =
    prevalence && `in ${percent(prevalence.in_failures)} of failures and ${percent(prevalence.in_passes)} of passes`;
  const example = h("div.muted", joinWithDots(cluster.class.replaceAll("_", " "), shares, cluster.example));
  const isSevere = cluster.severity === "critical" || cluster.severity === "high";
  const byVariant = cluster.columns.map(([column, trials]) => h("span.count", columnKey(column), integer(trials)));
  return [
    h("div.cluster", link, example),
    tag(cluster.severity, isSevere ? "bad" : ""),
    h("b", integer(cluster.tests)),
    integer(cluster.trials),
    !hasOneCandidate && h("span.rank", byVariant),
    h("span.rank", cluster.last_seen ? `in ${cluster.last_seen}` : "new"),
  ];
}

function failuresSection() {
  if (report.clusters.length === 0) return null;
  const about = "Trials that went wrong in the same way, by how much more often failures show it than passes.";
  const headings = ["How it fails", "Severity", ">Tests", ">Trials", hasOneCandidate ? "" : "Most trials in", "Seen"];
  const list = pager(report.clusters, {
    size: CLUSTERS_PER_PAGE,
    noun: "cluster",
    view: (page) => table(headings, page.map(clusterRow)),
  });
  return section("Failure clusters", about, list);
}

// ---- The breakdown

function outcomesTable() {
  const outcomeHeadings = OUTCOMES.map((outcome) => `>${outcome[0].toUpperCase()}${outcome.slice(1)}`);
  const rows = columns.map(({ summary }, index) => [
    variantName(index),
    ...OUTCOMES.map((outcome) => integer(summary[outcome])),
    percent(summary.pass_rate),
    totalCost(summary),
  ]);
  return table(["Variant", ...outcomeHeadings, ">Pass rate", ">Agent's cost"], rows);
}

/**
 * @param {string} heading
 * @param {BreakdownRow[]} groups
 */
function groupsTable(heading, groups = []) {
  const rows = groups.map(({ name, tests, summary, column = 0 }) => [
    name,
    integer(tests),
    ...rateCells(summary.pass_rate, summary.interval, column),
  ]);
  return rows.length > 0 && table([heading, ">Tests", ...rateHeadings()], rows);
}

function heldOutTable() {
  /** @type {BreakdownRow[]} */
  const groups = [];
  for (const [column, { held_out }] of columns.entries()) {
    if (held_out) groups.push({ ...held_out, name: variantName(column), column });
  }
  return groupsTable("Held-out tests", groups);
}

/** @param {JudgeSummary} judge */
function correctedRate({ corrected }) {
  if (!corrected?.interval) return null;
  return `${percent(corrected.pass_rate)} (${intervalText(corrected.interval)}) `;
}

/** How well each judge agrees with people's labels, for those that have any. */
function judgesTable() {
  const rows = columns.flatMap(({ summary }, index) => {
    const labelled = (summary.judges ?? []).filter((judge) => judge.labels);
    return labelled.map((judge) => [
      judge.grader,
      variantName(index),
      integer(judge.labels),
      percent(judge.agreement),
      decimals(judge.kappa, 2),
      [correctedRate(judge), h("span.muted", judge.corrected?.note)],
    ]);
  });
  return rows.length > 0 && table(["Judge", "Variant", ">Labels", ">Agreement", ">Kappa", "Corrected pass rate"], rows);
}

function pairwiseTable() {
  const rows = columns.flatMap(({ summary }, index) =>
    Object.entries(summary.pairwise ?? {}).map(([judge, { wins, ties, losses, unjudged = 0 }]) => [
      judge,
      variantName(index),
      ...[wins, ties, losses, unjudged].map(integer),
    ]),
  );
  return rows.length > 0 && table(["Pairwise judge", "Variant", ">Wins", ">Ties", ">Losses", ">Unjudged"], rows);
}

function breakdownSection() {
  const { by_grader, by_tag } = columns[0];
  return section("Breakdown", "Counts are of trials. These rates leave errors out.", [
    outcomesTable(),
    h("div.parts", groupsTable("Grader", by_grader), groupsTable("Tag", by_tag), heldOutTable()),
    judgesTable(),
    pairwiseTable(),
  ]);
}

// ---- The page

function drawReport() {
  /** @type {HTMLElement[]} */
  const links = [];
  /**
   * Gives a section its id and a link in the top bar, unless the report does not have that section.
   * @param {string} id
   * @param {string} linkText
   * @param {HTMLElement | null} node
   */
  function linked(id, linkText, node) {
    if (!node) return null;
    node.id = id;
    links.push(h("a", { href: `#${id}` }, linkText));
    return node;
  }

  const main = h(
    "main",
    headingSection(),
    linked("verdict", "Verdict", verdictSection()),
    warningsSection(),
    // With one candidate the comparison is the main result. With several, the ranking is.
    hasOneCandidate && linked("changes", "Changes", changesSection()),
    analysis
      ? linked("leaderboard", "Leaderboard", leaderboardSection(analysis))
      : linked("leaderboard", "Variants", variantsSection()),
    linked("scores", "Scores", scoresSection()),
    chartSections(),
    !hasOneCandidate && linked("changes", "Changes", changesSection()),
    linked("factors", "Factors", factorsSection()),
    linked("tests", "Tests", testsSection()),
    linked("failures", "Failures", failuresSection()),
    linked("breakdown", "Breakdown", breakdownSection()),
    linked("transcripts", "Transcripts", transcriptsSection()),
    h("footer.muted", `Made by Evalwright ${report.made.version} on ${dateTime(report.made.at)}.`),
  );
  document.body.append(topBar(links), main);
}

drawReport();
