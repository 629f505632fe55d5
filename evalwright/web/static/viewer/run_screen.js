// The screen of a run or a comparison. The report's own components draw it, from the server's replies.

/* exported RunScreen, TrialLocator */

// While a run goes on, its figures are read again after this many times as long as the last reading took.
const REST_PER_READING = 5;

/**
 * The first figures of a run, which come at once however large it is.
 * @param {RunStatus} status
 */
function firstFiguresView({ run_id: id, name, agent, status, summary, variants, baseline }) {
  const sides = [...(variants ?? [{ name: "Pass rate", summary }])];
  if (baseline) sides.push({ name: "Baseline", summary: baseline.summary });
  const tiles = sides.map((side) =>
    h(
      "div.tile",
      h("span", side.name),
      h("b", percent(side.summary.pass_rate)),
      h("span", `95%: ${intervalText(side.summary.interval)}`),
    ),
  );
  return [
    h("p.muted", joinWithDots(name, id, agent, status)),
    h("h1", plural(summary.total, "trial")),
    h("div.figures", tiles),
  ];
}

class RunScreen {
  title;
  links;
  #firstFigures = h("section.card.first-figures", { hidden: true });
  #progress = h("section.card.live", { hidden: true, "aria-label": "Progress" });
  node = h("div.stack", this.#progress, this.#firstFigures);
  #subject;
  #source;
  #page;
  #open = new AbortController();
  #hasOverview = false;
  /** @type {RunStatus | undefined} */
  #status;
  /** The run's progress when its figures were last read, and the time. */
  #read = { progress: "", at: 0 };

  /** @param {Route & { run: string }} route */
  constructor({ run, baseline }) {
    this.title = baseline ? `${run} against ${baseline}` : run;
    this.#subject = { run, baseline };
    this.#source = new ServerSource(this.#subject, this.#open.signal);
    /** @type {ResultsPage} */
    const page = new ResultsPage(this.#source, hashAddresses(this.#subject), {
      overviewExtra: (overview) => this.#overviewLinks(overview),
      trialExtra: (card) => this.#trialLinks(card),
    });
    this.#page = page;
    this.links = page.links;
    this.node.append(page.node);
  }

  /** @param {Route} route */
  follows({ run, baseline, labelling }) {
    if (labelling || run !== this.#subject.run || baseline !== this.#subject.baseline) return false;
    if (this.#status) this.#page.show();
    return true;
  }

  close() {
    this.#open.abort();
  }

  async poll() {
    const before = this.#status;
    if (before && !isRunning(before) && this.#read.progress === progressKey(before)) return;
    // This comes before the figures, so that they are never older than the progress which they are taken to show.
    const status = await callUntilAnswered("status", this.#subject, this.#open.signal);
    if (this.#open.signal.aborted) return;
    this.#status = status;
    this.#drawStatus(status);
    const hasRested = performance.now() - this.#read.at > REST_PER_READING * this.#source.readingMs;
    const isStale = this.#read.progress !== progressKey(status);
    if (before && !(isStale && this.#source.readings === 0 && (hasRested || !isRunning(status)))) return;
    this.#read = { progress: progressKey(status), at: performance.now() };
    if (before) this.#page.refresh();
    else this.#page.show();
  }

  /** @param {RunStatus} status */
  #drawStatus(status) {
    this.#progress.hidden = !isRunning(status);
    setChildren(this.#progress, runProgressView({ ...status.summary, status: status.status }));
    this.#firstFigures.hidden = this.#hasOverview || Boolean(currentRoute().trial);
    setChildren(this.#firstFigures, !this.#hasOverview && firstFiguresView(status));
  }

  /** @param {Overview} overview */
  #overviewLinks({ run, columns }) {
    this.#hasOverview = true;
    this.#firstFigures.hidden = true;
    setChildren(this.#firstFigures);
    const judges = columns.flatMap(({ summary }) => [
      ...(summary.judges ?? []).map((judge) => judge.grader),
      ...Object.keys(summary.pairwise ?? {}),
    ]);
    const ofJudges = [...new Set(judges)].map((judge) =>
      h("a", { href: routeAddress({ labelling: run.id, judge, order: "random" }) }, `Calibrate the judge ${judge}`),
    );
    const whole = h("a", { href: routeAddress({ labelling: run.id }) }, "Label this run");
    const caution = h("span.muted", "Label first: a trial whose verdict you have seen is no longer blind.");
    return h("div.card.run-links", whole, ofJudges, caution);
  }

  /** @param {GradedCard} card */
  #trialLinks({ id }) {
    const run = `r_${id.split("_")[1]}`;
    return h("p.trial-links", h("a", { href: routeAddress({ labelling: run, trial: id }) }, "Label this trial"));
  }
}

/** @param {RunStatus} status */
function progressKey({ status, summary }) {
  // A window of live traffic gains and revises trials with none of them seen to be pending.
  return [status, summary.total, summary.pending, summary.passed, summary.failed].join();
}

/** Stands in for a trial's run, for an address that names only the trial, until the server has said which that is. */
class TrialLocator {
  node = h("p.empty", "Reading the trial…");
  title;
  #route;
  #isClosed = false;

  /** @param {Route & { trial: string }} route */
  constructor(route) {
    this.title = route.trial;
    this.#route = route;
  }

  close() {
    this.#isClosed = true;
  }

  async poll() {
    const { run_id: run } = await callUntilAnswered("locate", { trial_id: this.#route.trial });
    if (!this.#isClosed) location.replace(routeAddress({ run, ...this.#route }));
  }
}
