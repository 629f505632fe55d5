// How far the labelling is, and what calibration still needs.

/* exported labelProgressView */

/** @type {Record<string, string>} */
const CALIBRATION_WORDS = {
  calibrated: "Calibrated",
  poor_agreement: "Poor agreement",
  few_labels: "Needs more labels of the rarer verdict",
};

/**
 * @param {string} name
 * @param {number} done
 * @param {number} goal
 * @param {string} note
 */
function goalView(name, done, goal, note) {
  return h(
    "div.goal",
    h("div", h("span", name), h("b", done > goal ? integer(done) : `${integer(done)} of ${integer(goal)}`)),
    h("progress", { max: goal || 1, value: Math.min(done, goal), "aria-label": name }),
    h("span.muted", note),
  );
}

/** @param {CalibrationProgress} calibration */
function agreementView({ judge, kappa_needed: needed }) {
  if (!judge) return null;
  const figures = `Agreement ${percent(judge.agreement)}, kappa ${decimals(judge.kappa, 2)} (${needed} is needed)`;
  const style = judge.status === "calibrated" ? "strong" : "bad";
  return h("div.goal", h("div", tag(CALIBRATION_WORDS[judge.status] ?? judge.status, style)), h("span.muted", figures));
}

/**
 * @param {LabelProgress | undefined} progress
 * @param {CalibrationProgress | null} calibration
 */
function labelProgressView(progress, calibration) {
  const own = progress && goalView("You have labelled", progress.labelled, progress.total, "Trials of this run");
  if (!calibration) return own;
  const { labels, sampled_tests: sampled, needed, after_verdict: notBlind } = calibration;
  const leftOut = notBlind > 0 && `${integer(notBlind)} more were not blind`;
  return [
    own,
    goalView("Blind labels", labels, needed, joinWithDots("To measure the judge's agreement", leftOut)),
    goalView("Tests drawn at random", sampled, needed, "To correct the pass rate for its errors"),
    agreementView(calibration),
  ];
}
