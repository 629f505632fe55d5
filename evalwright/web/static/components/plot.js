// The axes and the frame of a chart. Charts place the figures that they are given, and compute no statistics. Sizes are in pixels.

/* exported PLOT_MARGIN, BASELINE_OFFSET, integersBetween, roundTicks, logTicks, rateTicks, plot */

/**
 * @typedef {(value: number) => number} Scale Gives a value's position along an axis.
 * @typedef {{ ticks: number[], label: string, format?: (tick: number) => string }} Axis By default, its ticks are rates.
 * @typedef {Axis & { format: (tick: number) => string, tickWidth: number, log: boolean }} XAxis
 * @typedef {{ name: string, xAxis: XAxis, yAxis: Axis, marks: (x: Scale, y: Scale) => Child, hasLinks?: boolean }} Chart
 * @typedef {{ column: number, x: number, y: number }} Point
 */

// The same as the height of .plot in charts.css.
const PLOT_HEIGHT = 270;
const PLOT_MARGIN = { top: 14, right: 34, bottom: 44, left: 58 };
// Text is placed by its baseline, which lies this far below its middle.
const BASELINE_OFFSET = 4;
const MAX_AXIS_STEPS = 5;

/**
 * The whole numbers from first to final, with both.
 * @param {number} first
 * @param {number} final
 */
function integersBetween(first, final) {
  return Array.from({ length: final - first + 1 }, (_, index) => first + index);
}

/**
 * Two or more ticks that cover a range, at a step of 1, 2 or 5 times a power of ten.
 * @param {Interval} range
 * @param {number} maxSteps
 */
function roundTicks([low, high], maxSteps = MAX_AXIS_STEPS) {
  const smallestStep = (high - low || 1) / maxSteps;
  const power = 10 ** Math.floor(Math.log10(smallestStep));
  const step = power * ([1, 2, 5].find((factor) => factor * power >= smallestStep) ?? 10);
  // Keeps a rounding error from adding a tick at either end.
  const tolerance = 1e-9;
  const first = Math.floor(low / step + tolerance);
  const final = Math.max(first + 1, Math.ceil(high / step - tolerance));
  return integersBetween(first, final).map((multiple) => multiple * step);
}

/**
 * The powers of ten that cover a range.
 * @param {Interval} range
 */
function logTicks([low, high]) {
  const exponents = integersBetween(Math.floor(Math.log10(low)), Math.ceil(Math.log10(high)));
  return exponents.map((exponent) => 10 ** exponent);
}

/**
 * Ticks for rates. A narrow range is widened, so that a small difference does not look large.
 * @param {number[]} rates
 */
function rateTicks(rates) {
  const lowest = Math.min(...rates);
  const highest = Math.max(...rates);
  const low = Math.min(lowest, highest - 0.2);
  const high = Math.max(highest, lowest + 0.1);
  return roundTicks([Math.max(0, low), Math.min(1, high)]);
}

/**
 * A scale that puts the first tick at `from` and the last at `to`.
 * @param {number[]} ticks
 * @param {{ from: number, to: number, log?: boolean }} options
 * @returns {Scale}
 */
function makeScale(ticks, { from, to, log = false }) {
  /** @param {number} value */
  const transform = (value) => (log ? Math.log10(value) : value);
  const start = transform(ticks[0]);
  const span = transform(last(ticks)) - start;
  return (value) => from + ((to - from) * (transform(value) - start)) / span;
}

/**
 * @param {Chart} chart
 * @param {number} width
 */
function drawChart({ name, xAxis, yAxis, marks, hasLinks }, width) {
  const { left, top } = PLOT_MARGIN;
  const right = width - PLOT_MARGIN.right;
  const bottom = PLOT_HEIGHT - PLOT_MARGIN.bottom;
  const x = makeScale(xAxis.ticks, { from: left + 10, to: right, log: xAxis.log });
  const y = makeScale(yAxis.ticks, { from: bottom, to: top });

  const yText = yAxis.format ?? ((tick) => `${Math.round(100 * tick)}%`);
  const gridLines = yAxis.ticks.map((tick) => [
    svg("line", { x1: left, x2: right, y1: y(tick), y2: y(tick), class: "grid" }),
    svg("text", { x: left - 6, y: y(tick) + BASELINE_OFFSET, "text-anchor": "end" }, yText(tick)),
  ]);
  // Ticks are skipped when their labels would overlap.
  const stride = Math.ceil((xAxis.ticks.length * xAxis.tickWidth) / (right - left));
  const xTicks = xAxis.ticks
    .filter((_, index) => index % stride === 0)
    .map((tick) => [
      svg("line", { x1: x(tick), x2: x(tick), y1: bottom, y2: bottom + 4, class: "grid" }),
      svg("text", { x: x(tick), y: bottom + 18, "text-anchor": "middle" }, xAxis.format(tick)),
    ]);
  const titles = [
    svg("text", { x: (left + right) / 2, y: PLOT_HEIGHT - 5, "text-anchor": "middle" }, xAxis.label),
    svg("text", { transform: `translate(12 ${(top + bottom) / 2}) rotate(-90)`, "text-anchor": "middle" }, yAxis.label),
  ];
  const attributes = { viewBox: `0 0 ${width} ${PLOT_HEIGHT}`, role: hasLinks ? "group" : "img", "aria-label": name };
  return svg("svg", attributes, [gridLines, xTicks, titles, marks(x, y)]);
}

/**
 * A chart that is redrawn when its width changes. Scaling it instead would shrink its text in a narrow window.
 * @param {Chart} chart
 */
function plot(chart) {
  const container = h("div.plot");
  let drawnWidth = 0;
  const observer = new ResizeObserver(() => {
    const width = container.clientWidth;
    if (width === 0 || width === drawnWidth) return;
    drawnWidth = width;
    setChildren(container, drawChart(chart, width));
  });
  observer.observe(container);
  return container;
}
