// An agent's comparable runs over time, by commit: a chart for the pass rate, each score, the cost and the latency.

/* exported TrendSection */

// The charts of further scores are folded.
const TREND_SCORES_SHOWN = 3;
/** @type {Record<string, string>} */
const LEFT_OUT_WORDS = {
  rescores: "rescored",
  imports: "imported",
  unfinished: "unfinished",
  variants: "with overrides",
  probes: "of picked tests",
  other_tests: "of other tests",
};

/**
 * @param {RunRow[]} runs Oldest first.
 * @param {TrendMeasure} measure
 */
function trendView(runs, { name, format, isRate, read }) {
  const points = runs.map((run) => {
    const { value, interval } = read(run);
    const figure = joinWithDots(format(value), interval && `95%: ${intervalText(interval, format)}`);
    const changed = run.tests_changed && "the tests changed";
    return {
      label: commitText(run.git) || run.run_id,
      value: value ?? null,
      interval,
      title: joinWithDots(
        figure,
        run.name,
        run.run_id,
        run.variant,
        run.agents.join(", "),
        commitText(run.git),
        changed,
      ),
      href: routeAddress({ run: run.run_id }),
    };
  });
  if (points.every((point) => point.value == null)) return null;
  const caption = h("figcaption", h("span", name), h("b", format(last(points).value)));
  return h("figure.trend", caption, trendChart({ name: `${name} by run`, points, format, isRate }));
}

/** @param {RunRow[]} runs Oldest first. */
function trendCharts(runs) {
  const scoreNames = [...new Set(runs.flatMap((run) => Object.keys(run.scores ?? {})))];
  /** @type {TrendMeasure[]} */
  const scores = scoreNames.map((name) => ({
    name,
    format: scoreText,
    read: (run) => ({ value: run.scores?.[name]?.mean, interval: run.scores?.[name]?.interval }),
  }));
  /** @type {TrendMeasure[]} */
  const measures = [
    { name: "Pass rate", format: percent, isRate: true, read: (run) => ({ ...run, value: run.pass_rate }) },
    ...scores.slice(0, TREND_SCORES_SHOWN),
    { name: "Cost of the run", format: dollars, read: (run) => ({ value: run.cost_usd }) },
    { name: "Mean latency", format: duration, read: (run) => ({ value: run.mean_latency_ms }) },
  ];
  const grid = (/** @type {TrendMeasure[]} */ shown) =>
    h(
      "div.trends",
      shown.map((measure) => trendView(runs, measure)),
    );
  const further = scores.slice(TREND_SCORES_SHOWN);
  return [grid(measures), further.length > 0 && h("details", h("summary", "More scores"), grid(further))];
}

/** @param {RunList} trend */
function trendNotes({ items, total, left_out: leftOut = {}, warnings = [] }) {
  const counts = Object.entries(leftOut).map(([why, runs]) => `${integer(runs)} ${LEFT_OUT_WORDS[why] ?? why}`);
  const changed = items.filter((run) => run.tests_changed).map((run) => commitText(run.git) || run.run_id);
  const sentences = [
    items.length < total && `The latest ${integer(items.length)} of ${integer(total)}.`,
    counts.length > 0 && `Runs left out: ${counts.join(", ")}.`,
    changed.length > 0 && `The tests changed at ${[...new Set(changed)].reverse().join(", ")}.`,
    items.some((run) => run.git?.dirty) && "A star marks uncommitted changes.",
    items.some((run) => run.errored) && "Errored trials are outside the pass rate.",
    ...warnings,
  ];
  return sentences.filter(Boolean).join(" ");
}

class TrendSection {
  node = h("section.card", { hidden: true });
  #agent = "";
  #readFor = "";
  #refresher = new Refresher(
    async () => this.#draw({ agent: this.#agent, trend: await callUntilAnswered("trend", { agent: this.#agent }) }),
    (error) => {
      setChildren(this.node, errorView(error));
      this.node.hidden = false;
    },
  );

  /**
   * Shows an agent's trend. It is read again only when a listed run has ended.
   * @param {string} agent
   * @param {HomeRun[]} runs
   */
  follow(agent, runs) {
    const ended = runs
      .filter((run) => !isRunning(run))
      .map(({ run_id, pending, errored }) => [run_id, pending, errored]);
    const readFor = JSON.stringify([agent, ended]);
    if (readFor === this.#readFor) return;
    this.#readFor = readFor;
    this.#agent = agent;
    this.#refresher.request();
  }

  #draw = skipUnchanged((/** @type {{ agent: string, trend: RunList }} */ { agent, trend }) => {
    const runs = [...trend.items].reverse();
    const isTrend = runs.length > 1;
    const about = isTrend ? "Comparable runs, by commit. Bars are 95% intervals." : "It needs two comparable runs.";
    setChildren(
      this.node,
      h("h2", `The trend of ${agent}`),
      h("p.about", `${about} ${trendNotes(trend)}`),
      isTrend && trendCharts(runs),
    );
    this.node.hidden = false;
  });
}
