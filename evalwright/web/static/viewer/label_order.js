// Which trial comes next when labelling: the run's own order, a page at a time, or the random order of calibration.

/* exported TrialPages, RandomOrder, trialNumber */

// As web/labelling.py has it.
const LABEL_PAGE = 100;

/** @param {string} trialId It ends in the trial's number, after the second underscore. */
function trialNumber(trialId) {
  return Number(trialId.split("_")[2]);
}

/** The page of a run's trials that is in the list. */
class TrialPages {
  /** @type {TrialPage | undefined} */
  page;
  /** The number of the trial that the page comes after. */
  after = 0;
  #subject;

  /** @param {OfRun} subject */
  constructor(subject) {
    this.#subject = subject;
  }

  /** @param {number} after */
  async turnTo(after) {
    const page = await this.#read(after);
    this.after = after;
    this.page = page;
    return page;
  }

  /** Reads the page again, unless another has taken its place by then. */
  async reload() {
    const { after } = this;
    const page = await this.#read(after);
    if (after === this.after) this.page = page;
  }

  /**
   * The page that has the place of this trial.
   * @param {number} number
   */
  async around(number) {
    const { page } = this;
    const isOnPage = page && number > this.after && (!page.more || number <= last(page.items).number);
    return isOnPage ? page : this.turnTo(Math.floor(Math.max(0, number - 1) / LABEL_PAGE) * LABEL_PAGE);
  }

  /** @param {number} number */
  async following(number) {
    const page = await this.around(number);
    const next = page.items.find((item) => item.number > number);
    return next ?? (page.more ? (await this.turnTo(number)).items.at(0) : undefined);
  }

  /** @param {number} number */
  async preceding(number) {
    let page = await this.around(number);
    // A page may have none of them, where many tests are held out.
    while (!page.items.some((item) => item.number < number) && this.after > 0) {
      page = await this.turnTo(Math.max(0, this.after - LABEL_PAGE));
    }
    return page.items.filter((item) => item.number < number).at(-1);
  }

  /** @param {number} after */
  #read(after) {
    return callUntilAnswered("trials", { ...this.#subject, after });
  }
}

/** The trials that the random order has offered on this page, so that a person can go back through them. */
class RandomOrder {
  /** @type {string[]} */
  #offered = [];
  #subject;
  #outbox;

  /**
   * @param {OfRun} subject
   * @param {LabelOutbox} outbox
   */
  constructor(subject, outbox) {
    this.#subject = subject;
    this.#outbox = outbox;
  }

  /** @param {string} trialId */
  remember(trialId) {
    if (!this.#offered.includes(trialId)) this.#offered.push(trialId);
  }

  /** @param {string | undefined} trialId */
  async following(trialId) {
    const index = trialId ? this.#offered.indexOf(trialId) : -1;
    if (index >= 0 && index + 1 < this.#offered.length) return this.#offered[index + 1];
    // The server draws the first trial that has no stored label.
    await this.#outbox.settled();
    const { trial_id: drawn } = await callUntilAnswered("draw", this.#subject);
    return drawn ?? undefined;
  }

  /** @param {string | undefined} trialId */
  preceding(trialId) {
    const index = trialId ? this.#offered.indexOf(trialId) : -1;
    return index < 0 ? this.#offered.at(-1) : this.#offered[Math.max(0, index - 1)];
  }
}
