// The chart of pass rate against cost.

/* exported paretoChart */

// Costs that differ by more than this factor get a log scale.
const LOG_SCALE_RATIO = 30;
// Where a label may go in relation to its point, best first.
const LABEL_OFFSETS = [
  { dx: 12, dy: -10 },
  { dx: -12, dy: -10 },
  { dx: 12, dy: 11 },
  { dx: -12, dy: 11 },
  { dx: 24, dy: 0 },
  { dx: -24, dy: 0 },
  { dx: 12, dy: -23 },
  { dx: 12, dy: 24 },
  { dx: -12, dy: 24 },
];
const LABEL_MIN_Y = 6;
const POINT_CLEARANCE = 9;
const LABEL_CLEARANCE = 11.5;

/**
 * A letter for each point, in the nearest free place.
 * @param {Point[]} points
 */
function pointLabels(points) {
  const obstacles = points.map(({ x, y }) => ({ x, y, clearance: POINT_CLEARANCE }));
  /** @param {{ x: number, y: number }} place */
  const isFree = ({ x, y }) =>
    x > PLOT_MARGIN.left + 4 &&
    y > LABEL_MIN_Y &&
    obstacles.every((other) => Math.abs(x - other.x) > other.clearance || Math.abs(y - other.y) > other.clearance);

  return points.map((point) => {
    const places = LABEL_OFFSETS.map(({ dx, dy }) => ({ x: point.x + dx, y: point.y + dy }));
    const { x, y } = places.find(isFree) ?? places[0];
    obstacles.push({ x, y, clearance: LABEL_CLEARANCE });
    const style = { fill: columnColour(point.column) };
    const attributes = { x, y: y + BASELINE_OFFSET, class: "label", "text-anchor": "middle", style };
    return svg("text", attributes, columnLetter(point.column));
  });
}

/**
 * An SVG path that steps across and then up, from each point to the next.
 * @param {Point[]} points
 */
function staircase(points) {
  return points.map(({ x, y }, index) => (index === 0 ? `M${x} ${y}` : `H${x}V${y}`)).join("");
}

/**
 * @param {PricedVariant[]} variants
 * @param {number[]} front
 * @param {{ x: Scale, y: Scale }} scales
 */
function paretoMarks(variants, front, { x, y }) {
  const points = variants.map((variant) => ({ ...variant, x: x(variant.cost_usd), y: y(variant.rate) }));
  const frontPoints = front.flatMap((column) => points.filter((point) => point.column === column));
  const whiskers = points.map((point) => {
    const [low, high] = point.interval;
    const style = { color: columnColour(point.column) };
    return svg("line", { x1: point.x, x2: point.x, y1: y(low), y2: y(high), class: "whisker", style });
  });
  const dots = points.map((point) => {
    const fill = front.includes(point.column) ? "solid" : "hollow";
    const style = { color: columnColour(point.column) };
    const title = svg("title", {}, `${point.name}: ${percent(point.rate)} at ${dollars(point.cost_usd)}`);
    return svg("circle", { cx: point.x, cy: point.y, r: 5.5, class: fill, style }, title);
  });
  return [svg("path", { class: "front", d: staircase(frontPoints) }), whiskers, dots, pointLabels(points)];
}

/**
 * @param {PricedVariant[]} variants
 * @param {number[]} front The columns on the Pareto front, cheapest first.
 */
function paretoChart(variants, front) {
  const costs = variants.map((variant) => variant.cost_usd);
  const lowest = Math.min(...costs);
  const highest = Math.max(...costs);
  const log = lowest > 0 && highest / lowest > LOG_SCALE_RATIO;
  return plot({
    name: "Pass rate against cost",
    xAxis: {
      ticks: log ? logTicks([lowest, highest]) : roundTicks([0, highest]),
      label: log ? "Mean cost of a trial (log scale)" : "Mean cost of a trial",
      format: dollars,
      tickWidth: 62,
      log,
    },
    yAxis: { ticks: rateTicks(variants.flatMap((variant) => variant.interval)), label: "Pass rate" },
    marks: (x, y) => paretoMarks(variants, front, { x, y }),
  });
}
