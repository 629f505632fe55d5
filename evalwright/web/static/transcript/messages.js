// The messages of a transcript, with their tool calls and model calls.

/* exported clippedList, fieldView, isSystemPrompt, messageView, modelCallsView */

// How many lines are shown of a long text, until it is unfolded.
const FOLDED_LINES = { prompt: 3, value: 8, user: 14, reply: 60 };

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
 * A value with its name.
 * @param {string} label
 * @param {string} text
 */
function fieldView(label, text, view = dataView) {
  return h("div.field", h("span", label), folded(view(text), FOLDED_LINES.value));
}

/** @param {ToolCall} call */
function toolCallView(call) {
  const refused = call.source === "refused" || call.source === "denied";
  const source = call.source && call.source !== "live" && tag(call.source, refused ? "bad" : "");
  const noResult = h("div.field", h("span", "result"), h("p.muted", "none recorded"));
  return h(
    "div.call",
    h("div.head", h("code.tool-name", call.tool), call.error && tag("error", "bad"), source),
    fieldView("arguments", call.arguments),
    call.output == null ? noResult : fieldView("result", call.output),
  );
}

/** @param {ModelCall} call */
function tokensText(call) {
  const counts = Object.entries(call.tokens).map(([kind, count]) => `${integer(count)} ${kind.replaceAll("_", " ")}`);
  return counts.join(", ");
}

/** @param {ModelCall} call */
function modelCallFacts(call) {
  const tokens = tokensText(call);
  return joinWithDots(
    call.model,
    call.reused && "reused",
    call.latency_ms != null && duration(call.latency_ms),
    call.cost_usd != null && dollars(call.cost_usd),
    tokens && `${tokens} tokens`,
  );
}

/** @param {Message} message */
function isSystemPrompt({ role }) {
  return role === "system" || role === "developer";
}

/** @param {Message} message */
function saidView(message) {
  let lines = message.role === "user" ? FOLDED_LINES.user : FOLDED_LINES.reply;
  if (isSystemPrompt(message)) lines = FOLDED_LINES.prompt;
  const view = message.role === "tool" ? dataView : textView;
  return h("div.said", folded(view(message.text), lines));
}

/** @param {Message} message */
function messageView(message) {
  const { reasoning, model_call: call } = message;
  const notes = message.notes.map((note) => tag(note));
  const isEmpty = !message.text && !message.parts && message.calls.length === 0;
  const body = h(
    "div.body",
    reasoning && h("details.reasoning", h("summary", "Reasoning (not graded)"), textView(reasoning)),
    isEmpty && h("p.muted", "(empty)"),
    message.text && saidView(message),
    message.parts && fieldView("other parts", message.parts),
    clippedList(message.calls, toolCallView),
  );
  const heading = h("div.role", h("b", message.role), notes, call && h("span.usage", modelCallFacts(call)));
  const node = h("div.message", { "data-step": message.step }, heading, body);
  node.classList.toggle("user", message.role === "user");
  node.classList.toggle("prompt", isSystemPrompt(message));
  node.classList.toggle("nested", message.notes.includes("subagent"));
  return node;
}

/** @param {ModelCall | Gap} call */
function modelCallRow(call) {
  if ("gap" in call) return [h("span.muted", `${integer(call.gap)} more left out`), "", "", "", ""];
  const source = call.cost_source.replaceAll("_", " ");
  return [
    [joinWithDots(call.model, call.provider), call.reused && tag("reused"), call.id && h("div.muted", call.id)],
    duration(call.latency_ms),
    call.cost_usd == null ? "unknown" : `${dollars(call.cost_usd)} (${source})`,
    tokensText(call),
    call.ending,
  ];
}

/** @param {TrialCard} card */
function modelCallsView({ model_calls: calls = [] }) {
  if (calls.length === 0) return null;
  const list = table(["Model", ">Time", ">Cost", "Tokens", "Ending"], calls.map(modelCallRow));
  return h("details.model-calls", h("summary", "Model calls"), list);
}
