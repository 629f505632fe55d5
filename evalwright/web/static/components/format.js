// Figures as text.

/* exported UNKNOWN, integer, plural, significant, decimals, percent, signedPoints, scoreText, signedScore, dollars,
   duration, pValue, intervalText, dateTime, joinWithDots */

const UNKNOWN = "–";

/** @type {Format} */
function integer(value) {
  return value == null ? UNKNOWN : Math.round(value).toLocaleString("en-US");
}

/**
 * @param {Maybe<number>} count
 * @param {string} noun
 */
function plural(count, noun) {
  return `${integer(count)} ${noun}${count === 1 ? "" : "s"}`;
}

/**
 * @param {number} value
 * @param {number} digits
 */
function significant(value, digits) {
  return value.toLocaleString("en-US", { maximumSignificantDigits: digits });
}

/**
 * A number to so many places. An exact half goes to the even digit, as it does in the tools' own sentences.
 * @param {Maybe<number>} value
 * @param {number} places
 */
function decimals(value, places) {
  if (value == null) return UNKNOWN;
  const isExactHalf = Math.abs(value * 2 ** (places + 1)) % 2 === 1;
  const towardZero = Math.trunc(value * 10 ** places);
  return (isExactHalf && towardZero % 2 === 0 ? towardZero / 10 ** places : value).toFixed(places);
}

/**
 * A share as a percentage. Rounding never turns "nearly all" into all, or "a few" into none.
 * @type {Format}
 */
function percent(share) {
  if (share == null) return UNKNOWN;
  if (share > 0.9995 && share < 1) return ">99.9%";
  if (share > 0 && share < 0.0005) return "<0.1%";
  return `${decimals(100 * share, 1)}%`;
}

/**
 * A change in a share, in percentage points with a sign. A small change is never rounded to zero.
 * @type {Format}
 */
function signedPoints(change) {
  if (change == null) return UNKNOWN;
  if (change === 0) return "0.0";
  const sign = change > 0 ? "+" : "−";
  const points = Math.abs(100 * change);
  return sign + (points < 0.05 ? significant(points, 1) : decimals(points, 1));
}

/**
 * A score on its own scale.
 * @type {Format}
 */
function scoreText(value) {
  return value == null ? UNKNOWN : significant(value, 4);
}

/** @type {Format} */
function signedScore(change) {
  if (!change) return scoreText(change);
  return (change > 0 ? "+" : "−") + significant(Math.abs(change), 3);
}

/** @type {Format} */
function dollars(amount) {
  if (amount == null) return UNKNOWN;
  return `$${amount >= 1 ? amount.toFixed(2) : significant(amount, 3)}`;
}

/** @type {Format} */
function duration(ms) {
  if (ms == null) return UNKNOWN;
  return ms >= 1000 ? `${significant(ms / 1000, 3)}\u00a0s` : `${significant(ms, 3)}\u00a0ms`;
}

/** @type {Format} */
function pValue(p) {
  if (p == null) return UNKNOWN;
  return p < 0.001 ? "<0.001" : significant(p, 3);
}

/**
 * @param {Maybe<Interval>} interval
 * @param {Format} format
 */
function intervalText(interval, format = percent) {
  if (!interval) return UNKNOWN;
  const [low, high] = interval;
  return `${format(low)} to ${format(high)}`;
}

/** @param {string} timestamp In ISO 8601 form, in UTC. */
function dateTime(timestamp) {
  const [date, time] = timestamp.split("T");
  return `${date} ${time.slice(0, "HH:MM".length)} UTC`;
}

/**
 * Joins the parts that are not empty.
 * @param {Maybe<string | false | 0>[]} parts
 */
function joinWithDots(...parts) {
  return parts.filter(Boolean).join(" · ");
}
