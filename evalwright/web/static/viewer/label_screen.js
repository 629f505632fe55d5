// The screen for labelling one run. It hides nothing itself: the server sends no verdict until there is a label.

/* exported LabellingScreen */

/** @type {SelectOption[]} */
const LABEL_ORDERS = [
  ["", "In the run's order"],
  ["random", "In random order, to calibrate"],
];

/** @param {LabellingCard} card */
function blindTrialView(card) {
  const sides = card.pair?.map((side, index) => ({ card: { ...side, files: card.files }, title: "AB"[index] }));
  return [
    h("h2", { dir: "auto" }, card.test),
    h("p.about", trialFacts(card)),
    sides ? pairView(sides) : trialView(card),
  ];
}

class LabellingScreen {
  node = h("div.label-screen");
  title;
  #route;
  #subject;
  #outbox;
  #session;
  #panel;
  #list;
  #open = new AbortController();
  #heading = h("div.run-heading");
  #choices = h("div.label-choices");
  #goals = h("div.goals");
  #problem = h("div");
  #trial = h("div");
  #noTrial = h("p.empty", { role: "status" });
  /** @type {LabellingCard | null} */
  #drawnCard = null;
  /** @type {Label | null} The label for which the verdict was last asked. */
  #revealedFor = null;
  /** @type {LabelProgress | undefined} */
  #progress;
  /** @type {CalibrationProgress | null} */
  #calibration = null;
  #refreshers = [this.#reloadList, this.#reloadProgress, this.#reloadCalibration].map(
    (reload) => new Refresher(reload.bind(this), (error) => this.#showProblem(error)),
  );

  /**
   * @param {Route & { labelling: string }} route
   * @param {LabelOutbox} outbox
   */
  constructor({ labelling, judge, order, trial }, outbox) {
    const isRandom = order === "random" && Boolean(judge);
    this.title = `Label ${labelling}`;
    this.#route = { labelling, judge, order };
    this.#subject = { run_id: labelling, grader: judge };
    this.#outbox = outbox;
    /** @type {SessionListener} */
    const listener = { changed: () => this.#draw(), arrived: (id, inHistory) => this.#arrived(id, inHistory) };
    this.#session = new LabellingSession(this.#subject, { isRandom, outbox, listener });
    this.#panel = new LabelPanel(this.#session, { isRandom, move: (direction) => this.#move(direction) });
    this.#list = new LabelList({ pick: (id) => this.#pick(id), turn: (direction) => this.#turnPage(direction) });
    this.#drawLayout();

    const { signal } = this.#open;
    outbox.addEventListener("change", () => this.#draw(), { signal });
    outbox.addEventListener("done", () => this.#refresh(), { signal });
    addEventListener("beforeunload", () => this.#panel.endReason(), { signal, capture: true });
    this.#session.open(trial);
    this.#refresh();
  }

  /** @param {Route} route */
  follows({ labelling, judge, order, trial }) {
    if (routeAddress({ labelling, judge, order }) !== routeAddress(this.#route)) return false;
    this.#panel.leaveTrial();
    this.#session.open(trial);
    return true;
  }

  close() {
    this.#panel.endReason();
    this.#open.abort();
  }

  /** Follows a run that is still going, and reads the trial again once it has finished. */
  async poll() {
    const before = this.#session.pages.page?.run;
    if (!before || !(before.pending || isRunning(before))) return;
    await this.#reloadList();
    const { card, pages, isBusy } = this.#session;
    if (pages.page?.run.status !== before.status) this.#refresh();
    const hasFinished = pages.page?.items.some((item) => item.id === card?.id && !item.pending);
    if (card?.closed && !card.messages && hasFinished && !isBusy) this.#session.open(card.id);
  }

  /** @param {KeyboardEvent} event */
  onKey(event) {
    const key = event.key.toLowerCase();
    const action = this.#actionFor(key);
    if (!action) return;
    event.preventDefault();
    // Holding a key down may move through the trials as fast as they come, but never labels them.
    const mayRepeat = (key === "j" || key === "k") && !this.#session.isBusy;
    if (!event.repeat || mayRepeat) action();
  }

  /** @param {string} key */
  #actionFor(key) {
    const answer = answerForKey(key);
    if (answer) return () => this.#panel.answer(answer);
    if (/^[-.\d]$/.test(key)) {
      return () => {
        this.#panel.endReason();
        this.#session.typeRating(key);
      };
    }
    /** @type {Record<string, (() => void) | undefined>} */
    const actions = {
      w: () => this.#panel.startReason(),
      r: () => this.#session.keepClearedReason(),
      u: () => this.#session.undo(),
      j: () => this.#move(1),
      k: () => this.#move(-1),
    };
    return actions[key];
  }

  // -- Moving

  /** @param {1 | -1} direction */
  #move(direction) {
    this.#panel.leaveTrial();
    this.#session.move(direction);
  }

  /** @param {string} trialId */
  #pick(trialId) {
    this.#panel.leaveTrial();
    this.#session.pick(trialId);
  }

  /** @param {1 | -1} direction */
  async #turnPage(direction) {
    const { pages } = this.#session;
    const after = direction > 0 ? pages.page?.items.at(-1)?.number : pages.after - LABEL_PAGE;
    await pages.turnTo(Math.max(0, after ?? 0)).catch((error) => this.#showProblem(error));
    this.#draw();
  }

  /**
   * @param {string} trial
   * @param {"push" | "replace"} inHistory
   */
  #arrived(trial, inHistory) {
    if (this.#open.signal.aborted) return;
    const address = routeAddress({ ...this.#route, trial });
    if (inHistory === "push" && address !== location.hash) history.pushState(null, "", address);
    else history.replaceState(null, "", address);
  }

  // -- What follows from a stored label

  #refresh() {
    for (const refresher of this.#refreshers) refresher.request();
  }

  async #reloadList() {
    await this.#session.pages.reload();
    this.#draw();
  }

  async #reloadProgress() {
    this.#progress = await callUntilAnswered("progress", this.#subject, this.#open.signal);
    this.#draw();
  }

  async #reloadCalibration() {
    if (!this.#subject.grader) return;
    this.#calibration = (await callUntilAnswered("calibration", this.#subject, this.#open.signal)).calibration;
    this.#draw();
  }

  /** Asks for the verdict only when it would be shown, because from then on a new answer is not blind. */
  async #revealIfSettled() {
    const { card, isBusy } = this.#session;
    if (!card?.label || isBusy || card.label === this.#revealedFor) return;
    const subject = this.#session.subjectOf(card);
    if (this.#outbox.waitingFor(subject)) return;
    const { label } = card;
    this.#revealedFor = label;
    const stored = await callUntilAnswered("trial", subject, this.#open.signal);
    card.seen ||= stored.verdict !== undefined;
    if (card.label !== label) return;
    card.verdict = stored.verdict;
    card.candidate = stored.candidate;
    card.label = stored.label;
    if (card === this.#session.card) this.#revealedFor = stored.label;
    this.#draw();
  }

  // -- Drawing

  /** @param {Error} error */
  #showProblem(error) {
    if (this.#session.message !== error.message) setChildren(this.#problem, errorView(error));
  }

  #drawLayout() {
    const top = h("section.card.label-top", h("div.label-head", this.#heading, this.#choices), this.#goals);
    const list = h("nav.card.label-trials", { "aria-label": "Trials" }, this.#list.node);
    const reading = h("section.card.reading", this.#noTrial, this.#trial);
    setChildren(this.node, top, this.#problem, h("div.labelling", this.#panel.node, reading, list));
  }

  #draw() {
    if (this.#open.signal.aborted) return;
    const { card, isMoving, message, pages } = this.#session;
    // The old trial goes at once, so that no key can seem to be for it.
    this.#trial.hidden = isMoving || !card;
    this.#noTrial.hidden = !this.#trial.hidden;
    this.#noTrial.textContent = isMoving ? "Loading…" : message;
    if (!isMoving && card !== this.#drawnCard) {
      this.#drawnCard = card;
      setChildren(this.#trial, card && blindTrialView(card));
      scrollTo(0, 0);
      // In a narrow window, the head of the screen and the panel would leave no room for the trial.
      if (this.#trial.getBoundingClientRect().top > innerHeight / 3) this.#trial.scrollIntoView();
    }
    this.#panel.draw(this.#outbox.size);
    this.#drawGoals({ progress: this.#progress, calibration: this.#calibration });
    if (pages.page) this.#drawPage(pages.page);
    this.#revealIfSettled().catch((error) => this.#showProblem(error));
  }

  /** @param {TrialPage} page */
  #drawPage({ run, items, more, by }) {
    const { card, pages } = this.#session;
    const { grader } = this.#subject;
    const isPairwise = grader !== undefined && run.pairwise.includes(grader);
    const withWaitingLabels = items.map((item) => {
      const waiting = this.#outbox.waitingFor({ trial_id: item.id, grader });
      return waiting ? { ...item, label: waiting.label } : item;
    });
    this.node.classList.toggle("of-pairs", isPairwise);
    const hasEarlier = pages.after > 0;
    this.#list.draw({ items: withWaitingLabels, currentId: card?.id, isPairwise, hasEarlier, hasLater: more });
    this.#drawHeading({ run, by });
    this.#drawChoices(run.judges);
  }

  #drawGoals = skipUnchanged((/** @type {GoalsState} */ { progress, calibration }) => {
    setChildren(this.#goals, labelProgressView(progress, calibration));
  });

  #drawHeading = skipUnchanged((/** @type {{ run: RunProgress, by: string }} */ { run, by }) => {
    const isUnfinished = Boolean(run.pending) || isRunning(run);
    const title = h("h1", `Labelling ${run.name ?? run.run_id}`);
    setChildren(this.#heading, title, h("span.muted", `as ${by}`), isUnfinished && runProgressView(run));
  });

  /** The choices of what to label, and in which order. */
  #drawChoices = skipUnchanged((/** @type {string[]} */ judges) => {
    /** @type {SelectOption[]} */
    const judgeOptions = judges.map((name) => [name, `Label the judge ${name}`]);
    const navigate = () => {
      location.hash = routeAddress({ ...this.#route, judge: judge.value, order: judge.value && order.value });
    };
    const judge = dropdown("What to label", [["", "Label the whole trial"], ...judgeOptions], navigate);
    const order = dropdown("Order", LABEL_ORDERS, navigate);
    judge.value = this.#route.judge ?? "";
    order.value = this.#route.order === "random" && judge.value ? "random" : "";
    order.disabled = !this.#route.judge;
    const results = h("a", { href: routeAddress({ run: this.#route.labelling }) }, "See the results");
    setChildren(this.#choices, judges.length > 0 && [judge, order], results);
  });
}
