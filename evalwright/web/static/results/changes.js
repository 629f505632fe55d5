// The section on how a candidate differs from its baseline.

/* exported changesSection */

const CHANGED_TESTS_PER_PAGE = 10;

/**
 * Every test that changed. Choosing one opens its two trials side by side.
 * @param {ChangedTest[]} changes
 * @param {ShownResults} shown
 * @param {Comparison} comparison
 */
function changedTestsList(changes, { columns, addresses, blind }, comparison) {
  if (blind.isCovered) return blind.cover();
  const variants = [comparison.column, comparison.baseline_column].map((column) => columns[column].selector);
  /** @param {ChangedTest} test */
  const rowOf = ({ test, change, kind, baseline, candidate, opens }) => [
    blind.watch(
      h("a", { href: addresses.href({ section: "changes", trial: opens }) }, testName(test)),
      ...variants.map((variant) => ({ test, variant })),
    ),
    badge(change === "improved" ? "passed" : "failed", change),
    kind,
    baseline,
    candidate,
  ];
  /** @param {ChangedTest[]} page */
  const view = (page) => table(["Test", "Change", "Evidence", ">Baseline", ">Candidate"], page.map(rowOf));
  /** @type {SelectOption[]} */
  const options = [
    ["", "Regressed and improved"],
    ["regressed", "Regressed"],
    ["improved", "Improved"],
  ];
  const search = searchBox("Find a changed test", applyFilters);
  const direction = dropdown("Which changes", options, applyFilters);
  const list = h("div");

  function applyFilters() {
    const text = search.value.toLowerCase();
    const named = changes.filter(({ test }) => test.toLowerCase().includes(text));
    const matching = named.filter(({ change }) => direction.value === "" || change === direction.value);
    setChildren(list, pager(matching, { size: CHANGED_TESTS_PER_PAGE, noun: "changed test", view }));
  }
  applyFilters();
  return [changes.length > CHANGED_TESTS_PER_PAGE && h("div.filters", search, direction), list];
}

/**
 * @param {TagChange[]} tags
 * @param {Addresses} addresses
 */
function changedTagsTable(tags, addresses) {
  const rows = tags.map((change) => [
    listLink(addresses, { tag: change.tag }, change.tag),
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
 * @param {ShownResults} shown
 * @param {number} index Among the comparisons.
 */
function comparisonDetails(shown, index) {
  const { comparisons, details, addresses } = shown;
  const { regressions, tags, scores, why = [], spec_diff, source_diff } = comparisons[index];
  const changes = details?.changes[index] ?? [];
  const sentences = why.map((sentence) => h("li", sentence));
  return [
    regressions && [h("h3.part", "Did any test break"), h("p", regressions.reason)],
    tags && [h("h3.part", "Tags that changed beyond chance"), changedTagsTable(tags, addresses)],
    scores && [h("h3.part", "Scores"), scoreChangesTable(scores)],
    why.length > 0 && [h("h3.part", "How the outputs differ"), h("ul.why", sentences)],
    changes.length > 0 && [
      h("h3.part", "Tests that changed, regressions first"),
      changedTestsList(changes, shown, comparisons[index]),
    ],
    (spec_diff || source_diff) && h("h3.part", "How the agent differs"),
    spec_diff?.map(specChangeView),
    Object.entries(source_diff ?? {}).map(([title, diff]) => changeView({ title, diff })),
  ];
}

/** @param {ShownResults} shown */
function changesSection(shown) {
  const { columns, comparisons } = shown;
  if (comparisons.length === 0) return null;
  const isAlone = hasOneCandidate(columns);
  const measures = new Set(comparisons.map((comparison) => measureName(comparison.metric)));
  let about = `The change in ${[...measures].join(" or ")}, paired test by test.`;
  if (!isAlone) about += " Each p is for that variant alone, uncorrected.";
  const differences = differenceTable("Variant", comparisons, ({ column, metric }) => [
    variantName(columns, column),
    measures.size > 1 && tag(measureName(metric)),
  ]);
  const details = comparisons.map(({ column, reason }, index) => {
    const content = comparisonDetails(shown, index);
    return isAlone ? content : h("details", h("summary", columns[column].name), h("p", reason), content);
  });
  return section("Against the baseline", about, [differences, details]);
}
