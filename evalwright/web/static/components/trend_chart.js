// The chart of one measure over a series of runs.

/* exported trendChart */

const TREND_LABEL_WIDTH = 70;

/**
 * An SVG path through the points, which breaks off where one has no value.
 * @param {TrendPoint[]} points
 * @param {{ x: Scale, y: Scale }} scales
 */
function trendPath(points, { x, y }) {
  const steps = points.map(({ value }, index) => {
    if (value == null) return "";
    return `${points[index - 1]?.value == null ? "M" : "L"}${x(index)} ${y(value)}`;
  });
  return steps.join("");
}

/**
 * @param {TrendPoint} point
 * @param {{ at: number, y: Scale }} place
 */
function trendMark({ value, interval, title, href }, { at, y }) {
  if (value == null) return null;
  const whisker = interval && svg("line", { x1: at, x2: at, y1: y(interval[0]), y2: y(interval[1]), class: "whisker" });
  const dot = svg("circle", { cx: at, cy: y(value), r: 4.5, class: "solid" }, svg("title", {}, title));
  return [whisker, href ? svg("a", { href, "aria-label": title }, dot) : dot];
}

/** @param {TrendOptions} options */
function trendChart({ name, points, format, isRate = false }) {
  const values = points.flatMap(({ value, interval }) => (value == null ? [] : [value, ...(interval ?? [])]));
  if (values.length === 0) return h("p.empty", "No run has this figure.");
  // A scale needs two ticks, and a lone point goes in the middle.
  const xTicks = points.length > 1 ? integersBetween(0, points.length - 1) : [-1, 0, 1];
  const yTicks = isRate ? rateTicks(values) : roundTicks([Math.min(0, ...values), Math.max(0, ...values)]);
  /** @param {number} index */
  const labelAt = (index) => points[index]?.label ?? "";
  return plot({
    name,
    hasLinks: points.some((point) => point.href),
    xAxis: { ticks: xTicks, label: "Oldest first", format: labelAt, tickWidth: TREND_LABEL_WIDTH, log: false },
    yAxis: { ticks: yTicks, label: "", format: isRate ? undefined : format },
    marks(x, y) {
      const line = svg("path", { class: "curve", d: trendPath(points, { x, y }) });
      const marks = points.map((point, index) => trendMark(point, { at: x(index), y }));
      return svg("g", { style: { color: columnColour(0) } }, line, marks);
    },
  });
}
