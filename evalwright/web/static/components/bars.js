// Variants' letters and colours, and the interval bars that go in tables.

/* exported COLOUR_COUNT, columnLetter, columnColour, columnKey, intervalBar, scaleLabels */

// As many as base.css has --series-N colours.
const COLOUR_COUNT = 8;

// ---- Telling variants apart

/**
 * A to Z, then AA, as in a spreadsheet.
 * @param {number} column
 * @returns {string}
 */
function columnLetter(column) {
  const alphabet = "ABCDEFGHIJKLMNOPQRSTUVWXYZ";
  const rounds = Math.floor(column / alphabet.length);
  const prefix = rounds > 0 ? columnLetter(rounds - 1) : "";
  return prefix + alphabet[column % alphabet.length];
}

/** @param {number} column */
function columnColour(column) {
  return `var(--series-${column % COLOUR_COUNT})`;
}

/**
 * A variant's letter on its colour.
 * @param {number} column
 */
function columnKey(column) {
  return h("span.key", { style: { "--colour": columnColour(column) } }, columnLetter(column));
}

// ---- Bars in tables

/**
 * An estimate and its interval, as a dot on a bar. It goes beside the same figures as text.
 * @param {Maybe<number>} estimate
 * @param {Maybe<Interval>} interval
 * @param {{ colour: string, limits?: Interval }} options The limits are the values at the two edges.
 */
function intervalBar(estimate, interval, { colour, limits = [0, 1] }) {
  if (estimate == null) return h("div.interval");
  const [low, high] = limits;
  /** @param {number} value */
  const position = (value) => `${(100 * (value - low)) / (high - low)}%`;
  return h(
    "div.interval",
    { style: { "--colour": colour }, "aria-hidden": "true" },
    low < 0 && h("i.zero", { style: { left: position(0) } }),
    interval && h("i.span", { style: { left: position(interval[0]), right: `calc(100% - ${position(interval[1])})` } }),
    h("i.point", { style: { left: position(estimate) } }),
  );
}

/**
 * Evenly spaced labels, to head a column of interval bars.
 * @param {string[]} labels
 */
function scaleLabels(labels) {
  const nodes = labels.map((label) => h("span", h("span", label)));
  return h("div.scale", nodes);
}
