// The section with counts, and with rates by grader and by tag.

/* exported breakdownSection */

/**
 * @typedef {{ name: Child, tests: number, summary: Summary, column?: number }} BreakdownRow
 * @param {ShownResults} shown
 */
function outcomesTable({ columns }) {
  const outcomeHeadings = OUTCOMES.map((outcome) => `>${outcome[0].toUpperCase()}${outcome.slice(1)}`);
  const rows = columns.map(({ summary }, index) => [
    variantName(columns, index),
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
function groupsTable(heading, groups) {
  const rows = groups.map(({ name, tests, summary, column = 0 }) => [
    name,
    integer(tests),
    ...rateCells(summary.pass_rate, summary.interval, column),
  ]);
  return rows.length > 0 && table([heading, ">Tests", ...rateHeadings()], rows);
}

/** @param {ShownResults} shown */
function heldOutTable({ columns }) {
  /** @type {BreakdownRow[]} */
  const groups = [];
  for (const [column, { held_out }] of columns.entries()) {
    if (held_out) groups.push({ ...held_out, name: variantName(columns, column), column });
  }
  return groupsTable("Held-out tests", groups);
}

/** @param {JudgeSummary} judge */
function correctedRate({ corrected }) {
  if (!corrected?.interval) return null;
  return `${percent(corrected.pass_rate)} (${intervalText(corrected.interval)}) `;
}

/**
 * How well each judge agrees with people's labels, for those that have any.
 * @param {ShownResults} shown
 */
function judgesTable({ columns }) {
  const rows = columns.flatMap(({ summary }, index) => {
    const labelled = (summary.judges ?? []).filter((judge) => judge.labels);
    return labelled.map((judge) => [
      judge.grader,
      variantName(columns, index),
      judge.status.replaceAll("_", " "),
      [integer(judge.labels), judge.labels_from && h("div.muted", `from ${judge.labels_from}`)],
      percent(judge.agreement),
      decimals(judge.kappa, 2),
      [correctedRate(judge), h("span.muted", judge.corrected?.note)],
    ]);
  });
  const headings = ["Judge", "Variant", "Status", ">Labels", ">Agreement", ">Kappa", "Corrected pass rate"];
  return rows.length > 0 && table(headings, rows);
}

/** @param {ShownResults} shown */
function pairwiseTable({ columns }) {
  const rows = columns.flatMap(({ summary }, index) =>
    Object.entries(summary.pairwise ?? {}).map(([judge, { wins, ties, losses, unjudged = 0 }]) => [
      judge,
      variantName(columns, index),
      ...[wins, ties, losses, unjudged].map(integer),
    ]),
  );
  return rows.length > 0 && table(["Pairwise judge", "Variant", ">Wins", ">Ties", ">Losses", ">Unjudged"], rows);
}

/** @param {ShownResults} shown */
function breakdownSection(shown) {
  const { details, addresses } = shown;
  /**
   * @param {"grader" | "tag"} filter
   * @param {TestGroup[]} groups
   */
  const linked = (filter, groups = []) =>
    groups.map((group) => ({ ...group, name: listLink(addresses, { [filter]: group.name }, group.name) }));
  const graders = groupsTable("Grader", linked("grader", details?.by_grader));
  const tags = groupsTable("Tag", linked("tag", details?.by_tag));
  return section("Breakdown", "Counts are of trials. These rates leave errors out.", [
    outcomesTable(shown),
    h("div.parts", graders, tags, heldOutTable(shown)),
    judgesTable(shown),
    pairwiseTable(shown),
  ]);
}
