// The server as the source of a run's results.

/* exported ServerSource */

/** @implements {ResultsSource} */
class ServerSource {
  /** Says how much of a large run a search has covered, while that is not all. */
  notice = h("p.notice", { role: "status", hidden: true });
  /** How many readings of the figures are under way. */
  readings = 0;
  /** How long the last reading of the figures took. */
  readingMs = 0;
  #subject;
  #signal;
  #onSearchable;
  #isPreparing = false;
  #hasPrepared = false;
  /** Whether a search has covered only a part, and has not been asked for again. */
  #isPartial = false;

  /**
   * @param {OfResults} subject
   * @param {AbortSignal} signal Says that the page has been left.
   * @param {() => unknown} onSearchable Called when the search that is shown could now cover more.
   */
  constructor(subject, signal, onSearchable) {
    this.#subject = subject;
    this.#signal = signal;
    this.#onSearchable = onSearchable;
  }

  overview() {
    return this.#timed(callUntilAnswered("overview", this.#subject, this.#signal));
  }

  details() {
    return this.#timed(callUntilAnswered("details", this.#subject, this.#signal));
  }

  /**
   * @param {TrialFilter} filter
   * @param {number} offset
   * @param {number} limit
   */
  async trials({ variant, ...others }, offset, limit) {
    const given = Object.entries(others).filter(([, value]) => value);
    const filter = { ...Object.fromEntries(given), variant: variant ? Number(variant) : undefined };
    const reply = await callUntilAnswered("table", { ...this.#subject, filter, offset, limit }, this.#signal);
    const isPartial = reply.searched !== undefined;
    this.#isPartial ||= isPartial;
    this.notice.hidden = !isPartial;
    this.notice.textContent = `The search has covered ${percent(reply.searched)} of the trials so far.`;
    if (isPartial || !this.#hasPrepared) this.#prepareSearch();
    return reply;
  }

  /** @param {string} id */
  trial(id) {
    return callUntilAnswered("card", { trial_id: id }, this.#signal);
  }

  /** @param {string} id */
  async counterpart(id) {
    return (await callUntilAnswered("counterpart", { ...this.#subject, trial_id: id }, this.#signal)).counterpart;
  }

  /**
   * The tries go on after the screen is left, since the person may have gone straight to labelling.
   * @param {string[]} ids
   */
  noteShown(ids) {
    // It is refused only for a trial that has since been deleted or held out.
    callUntilAnswered("shown", { trial_ids: ids }).catch(() => {});
  }

  /** Has the server prepare the run for searching, a part at a time, for as long as the page is open. */
  async #prepareSearch() {
    if (this.#isPreparing) return;
    this.#isPreparing = true;
    this.#hasPrepared = true;
    try {
      for (let prepared = 0; prepared < 1 && !this.#signal.aborted;) {
        ({ prepared } = await callUntilAnswered("prepare", this.#subject, this.#signal));
        if (this.#isPartial) this.#onSearchable();
        this.#isPartial = false;
      }
    } catch (error) {
      setChildren(this.notice, error instanceof Error && error.message);
      this.notice.hidden = false;
    }
    this.#isPreparing = false;
  }

  /**
   * @template Reply
   * @param {Promise<Reply>} reply
   */
  async #timed(reply) {
    const started = performance.now();
    this.readings += 1;
    try {
      return await reply;
    } finally {
      this.readings -= 1;
      this.readingMs = performance.now() - started;
    }
  }
}
