// What a reader should know before trusting the figures.

/* exported warningsSection */

/**
 * @param {string[]} warnings
 * @param {string} phrase
 */
function alreadyWarned(warnings, phrase) {
  return warnings.some((warning) => warning.includes(phrase));
}

/** @param {ShownResults} shown */
function statusWarning({ run }) {
  if (run.stop_reason) return `The run is ${run.status}: ${run.stop_reason}`;
  return run.status === "completed" ? null : `The run is ${run.status}.`;
}

/** @param {ShownResults} shown */
function errorsWarning({ columns, warnings }) {
  const withErrors = columns.filter((column) => column.summary.errored > 0);
  if (withErrors.length === 0 || alreadyWarned(warnings, "Errored trials")) return null;
  const counts = withErrors.map((column) => `${column.name} has ${integer(column.summary.errored)}`);
  return `Errored trials are outside the pass rate: ${counts.join(", ")}.`;
}

/** @param {ShownResults} shown */
function incompleteWarning({ columns }) {
  const counts = columns.flatMap(({ name, summary }) => {
    const causes = Object.entries(summary.incomplete ?? {}).map(([cause, trials]) => `${integer(trials)} ${cause}`);
    return causes.length > 0 ? [`${name} has ${causes.join(", ")}`] : [];
  });
  return counts.length > 0 ? `Some replies are incomplete: ${counts.join("; ")}.` : null;
}

/** @param {ShownResults} shown */
function calibrationWarning({ columns, warnings }) {
  const judges = columns.flatMap((column) => column.summary.judges ?? []);
  const names = new Set(judges.filter((judge) => judge.status !== "calibrated").map((judge) => judge.grader));
  if (names.size === 0 || alreadyWarned(warnings, "not calibrated")) return null;
  return `The judge “${[...names].join("”, “")}” is not calibrated against people's labels.`;
}

/** @param {ShownResults} shown */
function warningsSection(shown) {
  const { columns, details } = shown;
  const skipped = columns.map((column) => column.summary.skipped_graders).find(Boolean);
  const warnings = [
    statusWarning(shown),
    errorsWarning(shown),
    incompleteWarning(shown),
    calibrationWarning(shown),
    skipped && `Graders skipped: ${skipped.join(", ")}.`,
    ...shown.warnings,
    ...(details?.omissions ?? []),
    shown.holdout && columns[0].held_out && "This file holds the contents of held-out tests.",
  ];
  const items = warnings.filter(Boolean).map((warning) => h("li", warning));
  if (items.length === 0) return null;
  return h("section.notice", { id: "warnings" }, h("b", "Read with care"), h("ul", items));
}
