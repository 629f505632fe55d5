// Views of one trial, for both pages: its test, transcript, state changes and verdict.

/* exported trialFacts, trialView, changeView, verdictView */

/**
 * Draws a list whose middle may have been left out.
 * @template {object} Item
 * @param {(Item | Gap)[]} items
 * @param {(item: Item) => Child} view
 */
function clippedList(items, view) {
  return items.map((item) => ("gap" in item ? h("p.gap", `${integer(item.gap)} more left out`) : view(item)));
}

/**
 * @param {string} label
 * @param {string} text
 */
function fieldView(label, text, style = "") {
  return h(`div.field.${style}`, h("span", label), h("pre", text));
}

/**
 * One line with the trial's id, its variant and what it used.
 * @param {TrialCard} card
 */
function trialFacts(card) {
  return joinWithDots(
    card.id,
    card.variant,
    card.model !== card.variant && card.model,
    card.latency_ms != null && duration(card.latency_ms),
    card.cost_usd && dollars(card.cost_usd),
    card.tokens && plural(card.tokens, "token"),
    card.holdout && "held out",
  );
}

/** @param {ToolCall} call */
function toolCallView(call) {
  const refused = call.source === "refused" || call.source === "denied";
  const source = call.source && call.source !== "live" && tag(call.source, refused ? "bad" : "");
  return h(
    "div.call",
    h("div.head", h("code", call.tool), call.error && tag("error", "bad"), source),
    fieldView("arguments", call.arguments),
    call.output == null ? fieldView("result", "none recorded", "muted") : fieldView("result", call.output),
  );
}

/** @param {Message} message */
function messageView(message) {
  const notes = message.notes.map((note) => tag(note));
  const isEmpty = !message.text && !message.parts && message.calls.length === 0;
  const body = h(
    "div.body",
    message.reasoning && h("details.reasoning", h("summary", "Reasoning (not graded)"), h("pre", message.reasoning)),
    isEmpty && h("p.muted", "(empty)"),
    message.text && h("pre.said", message.text),
    message.parts && fieldView("other parts", message.parts),
    clippedList(message.calls, toolCallView),
  );
  const node = h("div.message", h("div.role", message.role, notes), body);
  node.classList.toggle("user", message.role === "user");
  node.classList.toggle("nested", message.notes.includes("subagent"));
  return node;
}

/** @param {string} line Of a unified diff. */
function diffLineStyle(line) {
  if (/^(\+\+\+ |--- |@@)/.test(line)) return "muted";
  if (line.startsWith("+")) return "added";
  if (line.startsWith("-")) return "removed";
  return "";
}

/** @param {string} diff */
function diffView(diff) {
  const lines = diff.trimEnd().split("\n");
  // An empty line needs a space to keep its height.
  const nodes = lines.map((line) => h(`span.${diffLineStyle(line)}`, line || " "));
  return h("pre.diff", nodes);
}

/** @param {Change} change */
function changeView({ title, diff }) {
  return h("div.call", h("div.head", h("code", title)), diff && diffView(diff));
}

/**
 * An image, a player, or a link that saves the file.
 * @param {string} path
 * @param {string | undefined} url
 */
function fileView(path, url) {
  if (!url) return h("p.muted", "The page does not hold this file.");
  if (url.startsWith("data:image/")) return h("img", { src: url, alt: path });
  if (url.startsWith("data:audio/")) return h("audio", { src: url, controls: true, "aria-label": path });
  return h("a", { href: url, download: path.split("/").at(-1) }, "Save the PDF");
}

/** @param {TrialCard} card */
function testView({ given, attachments, files = {} }) {
  if (given.length === 0 && attachments.length === 0) return null;
  const fields = given.map(([name, text]) => fieldView(name, text));
  const attached = attachments.map(({ path, hash }) =>
    h("div.field.attachment", h("span", "attachment"), h("div", h("pre", path), fileView(path, files[hash]))),
  );
  return [h("h4", "Test"), h("div.call", fields, attached)];
}

/** @param {TrialCard} card */
function contextView({ context }) {
  if (!context) return null;
  const passages = clippedList(context, ({ id, text }) => fieldView(id || "passage", text));
  return [h("h4", "Context"), context.length > 0 ? h("div.call", passages) : h("p.muted", "Nothing was retrieved.")];
}

/** @param {ModelCall} call */
function modelCallView(call) {
  const tokens = Object.entries(call.tokens).map(([kind, count]) => `${integer(count)} ${kind.replaceAll("_", " ")}`);
  const source = call.cost_source.replaceAll("_", " ");
  const facts = joinWithDots(
    call.model,
    call.provider,
    call.reused && "reused",
    call.latency_ms != null && duration(call.latency_ms),
    call.cost_usd == null ? "cost unknown" : `${dollars(call.cost_usd)} (${source})`,
  );
  return h(
    "div.call",
    h("div.head", call.id && h("code", call.id), h("span.muted", facts)),
    tokens.length > 0 && fieldView("tokens", tokens.join(", ")),
    call.ending && fieldView("ending", call.ending),
  );
}

/** @param {TrialCard} card */
function modelCallsView({ model_calls: calls = [] }) {
  if (calls.length === 0) return null;
  return h("details.model-calls", h("summary", "Model calls"), clippedList(calls, modelCallView));
}

/** @param {TrialCard} card */
function transcriptView(card) {
  return [
    h("h4", "Transcript"),
    card.messages ? clippedList(card.messages, messageView) : h("p.muted", "This trial has not run."),
    card.output != null && messageView({ role: "output", text: card.output, notes: [], calls: [] }),
    card.verdict_only && h("p.muted", "The imported record has no output."),
    card.incomplete && h("p.notice", `Incomplete: ${card.incomplete}.`),
    card.fault && h("pre.notice.bad", card.fault),
    card.stderr && h("details", h("summary", "stderr"), h("pre", card.stderr)),
    modelCallsView(card),
  ];
}

/** @param {TrialCard} card */
function stateView({ state }) {
  if (!state) return null;
  return [
    h("h4", "State changes"),
    state.problems.map((problem) => h("p.notice", problem)),
    state.changes.length > 0 ? clippedList(state.changes, changeView) : h("p.muted", "No change was recorded."),
  ];
}

/**
 * What the agent was given and what it did, with nothing that a grader or a person said of it.
 * @param {TrialCard} card
 */
function trialView(card) {
  const clipNotice = "Long parts are clipped; …(+N) says by how many characters. get_trial has all of it.";
  const parts = [testView(card), transcriptView(card), contextView(card), stateView(card)];
  return [card.clipped && h("p.notice", clipNotice), parts];
}

/** @param {Score} score */
function scoreView(score) {
  const details = h(
    "div",
    h("b", score.grader),
    !score.required && tag("not required"),
    h("pre.said", score.reason),
    score.corrected && h("p", badge(score.corrected, `corrected to ${score.corrected}`), " ", score.correction),
  );
  return h("div.score", badge(score.outcome), details);
}

/** @param {Correction} correction */
function correctionView(correction) {
  return h(
    "p.muted",
    `${correction.by} (${correction.source}) marked ${correction.on} as ${correction.verdict}`,
    correction.rating != null && `, rated ${correction.rating}`,
    ` on ${dateTime(correction.at)}`,
    correction.why && `: ${correction.why}`,
  );
}

/**
 * The graders' scores and people's corrections.
 * @param {TrialVerdict} verdict
 */
function verdictView({ scores, reason, verify, corrections }) {
  return h(
    "div.verdicts",
    scores.length > 0 ? clippedList(scores, scoreView) : h("pre.said", reason || "No grader gave a score."),
    verify && fieldView("verify", verify),
    clippedList(corrections, correctionView),
  );
}
