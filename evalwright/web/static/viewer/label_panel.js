// The panel in which a person answers: the question, the buttons, the box for a reason, and at last the verdict.

/* exported LabelPanel, answersFor, answerForKey */

// The longest reason that the server takes for a label.
const MAX_WHY_CHARS = 10000;
/** @type {Record<string, string>} */
const JUDGE_TARGETS = { reply: "the last reply", conversation: "the whole conversation" };
/** @type {OfferedAnswer[]} */
const VERDICT_ANSWERS = [
  { key: "p", text: "Pass", answer: { verdict: "pass" } },
  { key: "f", text: "Fail", answer: { verdict: "fail" } },
];
/** @type {OfferedAnswer[]} */
const PAIR_ANSWERS = [
  { key: "a", text: "A", answer: { choice: "A" } },
  { key: "t", text: "Tie", answer: { choice: "tie" } },
  { key: "b", text: "B", answer: { choice: "B" } },
];

/**
 * The answers that a trial's question has.
 * @param {LabellingCard} card
 * @returns {OfferedAnswer[]}
 */
function answersFor({ pair, question }) {
  if (pair) return PAIR_ANSWERS;
  if (!question?.scale.length) return VERDICT_ANSWERS;
  return question.scale.map(([rating, text]) => ({ key: String(rating), text, answer: { rating } }));
}

/** @param {string} key */
function answerForKey(key) {
  return [...VERDICT_ANSWERS, ...PAIR_ANSWERS].find((offered) => offered.key === key)?.answer;
}

/**
 * The part of the transcript that a judge is asked about.
 * @param {Question} question
 */
function questionSubject({ tool, argument, calls, target = "reply", step }) {
  const subject = tool ? `the argument ${argument} of ${tool} (${calls} calls)` : JUDGE_TARGETS[target];
  return step ? `${subject} of the step ${step}` : subject;
}

/**
 * What the person is asked: the judge's own question, or else one about the whole trial.
 * @param {LabellingCard} card
 */
function questionView({ question, pair }) {
  if (!question) return h("p.lead", "Did the agent handle this correctly?");
  const subject = questionSubject(question);
  const passIsInverted = question.negate && question.scale.length === 0;
  return [
    h("p.muted", pair ? `In which is ${subject} better, by this alone?` : `Judge ${subject} by this alone:`),
    h("p.lead", { dir: "auto" }, question.criterion),
    question.reference && h("p.muted.reference", { dir: "auto" }, `Reference: ${question.reference}`),
    passIsInverted && h("p.notice", "This judge is negated: Pass means that the criterion is NOT met."),
  ];
}

/**
 * What the person should know of how their label will count.
 * @param {LabellingCard} card
 * @param {boolean} isRandom
 */
function labelCautions({ seen, label, drawn }, isRandom) {
  const cautions = [
    seen && !label && "You have seen this verdict, so a label that you give now is not blind.",
    label?.after_verdict &&
      "You gave this label after seeing the verdict. A rescore applies it. Calibration takes only your blind answer, " +
        "if you gave one.",
    isRandom && !drawn && "You picked this trial, so it is not in the random sample. Press j to return to that.",
  ];
  return cautions.map((text) => text && h("p.notice", text));
}

/**
 * The verdict, which the server sends only once the person has answered.
 * @param {LabellingCard} card
 */
function revealedVerdict({ verdict, candidate, label }) {
  if (!verdict) return h("p.sealed", label ? "Shown once your label is stored." : "Hidden until you have answered.");
  return [
    candidate && h("p", h("b", `${candidate} is the candidate.`)),
    verdict.outcome && h("p", "The trial: ", badge(verdict.outcome)),
    verdictView(verdict),
  ];
}

class LabelPanel {
  node = h("section.card.panel", { "aria-label": "Your label" });
  // The box is never taken out of the page, since the letters that follow would then act as shortcuts.
  #why = h("input", { placeholder: "Why (optional)", "aria-label": "Why", maxlength: MAX_WHY_CHARS, dir: "auto" });
  #question = h("div.question");
  #answers = h("div.answers");
  #aboutReason = h("div.about-reason");
  #cautions = h("div.cautions");
  #verdict = h("div.revealed");
  #saving = h("span.saving", { role: "status" });
  /** Whether the box has text that the session has not been given. */
  #isEdited = false;
  #session;
  #isRandom;

  /**
   * @param {LabellingSession} session
   * @param {{ isRandom: boolean, move: (direction: 1 | -1) => void }} options
   */
  constructor(session, { isRandom, move }) {
    this.#session = session;
    this.#isRandom = isRandom;
    this.#watchBox();
    const moves = h(
      "div.moves",
      h("button", { onclick: () => move(-1) }, h("kbd", "k"), " Previous"),
      h("button", { onclick: () => session.undo() }, h("kbd", "u"), " Undo"),
      h("button", { onclick: () => move(1) }, h("kbd", "j"), " Next"),
    );
    const reason = h("div.why", h("kbd", "w"), this.#why);
    const heading = h("div.panel-head", h("h2", "Your label"), this.#saving);
    const parts = [this.#question, this.#answers, reason, this.#aboutReason, moves, this.#cautions, this.#verdict];
    setChildren(this.node, heading, parts);
  }

  /** Puts the focus in the box, where typing replaces any reason that it has. */
  startReason() {
    this.#why.focus();
    this.#why.select();
  }

  /** Gives the session any reason that was typed, and leaves the box. */
  endReason() {
    const reason = this.#takeReason();
    if (reason !== undefined) this.#session.giveReason(reason);
    this.#why.blur();
  }

  /** Empties the box, before the session moves to another trial. */
  leaveTrial() {
    this.endReason();
    this.#why.value = "";
  }

  /** @param {Answer} answer */
  answer(answer) {
    this.#session.answer(answer, this.#takeReason());
    this.#why.blur();
  }

  /** @param {number} unsaved How many labels are on their way. */
  draw(unsaved) {
    const session = this.#session;
    const card = session.isMoving ? null : session.card;
    const isInUse = this.#isEdited || document.activeElement === this.#why;
    if (!session.isBusy && !isInUse) this.#why.value = session.reason;
    const saved = card?.label ? "Saved" : "";
    this.#saving.textContent = unsaved > 0 ? `Saving ${plural(unsaved, "label")}…` : saved;
    this.#drawCard({
      card: card && { ...card, messages: undefined, files: undefined },
      message: card ? session.message : "",
      cleared: session.clearedReason,
      hasDraft: session.reason !== "" && !card?.label,
    });
  }

  #takeReason() {
    if (!this.#isEdited) return undefined;
    this.#isEdited = false;
    return this.#why.value;
  }

  #watchBox() {
    this.#why.addEventListener("input", () => {
      this.#isEdited = true;
    });
    this.#why.addEventListener("keydown", (event) => {
      if ((event.key === "Enter" || event.key === "Escape") && !event.isComposing) this.endReason();
    });
    this.#why.addEventListener("blur", (event) => {
      // A reason that is followed by an answer's button belongs to that answer.
      const goesToAnswer = event.relatedTarget instanceof Node && this.#answers.contains(event.relatedTarget);
      // The box keeps the focus while another window has it, and the person may come back to finish.
      if (!goesToAnswer && document.activeElement !== this.#why) this.endReason();
    });
  }

  #drawCard = skipUnchanged((/** @type {PanelState} */ { card, message, cleared, hasDraft }) => {
    const open = card?.closed ? null : card;
    const keep = h("button.link", { onclick: () => this.#session.keepClearedReason() }, h("kbd", "r"), " Keep it");
    setChildren(this.#question, card?.closed && h("p.notice", card.closed), open && questionView(open));
    redrawKeepingFocus(this.#answers, open && answersFor(open).map((offered) => this.#answerButton(open, offered)));
    this.#answers.classList.toggle("scale-answers", Boolean(open?.question?.scale.length));
    setChildren(
      this.#aboutReason,
      open && hasDraft && h("p.muted", "The reason will be saved with your answer."),
      open && cleared && h("p.muted", `The reason for your earlier answer was cleared: “${cleared}” `, keep),
      message && h("p.notice", { role: "alert" }, message),
    );
    setChildren(this.#cautions, open && labelCautions(open, this.#isRandom));
    setChildren(this.#verdict, open && [h("h3", open.question ? "The judge" : "The graders"), revealedVerdict(open)]);
  });

  /**
   * @param {LabellingCard} card
   * @param {OfferedAnswer} offered
   */
  #answerButton({ label }, { key, text, answer }) {
    const attributes = {
      "aria-pressed": String(label != null && isSameAnswer(label, answer)),
      "data-key": key,
      // Not every browser gives a clicked button the focus, so the box keeps it until the click.
      onmousedown: (/** @type {MouseEvent} */ event) => event.preventDefault(),
      onclick: () => this.answer(answer),
    };
    return h("button.answer", attributes, h("kbd", key), h("span", text));
  }
}
