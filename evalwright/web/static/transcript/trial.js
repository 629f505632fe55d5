// One trial: its test, transcript and state changes, and apart from those its verdict.

/* exported trialFacts, trialView, changeView, verdictView, testView, endingView, aftermathView, clipNotice,
   transcriptHeading */

const CHANGE_MARKS = { unwanted: "✕ not wanted", wrong: "✕ not as wanted" };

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

/**
 * @param {Change} change
 * @param {"unwanted" | "wrong"} [mark] What a grader holds against it.
 */
function changeView({ title, diff }, mark) {
  const head = h("div.head", h("code", title), mark && tag(CHANGE_MARKS[mark], "bad"));
  return h(`div.call.${mark ? "unwanted" : ""}`, head, diff && diffView(diff));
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
  const fields = given.map(([name, text]) => fieldView(name, text, name === "input" ? textView : dataView));
  const attached = attachments.map(({ path, hash }) =>
    h("div.field.attachment", h("span", "attachment"), h("div", h("pre", path), fileView(path, files[hash]))),
  );
  return [h("h3.part", "Test"), h("div.call", fields, attached)];
}

/** @param {TrialCard} card */
function contextView({ context }) {
  if (!context) return null;
  const passages = clippedList(context, ({ id, text }) => fieldView(id || "passage", text, textView));
  const body = context.length > 0 ? h("div.call", passages) : h("p.muted", "Nothing was retrieved.");
  return [h("h3.part", "Context"), body];
}

function transcriptHeading() {
  return h("div.part-head", h("h3.part", "Transcript"), layoutSwitch());
}

/**
 * How a transcript ends, after its messages.
 * @param {TrialCard} card
 */
function endingView(card) {
  return [
    !card.messages && h("p.muted", "This trial has not run."),
    card.output != null && messageView({ role: "output", text: card.output, notes: [], calls: [] }),
    card.verdict_only && h("p.muted", "The imported record has no output."),
    card.incomplete && h("p.notice", `Incomplete: ${card.incomplete}.`),
    card.fault && h("pre.notice.bad", card.fault),
  ];
}

/**
 * @param {TrialCard} card
 * @param {TrialVerdict["unwanted"]} unwanted
 */
function stateView({ state }, unwanted = {}) {
  if (!state) return null;
  const changes = clippedList(state.changes, (change) => changeView(change, unwanted[String(change.place)]));
  return [
    h("h3.part", "State changes"),
    state.problems.map((problem) => h("p.notice", problem)),
    changes.length > 0 ? changes : h("p.muted", "No change was recorded."),
  ];
}

/**
 * What a trial has besides its transcript: what it changed, retrieved and used.
 * @param {TrialCard} card
 * @param {TrialVerdict} [verdict]
 */
function aftermathView(card, verdict) {
  return [
    stateView(card, verdict?.unwanted),
    contextView(card),
    card.metadata && h("details", h("summary", "Metadata"), dataView(card.metadata)),
    card.stderr && h("details", h("summary", "stderr"), h("pre", card.stderr)),
    modelCallsView(card),
  ];
}

function clipNotice() {
  return h("p.notice", "Long parts are clipped; …(+N) says by how many characters. get_trial has all of it.");
}

/**
 * What the agent was given and what it did. Without `verdict`, it has nothing that a grader or a person said of it,
 * whatever the card holds, and so is fit for labelling.
 * @param {TrialCard} card
 * @param {TrialVerdict} [verdict]
 * @returns {Child}
 */
function trialView(card, verdict) {
  return [
    card.clipped && clipNotice(),
    verdict && [h("h3.part", "Graders"), verdictView(verdict)],
    testView(card),
    transcriptHeading(),
    clippedList(card.messages ?? [], messageView),
    endingView(card),
    aftermathView(card, verdict),
  ];
}

/** @param {Score} score */
function scoreValues({ score, rating, metrics }) {
  const isMoreThanVerdict = score != null && score !== 0 && score !== 1;
  return joinWithDots(
    rating != null && `rated ${scoreText(rating)}`,
    rating == null && isMoreThanVerdict && `score ${scoreText(score)}`,
    ...Object.entries(metrics).map(([name, value]) => `${name} ${scoreText(value)}`),
  );
}

/** @param {Score} score */
function scoreView(score) {
  const details = h(
    "div",
    h("b", score.grader),
    !score.required && tag("not required"),
    h("span.usage", scoreValues(score)),
    folded(h("div.plain", quotingText(score.reason)), 6),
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
    correction.why && [": ", quotingText(correction.why)],
  );
}

/**
 * The graders' scores and people's corrections.
 * @param {TrialVerdict} verdict
 */
function verdictView({ scores, reason, verify, corrections }) {
  return h(
    "div.verdicts",
    scores.length > 0 ? clippedList(scores, scoreView) : plainText(reason || "No grader gave a score."),
    verify && fieldView("verify", verify),
    clippedList(corrections, correctionView),
  );
}
