// The chart of pass^k against k.

/* exported passKChart */

/**
 * @typedef {{ column: number, name: string, rates: Record<string, number>, tests: Record<string, number> }} PassKSeries
 *   A variant's pass^k and the number of tests behind it, both by k.
 */

/**
 * A letter for the end of each curve. They keep the curves' order, are moved apart, and are joined to them by lines.
 * @param {Point[]} ends
 * @param {number} bottom No label goes below this.
 */
function curveLabels(ends, bottom) {
  const spacing = 13;
  const labels = ends.map((end) => ({ ...end, labelY: end.y })).sort((a, b) => a.y - b.y);
  for (let index = 1; index < labels.length; index++) {
    labels[index].labelY = Math.max(labels[index].labelY, labels[index - 1].labelY + spacing);
  }
  for (const [index, label] of labels.entries()) {
    const labelsBelow = labels.length - 1 - index;
    label.labelY = Math.min(label.labelY, bottom - spacing * labelsBelow);
  }
  return labels.map(({ column, x, y, labelY }) => {
    const colour = columnColour(column);
    const letter = columnLetter(column);
    return [
      svg("line", { x1: x, y1: y, x2: x + 15, y2: labelY, class: "whisker", style: { color: colour } }),
      svg("text", { x: x + 17, y: labelY + BASELINE_OFFSET, class: "label", style: { fill: colour } }, letter),
    ];
  });
}

/**
 * @param {PassKSeries} series
 * @param {{ x: Scale, y: Scale, radius: number }} options
 */
function passKCurve({ column, name, rates, tests }, { x, y, radius }) {
  const points = Object.entries(rates).map(([k, rate]) => ({
    x: x(Number(k)),
    y: y(rate),
    title: `${name}: pass^${k} ${percent(rate)} on ${plural(tests[k], "test")}`,
  }));
  const line = svg("polyline", { class: "curve", points: points.map((point) => `${point.x},${point.y}`).join(" ") });
  const dots = points.map((point) =>
    svg("circle", { cx: point.x, cy: point.y, r: radius, class: "solid" }, svg("title", {}, point.title)),
  );
  return {
    node: svg("g", { style: { color: columnColour(column) } }, line, dots),
    end: { column, ...last(points) },
  };
}

/** @param {PassKSeries[]} allSeries */
function passKChart(allSeries) {
  const distinctKs = new Set(allSeries.flatMap((series) => Object.keys(series.rates).map(Number)));
  const ks = [...distinctKs].sort((a, b) => a - b);
  // A scale needs two ticks.
  const xTicks = ks.length > 1 ? ks : [ks[0] - 1, ks[0]];
  const yTicks = rateTicks(allSeries.flatMap((series) => Object.values(series.rates)));
  const isCrowded = ks.length > 20;
  return plot({
    name: "pass^k against k",
    xAxis: { ticks: xTicks, label: "k (trials in a row)", format: String, tickWidth: 30, log: false },
    yAxis: { ticks: yTicks, label: "All k pass" },
    marks(x, y) {
      const curves = allSeries.map((series) => passKCurve(series, { x, y, radius: isCrowded ? 2 : 3.5 }));
      const ends = curves.map((curve) => curve.end);
      return [curves.map((curve) => curve.node), curveLabels(ends, y(yTicks[0]))];
    },
  });
}
