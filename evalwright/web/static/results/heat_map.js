// The section with each test's results under each variant.

/* exported testsSection */

/** @typedef {{ test: string, differs: boolean, cells: HeatCell[] }} HeatRow */

const TILES_PER_PAGE = 48;
const HEAT_ROWS_PER_PAGE = 15;
// With more variants than this, the heat map heads each with its letter alone.
const MAX_NAMED_COLUMNS = 8;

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
 * @param {ShownResults} shown
 */
function heatPage(rows, { columns, addresses, blind }) {
  const asTiles = columns.length === 1;
  /** @param {HeatRow} row */
  const cellViews = ({ test, cells }) =>
    cells.map((cell, column) => {
      const counts = `${cell.passed} passed, ${cell.failed} failed, ${cell.errored} errored`;
      const href = addresses.href({ test, variant: asTiles ? "" : String(column), section: "transcripts" });
      const node = h(
        `a.cell.${heatStyle(cell.share)}`,
        { title: `${test}, ${columns[column].name}: ${counts}`, href },
        asTiles && testName(test),
        h("span", heatText(cell), cell.errored > 0 && h("b.error", "!")),
      );
      return blind.watch(node, { test, variant: columns[column].selector });
    });
  if (asTiles) return h("div.tiles", rows.map(cellViews));

  const headings = columns.map((column, index) => {
    const name = columns.length <= MAX_NAMED_COLUMNS && h("span", wrappableName(column));
    return h("div.column", { title: column.name }, columnKey(index), name);
  });
  const body = rows.map((row) => [listLink(addresses, { test: row.test }, testName(row.test)), ...cellViews(row)]);
  return h("div.heat", table(["Test", ...headings], body));
}

/**
 * Each test's results under each variant, with filters. Choosing a cell lists its trials.
 * @param {ShownResults} shown
 * @param {Details["map"]} map
 */
function heatMap(shown, map) {
  const { columns } = shown;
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
    setChildren(list, pager(matching, { size, noun: "test", view: (page) => heatPage(page, shown) }));
  }
  applyFilters();
  return [h("div.filters", search, filter, heatLegend()), list];
}

/** @param {ShownResults} shown */
function testsSection(shown) {
  const about = `Trials passed, of those scored. Worst first; choose one to read it.${heldOutNote(shown)}`;
  if (shown.blind.isCovered) return section("Tests", about, shown.blind.cover());
  const body = shown.details ? heatMap(shown, shown.details.map) : h("p.empty", "Reading the tests…");
  return section("Tests", about, body);
}
