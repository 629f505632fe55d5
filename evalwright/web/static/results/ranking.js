// The sections that set variants against each other: the leaderboard, its key, the charts and the factors.

/* exported variantsSection, leaderboardSection, levelsSection, chartSections, factorsSection */

// A level's value is shown from this many characters before the first that tells it from the others.
const LEVEL_CONTEXT_CHARS = 40;
const LEVEL_EXCERPT_CHARS = 200;

/**
 * Stands in for the leaderboard when the variants could not be ranked.
 * @param {ShownResults} shown
 */
function variantsSection({ columns }) {
  if (columns.length === 1) return null;
  const rows = columns.map(({ summary }, index) => [
    variantName(columns, index),
    ...rateCells(summary.pass_rate, summary.interval, index),
  ]);
  const about = "The mean of the tests' own rates. Errors are left out.";
  return section("Variants", about, table(["Variant", ...rateHeadings()], rows));
}

/**
 * @param {ShownResults} shown
 * @param {Analysis} analysis
 */
function leaderboardSection({ columns, factors }, { k, weight, metric, tests, ranking }) {
  const composite = `${weight} × pass rate + ${significant(1 - weight, 3)} × pass^${k}`;
  const about =
    `On ${plural(tests, "shared test")}, with errors as failures. ` +
    `Score = ${metric ? measureName(metric) : composite}. ` +
    "≈ marks a variant that cannot be told apart from the next.";
  const nameHeading = factors.join(" · ") || "Variant";
  const headings = ["#", nameHeading, ...rateHeadings(), `>pass^${k}`, ">Score", ">Cost/trial", ">Latency"];
  const rows = ranking.map((variant) => [
    h("span.rank", integer(variant.rank), variant.apart_from_next === false && " ≈"),
    variantName(columns, variant.column),
    ...rateCells(variant.rate, variant.interval, variant.column),
    percent(variant.reliability),
    decimals(variant.score, 3),
    h("span", { title: variant.why_null.cost_usd }, dollars(variant.cost_usd)),
    duration(variant.latency_ms),
  ]);
  return section("Leaderboard", about, table(headings, rows));
}

/** @param {ShownResults} shown */
function reliabilitySection({ columns, analysis }) {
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

/** @param {ShownResults} shown */
function costSection({ analysis }) {
  if (!analysis?.ranking.some(isPriced)) return null;
  const { ranking, pareto, metric } = analysis;
  const unpriced = ranking.filter((variant) => !isPriced(variant)).map((variant) => columnLetter(variant.column));
  let about = "Filled points are on the Pareto front. Bars are 95% intervals.";
  if (metric) about += ` The front is that of the ${measureName(metric)}, and the heights are pass rates.`;
  if (unpriced.length > 0) about += ` Cost unknown: ${unpriced.join(", ")}.`;
  return section("Cost against quality", about, paretoChart(ranking.filter(isPriced), pareto));
}

/** @param {ShownResults} shown */
function chartSections(shown) {
  const sections = [reliabilitySection(shown), costSection(shown)];
  return sections.some(Boolean) && h("div.pair", sections);
}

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

/** @param {ShownResults} shown */
function factorsSection({ columns, analysis }) {
  if (hasOneCandidate(columns) || !analysis || analysis.contrasts.length === 0) return null;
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

/**
 * A level's value, from near where it first differs from the level that is most like it.
 * @param {Level} level
 * @param {Level[]} levels
 */
function levelExcerpt({ factor, label, value }, levels) {
  const others = levels.filter((other) => other.factor === factor && other.label !== label);
  const sharedLengths = others.map((other) => {
    const differsAt = value.split("").findIndex((char, index) => char !== other.value[index]);
    return differsAt < 0 ? value.length : differsAt;
  });
  const roughStart = Math.max(0, ...sharedLengths) - LEVEL_CONTEXT_CHARS;
  const wordStart = value.indexOf(" ", roughStart) + 1;
  const isNearby = wordStart > 0 && wordStart < roughStart + LEVEL_CONTEXT_CHARS;
  let start = 0;
  if (roughStart > 0) start = isNearby ? wordStart : roughStart;
  const end = start + LEVEL_EXCERPT_CHARS;
  return `${start > 0 ? "…" : ""}${value.slice(start, end)}${end < value.length ? "…" : ""}`;
}

/** @param {ShownResults} shown */
function levelsSection({ levels }) {
  if (levels.length === 0) return null;
  const rows = levels.map((level) => {
    const excerpt = levelExcerpt(level, levels);
    const line = h("span", { dir: textDirection(excerpt) }, excerpt);
    const value = excerpt === level.value ? line : h("details.level", h("summary", line), plainText(level.value));
    return [h("b.rank", `${level.factor} ${level.label}`), level.columns.map(columnKey), value];
  });
  const about = "These values are too long to be names. Each is quoted where it differs; open it to read all of it.";
  return section("Key to the variants", about, table(["Level", "Variants", "Value"], rows));
}
