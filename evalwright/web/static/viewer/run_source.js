// The server as the source of a run's results.

/* exported ServerSource */

/** @implements {ResultsSource} */
class ServerSource {
  /** How many readings of the figures are under way. */
  readings = 0;
  /** How long the last reading of the figures took. */
  readingMs = 0;
  #subject;
  #signal;
  /** The words that were last searched for. Its requests end when other words are, so that those do not wait. */
  #search = { words: "", requests: new AbortController() };

  /**
   * @param {OfResults} subject
   * @param {AbortSignal} signal Says that the page has been left.
   */
  constructor(subject, signal) {
    this.#subject = subject;
    this.#signal = signal;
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
  trials({ variant, ...others }, offset, limit) {
    const given = Object.entries(others).filter(([, value]) => value);
    const filter = { ...Object.fromEntries(given), variant: variant ? Number(variant) : undefined };
    const signal = others.search ? this.#signalOfSearch(others.search) : this.#signal;
    return callUntilAnswered("table", { ...this.#subject, filter, offset, limit }, signal);
  }

  /** @param {string} id */
  trial(id) {
    return callUntilAnswered("card", { trial_id: id }, this.#signal);
  }

  /** @param {string} id */
  async counterpart(id) {
    return (await callUntilAnswered("counterpart", { ...this.#subject, trial_id: id }, this.#signal)).counterpart;
  }

  /** @param {Sighting[]} sightings */
  noteShown(sightings) {
    sendSightings(sightings);
  }

  /** @param {string} words */
  #signalOfSearch(words) {
    if (words !== this.#search.words) {
      this.#search.requests.abort();
      this.#search = { words, requests: new AbortController() };
    }
    return AbortSignal.any([this.#signal, this.#search.requests.signal]);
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
