// The verdict that the results page opens with.

/* exported verdictSection */

/** @typedef {{ title: string, lead: string, tiles?: Child, style?: string }} Headline */

const SCORE_TILES = 2;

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
  const evidence = `95%: ${intervalText(comparison.interval, signedPoints)} · p\u00a0${pValue(comparison.p_value)}`;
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
 * Replaces variants' full names with the short ones that the page uses.
 * @param {Column[]} columns
 * @param {string} text
 */
function withShortNames(columns, text) {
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

/**
 * @param {Column[]} columns
 * @param {RankedVariant[]} ranking
 */
function rankingTitle(columns, [first, second]) {
  const name = `“${columns[first.column].name}”`;
  if (!second) return `${name} is the only one ranked`;
  if (second.rank === 1) return `${name} ties for first`;
  if (first.apart_from_next === false) return `${name} ranks first, within chance of the next`;
  return `${name} ranks first`;
}

/**
 * @param {Column[]} columns
 * @param {Analysis} analysis
 * @returns {Headline}
 */
function rankingHeadline(columns, { ranking, conclusion, k, tests }) {
  const [best] = ranking;
  const costNote = costPerSuccess(best.cost_per_success_usd);
  const latencyNote = `p95 ${duration(best.latency_p95_ms)}`;
  return {
    title: rankingTitle(columns, ranking),
    lead: withShortNames(columns, conclusion),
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

/**
 * @param {Overview} overview
 * @returns {Headline}
 */
function chooseHeadline({ columns, comparisons, analysis }) {
  if (hasOneCandidate(columns) && comparisons.length > 0) return comparisonHeadline(comparisons[0]);
  if (analysis) return rankingHeadline(columns, analysis);
  if (hasOneCandidate(columns)) return summaryHeadline(columns[0].summary);
  return { title: "No ranking", lead: "The warnings say why." };
}

/**
 * Links to the trials of the tests that changed, for a lone comparison.
 * @param {ShownResults} shown
 */
function changeLinks({ columns, details, addresses }) {
  const changes = hasOneCandidate(columns) ? (details?.changes.at(0) ?? []) : [];
  const links = ["regressed", "improved"].flatMap((change) => {
    const tests = changes.filter((test) => test.change === change).length;
    return tests > 0 ? [listLink(addresses, { change }, `Read the ${plural(tests, `${change} test`)} →`)] : [];
  });
  return links.length > 0 && h("p.actions", links);
}

/** @param {ShownResults} shown */
function verdictSection(shown) {
  const { run, columns, comparisons } = shown;
  const { title, lead, tiles, style = "" } = chooseHeadline(shown);
  const baseline = comparisons.at(0)?.baseline;
  const facts = joinWithDots(
    run.name,
    run.id,
    hasOneCandidate(columns) && columns[0].agent,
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
    changeLinks(shown),
  );
}
