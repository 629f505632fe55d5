// The section on failure clusters.

/* exported failuresSection */

const CLUSTERS_PER_PAGE = 8;

/**
 * @param {ShownResults} shown
 * @param {FailureCluster} cluster
 */
function clusterRow({ columns, addresses, blind }, cluster) {
  const link = listLink(addresses, { cluster: cluster.id }, cluster.signature);
  const { prevalence } = cluster;
  const shares =
    prevalence && `in ${percent(prevalence.in_failures)} of failures and ${percent(prevalence.in_passes)} of passes`;
  const example = h(
    "div.muted",
    quotingText(joinWithDots(cluster.class.replaceAll("_", " "), shares, !blind.isCovered && cluster.example)),
  );
  // A reason can quote the answer, which a person would then recognise.
  if (!blind.isCovered) blind.watch(example, { trial: cluster.example_trial });
  const isSevere = cluster.severity === "critical" || cluster.severity === "high";
  const byVariant = cluster.columns.map(([column, trials]) => h("span.count", columnKey(column), integer(trials)));
  return [
    h("div.cluster", link, example),
    tag(cluster.severity, isSevere ? "bad" : ""),
    h("b", integer(cluster.tests)),
    integer(cluster.trials),
    !hasOneCandidate(columns) && h("span.rank", byVariant),
    h("span.rank", cluster.last_seen ? `in ${cluster.last_seen}` : "new"),
  ];
}

/** @param {ShownResults} shown */
function failuresSection(shown) {
  const { columns, details } = shown;
  if (!details?.clusters.length) return null;
  const about = "Trials that went wrong in the same way, by how much more often failures show it than passes.";
  const headings = [
    "How it fails",
    "Severity",
    ">Tests",
    ">Trials",
    hasOneCandidate(columns) ? "" : "Most trials in",
    "Seen",
  ];
  const list = pager(details.clusters, {
    size: CLUSTERS_PER_PAGE,
    noun: "cluster",
    view: (page) =>
      table(
        headings,
        page.map((cluster) => clusterRow(shown, cluster)),
      ),
  });
  return section("Failure clusters", about, list);
}
