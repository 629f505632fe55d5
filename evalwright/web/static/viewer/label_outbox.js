// Labels on their way to the store.

/* exported LabelOutbox */

const OUTBOX_KEY = "evalwright-outbox";
const HOLD_CHECK_MS = 50;

/**
 * Sends labels in the order given, and tries each until it is stored. It outlasts a reload of its tab.
 * Its node says which labels are not stored, for as long as that is so.
 */
class LabelOutbox extends EventTarget {
  node = h("div");
  /** @type {OutboxEntry[]} */
  #entries = JSON.parse(sessionStorage.getItem(OUTBOX_KEY) ?? "[]");
  #sender = crypto.randomUUID();
  #sequence = 0;
  #isSending = false;
  #holdUntil = 0;

  constructor() {
    super();
    this.#changed();
  }

  get size() {
    return this.#entries.length;
  }

  /**
   * Queues a label in place of any earlier one that is waiting for the same trial and judge.
   * @param {{ trial_id: string, grader?: string }} subject
   * @param {string} test
   * @param {Label | null} label Null withdraws the label.
   * @param {number} holdMs How long to wait for a further digit of a rating.
   */
  add(subject, test, label, holdMs = 0) {
    this.#sequence += 1;
    const replaced = this.waitingFor(subject);
    const entry = { subject, test, label, sender: this.#sender, sequence: this.#sequence, problem: replaced?.problem };
    this.#entries = [...this.#entries.filter((other) => other !== replaced), entry];
    this.#holdUntil = Date.now() + holdMs;
    this.#changed();
  }

  /** @param {{ trial_id: string, grader?: string }} subject */
  waitingFor({ trial_id: trialId, grader }) {
    return this.#entries.find(({ subject }) => subject.trial_id === trialId && subject.grader === grader);
  }

  /** Waits until every label has been stored or refused. */
  async settled() {
    this.#holdUntil = 0;
    while (this.#next()) {
      await new Promise((resolve) => this.addEventListener("change", resolve, { once: true }));
    }
  }

  #next() {
    return this.#entries.find((entry) => !entry.isRefused);
  }

  #changed() {
    sessionStorage.setItem(OUTBOX_KEY, JSON.stringify(this.#entries));
    this.#drawProblems(this.#entries.filter((entry) => entry.problem));
    this.dispatchEvent(new Event("change"));
    this.#sendAll();
  }

  async #sendAll() {
    if (this.#isSending) return;
    this.#isSending = true;
    let failures = 0;
    for (let entry = this.#next(); entry; entry = this.#next()) {
      if (Date.now() < this.#holdUntil) {
        await pause(HOLD_CHECK_MS);
      } else if (await this.#send(entry)) {
        failures = 0;
      } else {
        await pause(retryDelay(failures));
        failures += 1;
      }
    }
    this.#isSending = false;
  }

  /**
   * Tries once, and says whether the server answered.
   * @param {OutboxEntry} entry
   */
  async #send(entry) {
    const { subject, label, sender, sequence } = entry;
    const answer = label ? { ...answerOf(label), why: label.why } : { verdict: /** @type {const} */ ("withdrawn") };
    await sightingsSent();
    try {
      await callApi("label", { ...subject, ...answer, sender, sequence, reveal: false });
    } catch (error) {
      if (!(error instanceof ApiError)) throw error;
      entry.problem = error.message;
      entry.isRefused = error.isRefusal;
      this.#changed();
      return error.isRefusal;
    }
    this.#remove(sender, sequence);
    return true;
  }

  /**
   * @param {string} sender
   * @param {number} sequence
   */
  #remove(sender, sequence) {
    this.#entries = this.#entries.filter((entry) => entry.sender !== sender || entry.sequence !== sequence);
    this.#changed();
    this.dispatchEvent(new Event("done"));
  }

  #drawProblems = skipUnchanged((/** @type {OutboxEntry[]} */ entries) => {
    setChildren(
      this.node,
      entries.map((entry) => this.#problemView(entry)),
    );
  });

  /** @param {OutboxEntry} entry */
  #problemView(entry) {
    const tryAgain = () => {
      entry.isRefused = false;
      this.#changed();
    };
    const choices = [
      h("button", { onclick: tryAgain }, "Try again"),
      h("button", { onclick: () => this.#remove(entry.sender, entry.sequence) }, "Discard it"),
    ];
    return h(
      "p.notice.bad",
      { role: "alert" },
      h("b", `Your label of ${entry.test} is not stored yet. `),
      entry.problem,
      " ",
      entry.isRefused ? choices : "The page keeps trying.",
    );
  }
}
