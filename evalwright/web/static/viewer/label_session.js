// What a person's keys and clicks do while labelling. It draws nothing.
//
// Each action is a step, and steps run strictly in the order typed. A move waits for its trial, so whatever was typed
// after it reaches that trial and no other. An answer does not wait for the server: it goes to the outbox.

/* exported LabellingSession, answerOf, isSameAnswer */

// How long "1" waits to become "10" before it is sent. A later digit still changes it.
const NEXT_DIGIT_MS = 1500;
const DRAFTS_KEY = "evalwright-reasons";

/**
 * A label's answer alone. A rating or a choice implies its verdict.
 * @param {Answer} label
 * @returns {Answer}
 */
function answerOf({ verdict, rating, choice }) {
  if (choice) return { choice };
  return rating == null ? { verdict } : { rating };
}

/**
 * @param {Answer} first
 * @param {Answer} second
 */
function isSameAnswer(first, second) {
  return JSON.stringify(answerOf(first)) === JSON.stringify(answerOf(second));
}

/** Reasons that were typed for trials without a label. They outlast a reload of the tab. */
const reasonDrafts = {
  /** @returns {Record<string, string | undefined>} */
  all: () => JSON.parse(sessionStorage.getItem(DRAFTS_KEY) ?? "{}"),
  /**
   * @param {string} key
   * @param {string | undefined} text
   */
  set(key, text) {
    sessionStorage.setItem(DRAFTS_KEY, JSON.stringify({ ...this.all(), [key]: text }));
  },
};

class LabellingSession {
  /** How many sessions have steps waiting. One that has left the screen still finishes its own. */
  static busy = 0;

  /** @type {LabellingCard | null} The trial that answers go to. Its label is the person's latest, stored or not. */
  card = null;
  /** Why there is no trial, or why the last key did nothing. */
  message = "";
  /** The reason that a change of answer has just cleared. */
  clearedReason = "";
  pages;

  #subject;
  #outbox;
  #listener;
  /** @type {RandomOrder | null} */
  #random;
  /** @type {(() => void | Promise<void>)[]} */
  #steps = [];
  #movesWaiting = 0;
  /** The number of the trial, or a fraction for the place just past an end of the list. */
  #place = 0;
  /** @type {{ digits: string, labelBefore: Label | null, reason: string | undefined } | null} */
  #typedRating = null;

  /**
   * @param {OfRun} subject
   * @param {{ isRandom: boolean, outbox: LabelOutbox, listener: SessionListener }} options
   */
  constructor(subject, { isRandom, outbox, listener }) {
    this.#subject = subject;
    this.#outbox = outbox;
    this.#listener = listener;
    this.#random = isRandom ? new RandomOrder(subject, outbox) : null;
    this.pages = new TrialPages(subject);
  }

  get isBusy() {
    return this.#steps.length > 0;
  }

  /** Whether the next key is for a trial that has not arrived. */
  get isMoving() {
    return this.#movesWaiting > 0;
  }

  get reason() {
    return this.card ? (this.card.label?.why ?? reasonDrafts.all()[this.#draftKey(this.card)] ?? "") : "";
  }

  /** @param {LabellingCard} card */
  subjectOf(card) {
    return { trial_id: card.id, grader: this.#subject.grader };
  }

  // -- Moving

  /**
   * Goes to the trial that the address names, or else to where the person stopped.
   * @param {string | undefined} trialId
   */
  open(trialId) {
    this.#enqueueMove(async () => {
      const first = trialId ?? (await this.#whereToGoOn());
      if (first) {
        await this.#show(first, "replace");
      } else {
        await this.pages.around(0);
        this.#showNone(
          this.#random ? this.#endMessage() : "There is no trial to show. Held-out tests are never shown.",
        );
      }
    });
  }

  /** @param {string} trialId */
  pick(trialId) {
    this.#enqueueMove(() => this.#show(trialId, "push"));
  }

  /** @param {1 | -1} direction */
  move(direction) {
    const isTypedAhead = this.isBusy;
    this.#enqueueMove(() =>
      this.#random ? this.#moveAtRandom(this.#random, direction, isTypedAhead) : this.#moveInList(direction),
    );
  }

  async #whereToGoOn() {
    if (this.#random) return this.#random.following(undefined);
    await this.#outbox.settled();
    return (await callUntilAnswered("progress", this.#subject)).go_on_at;
  }

  /** @param {1 | -1} direction */
  async #moveInList(direction) {
    const next = await (direction > 0 ? this.pages.following(this.#place) : this.pages.preceding(this.#place));
    if (next) {
      await this.#show(next.id, "push");
      return;
    }
    // Staying on the trial would give it the keys that were meant for the next one.
    if (Number.isInteger(this.#place)) this.#place += direction / 2;
    this.#showNone(direction > 0 ? this.#endMessage() : "This is the start of the run. Press j for its first trial.");
  }

  /**
   * @param {RandomOrder} order
   * @param {1 | -1} direction
   * @param {boolean} isTypedAhead
   */
  async #moveAtRandom(order, direction, isTypedAhead) {
    const { card } = this;
    if (direction > 0 && card?.drawn && !card.label && !card.closed) {
      this.message = "Label this one first: a random sample stays random only if none is skipped.";
      if (isTypedAhead) this.#showNone(`${card.test} has no label, and none can be skipped. Press k to go back to it.`);
      return;
    }
    const next = direction > 0 ? await order.following(card?.id) : order.preceding(card?.id);
    if (next && next !== card?.id) await this.#show(next, "push");
    else if (direction > 0) this.#showNone(next ? "Its label was not stored. Press k to go back." : this.#endMessage());
  }

  #endMessage() {
    if (this.#random) return "Every output that this judge graded has a label.";
    return "This is the end of the run. Press k for its last trial.";
  }

  /**
   * @param {string} trialId
   * @param {"push" | "replace"} inHistory
   */
  async #show(trialId, inHistory) {
    const subject = { trial_id: trialId, grader: this.#subject.grader };
    // Read before the call, since the reply may be from before that label was stored.
    const waiting = this.#outbox.waitingFor(subject);
    this.#place = trialNumber(trialId) || 0;
    const [card] = await Promise.all([
      callUntilAnswered("trial", { ...subject, reveal: false }),
      this.pages.around(this.#place),
    ]);
    this.card = waiting ? { ...card, label: waiting.label } : card;
    this.clearedReason = "";
    if (card.drawn) this.#random?.remember(trialId);
    this.#listener.arrived(trialId, inHistory);
  }

  /** @param {string} why */
  #showNone(why) {
    this.card = null;
    this.message = why;
  }

  // -- Answering. A reason is undefined unless it has just been typed.

  /**
   * @param {Answer} answer
   * @param {string | undefined} reason
   */
  answer(answer, reason) {
    this.#enqueueOnTrial((card) => {
      if (answersFor(card).some((offered) => isSameAnswer(offered.answer, answer))) {
        this.#giveLabel(card, answer, reason);
      } else {
        this.message = "That key is not an answer to this question.";
      }
    });
  }

  /**
   * Takes one character of a rating.
   * @param {string} character
   */
  typeRating(character) {
    this.#enqueue(() => {
      const { card } = this;
      if (!card || card.closed) return;
      const ratings = (card.question?.scale ?? []).map(([rating]) => String(rating));
      const startingWith = (/** @type {string} */ digits) => ratings.filter((rating) => rating.startsWith(digits));
      const earlier = this.#typedRating;
      const typed =
        earlier && startingWith(earlier.digits + character).length > 0
          ? { ...earlier, digits: earlier.digits + character }
          : { digits: character, labelBefore: card.label, reason: reasonDrafts.all()[this.#draftKey(card)] };
      const possible = startingWith(typed.digits);
      this.#typedRating = typed;
      this.message = possible.length > 0 ? "" : "That key is not an answer to this question.";
      if (!possible.includes(typed.digits)) return;
      card.label = typed.labelBefore;
      this.#giveLabel(card, { rating: Number(typed.digits) }, typed.reason, possible.length > 1 ? NEXT_DIGIT_MS : 0);
    });
  }

  /** @param {string} reason */
  giveReason(reason) {
    this.#enqueueOnTrial((card) => {
      if (card.label) this.#giveLabel(card, answerOf(card.label), reason);
      else reasonDrafts.set(this.#draftKey(card), reason);
    });
  }

  keepClearedReason() {
    this.#enqueueOnTrial((card) => {
      if (card.label && this.clearedReason) this.#giveLabel(card, answerOf(card.label), this.clearedReason);
    });
  }

  undo() {
    this.#enqueueOnTrial((card) => {
      if (!card.label) return;
      card.label = null;
      card.verdict = undefined;
      this.clearedReason = "";
      this.#outbox.add(this.subjectOf(card), card.test, null);
    });
  }

  /**
   * @param {LabellingCard} card
   * @param {Answer} answer
   * @param {string | undefined} reason
   */
  #giveLabel(card, answer, reason, holdMs = 0) {
    const earlier = card.label;
    const isChange = earlier != null && !isSameAnswer(earlier, answer);
    const kept = isChange ? "" : this.reason;
    this.clearedReason = reason === undefined && isChange ? earlier.why : "";
    card.label = { ...answer, why: reason ?? kept };
    reasonDrafts.set(this.#draftKey(card), undefined);
    this.#outbox.add(this.subjectOf(card), card.test, card.label, holdMs);
  }

  /** @param {LabellingCard} card */
  #draftKey(card) {
    return JSON.stringify(this.subjectOf(card));
  }

  // -- Steps

  /** @param {(card: LabellingCard) => void} action */
  #enqueueOnTrial(action) {
    this.#enqueue(() => {
      this.#typedRating = null;
      if (!this.card || this.card.closed) return;
      this.message = "";
      action(this.card);
    });
  }

  /** @param {() => Promise<void>} move */
  #enqueueMove(move) {
    this.#movesWaiting += 1;
    this.#enqueue(async () => {
      this.#typedRating = null;
      this.message = "";
      await move().catch((error) => this.#showNone(error.message));
      this.#movesWaiting -= 1;
    });
    this.#listener.changed();
  }

  /** @param {() => void | Promise<void>} step */
  async #enqueue(step) {
    this.#steps.push(step);
    if (this.#steps.length > 1) return;
    LabellingSession.busy += 1;
    while (this.#steps.length > 0) {
      await this.#steps[0]();
      this.#steps.shift();
      this.#listener.changed();
    }
    LabellingSession.busy -= 1;
  }
}
