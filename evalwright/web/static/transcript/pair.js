// Two trials side by side. What they start with alike is shown once, and they are lined up where they part.

/* exported pairView */

/** @type {Record<Parting["kind"], string>} */
const PARTING_TITLES = {
  tool: "They part here: the tool calls differ",
  arguments: "They part here: a tool's arguments differ",
  result: "They part here: a tool's result differs",
  text: "They part here: the text differs",
  end_state: "They part here: the state changes differ",
  none: "They said and did the same",
};
// A longer common start is folded away, but for this many of its last messages.
const SHARED_MESSAGES_SHOWN = 2;

/** @param {Message | Gap} message */
function messageContent(message) {
  if ("gap" in message) return null;
  return JSON.stringify([message.role, message.text, message.reasoning, message.parts, message.calls]);
}

/**
 * How many messages two transcripts start with alike.
 * @param {(Message | Gap)[][]} transcripts
 */
function sharedLength([left, right]) {
  const differsAt = left.findIndex((message, index) => {
    const content = messageContent(message);
    return content == null || index >= right.length || content !== messageContent(right[index]);
  });
  return differsAt < 0 ? left.length : differsAt;
}

/**
 * The index of the message at a step, or of the gap that holds it. With no step, it is past the last message.
 * @param {(Message | Gap)[]} messages
 * @param {Maybe<number>} step
 */
function indexOfStep(messages, step) {
  if (step == null) return messages.length;
  const index = messages.findIndex((message) => !("gap" in message) && message.step === step);
  return index >= 0 ? index : messages.findIndex((message) => "gap" in message);
}

/**
 * Two transcripts, with a note on each system prompt that the other lacks. Folded, they may look the same.
 * @param {(Message | Gap)[][]} transcripts
 */
function withPromptsCompared(transcripts) {
  return transcripts.map((messages, side) =>
    messages.map((message) => {
      if ("gap" in message || !isSystemPrompt(message)) return message;
      const isShared = transcripts[1 - side].some((other) => messageContent(other) === messageContent(message));
      return isShared ? message : { ...message, notes: [...message.notes, "differs between the two"] };
    }),
  );
}

/** @param {(Message | Gap)[]} messages */
function sharedView(messages) {
  if (messages.length === 0) return null;
  // The time and cost of a message are one side's only. Each side lists its own model calls.
  const nodes = clippedList(messages, (message) => messageView({ ...message, model_call: undefined }));
  const earlier = nodes.slice(0, -SHARED_MESSAGES_SHOWN);
  return h(
    "div.shared",
    h("p.side-label", "The same in both"),
    earlier.length > 0 && h("details", h("summary", plural(earlier.length, "earlier message")), earlier),
    nodes.slice(-SHARED_MESSAGES_SHOWN),
  );
}

/**
 * One part of each side, next to each other. A narrow window stacks them, each under its side's title.
 * @param {PairSide[]} sides
 * @param {(side: PairSide, index: number) => Child} view
 */
function sidesRow(sides, view) {
  const parts = sides.map((side, index) => h("div", view(side, index)));
  if (parts.every((part) => !part.textContent)) return null;
  const cells = parts.map((part, index) => {
    const { title } = sides[index];
    return h(`div.side.side-${index}`, { role: "group", "aria-label": title }, h("p.side-label", title), part);
  });
  return h("div.sides", cells);
}

/** @param {PairSide[]} sides */
function sideTitles(sides) {
  const cells = sides.map(({ title, about, verdict }, index) => {
    const heading = h("div", h("b", title), " ", verdict?.outcome && badge(verdict.outcome));
    return h(`div.side.side-${index}`, heading, about && h("div.about-side", about));
  });
  return h("div.sides.titles", cells);
}

/**
 * @param {PairSide[]} sides
 * @param {Maybe<Parting>} parting
 * @param {boolean} areAlike
 */
function partingView(sides, parting, areAlike) {
  if (!parting) return h("div.parting", h("b", areAlike ? "The messages are the same" : "They part here"));
  // Texts that differ from their start need no quotation: they are right below.
  const differsLate = parting.shown.some((quotation) => quotation.startsWith('"…'));
  const isQuoted = parting.kind === "text" ? differsLate : parting.kind !== "none";
  const quotes = isQuoted && sidesRow(sides, (_, index) => h("code", quotingText(parting.shown[index])));
  const faultsDiffer = parting.kind === "none" && sides[0].card.fault !== sides[1].card.fault;
  return h("div.parting", h("b", faultsDiffer ? "They end differently" : PARTING_TITLES[parting.kind]), quotes);
}

/** @param {PairSide[]} sides */
function pairedTestView(sides) {
  const [left, right] = sides.map(({ card }) => JSON.stringify([card.given, card.attachments]));
  return left === right ? testView(sides[0].card) : sidesRow(sides, ({ card }) => testView(card));
}

/**
 * Two trials side by side. It shows a verdict only for a side that gives one, and so is fit for labelling.
 * @param {PairSide[]} sides The left, then the right.
 * @param {Maybe<Parting>} [parting] With the sides in that order. Default: the first message that differs.
 */
function pairView(sides, parting) {
  const transcripts = withPromptsCompared(sides.map(({ card }) => card.messages ?? []));
  const alike = sharedLength(transcripts);
  const partsAt = transcripts.map((messages, index) => (parting ? indexOfStep(messages, parting.steps[index]) : alike));
  const shared = Math.max(0, Math.min(alike, ...partsAt));
  const splits = partsAt.map((index) => Math.max(shared, index));
  const areAlike =
    transcripts.every((messages) => messages.length === alike) && sides[0].card.output === sides[1].card.output;
  return h(
    "div.pair-view",
    sideTitles(sides),
    sides.some(({ card }) => card.clipped) && clipNotice(),
    sidesRow(sides, ({ verdict }) => verdict && [h("h3.part", "Graders"), verdictView(verdict)]),
    pairedTestView(sides),
    transcriptHeading(),
    sharedView(transcripts[0].slice(0, shared)),
    sidesRow(sides, (_, index) => clippedList(transcripts[index].slice(shared, splits[index]), messageView)),
    partingView(sides, parting, areAlike),
    sidesRow(sides, ({ card }, index) => [
      clippedList(transcripts[index].slice(splits[index]), messageView),
      endingView(card),
    ]),
    sidesRow(sides, ({ card, verdict }) => aftermathView(card, verdict)),
  );
}
