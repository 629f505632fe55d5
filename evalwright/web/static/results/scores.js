// The sections on scores other than the pass rate: means, and the confusion matrices of graders of labels.

/* exported scoresSection, confusionSection */

const SCORES_PER_PAGE = 20;

/** @param {ShownResults} shown */
function scoresSection({ columns }) {
  const names = new Set(columns.flatMap(({ summary }) => Object.keys(summary.scores ?? {})));
  if (names.size === 0) return null;
  const rows = [...names].flatMap((name) =>
    columns.flatMap(({ summary }, index) => {
      const score = summary.scores?.[name];
      return score ? [scoreRow(name, variantName(columns, index), score)] : [];
    }),
  );
  const about = "The mean of the tests' own means, on each score's own scale. Errors are left out.";
  const headings = ["Score", "Variant", ">Mean", ">95% interval", ">Tests", ">If errors fail"];
  const list = pager(rows, { size: SCORES_PER_PAGE, noun: "mean", view: (page) => table(headings, page) });
  return section("Scores", about, list);
}

/**
 * @param {string} name
 * @param {Child} variant
 * @param {MeanScore} score
 */
function scoreRow(name, variant, { mean, interval, tests, mean_if_errors_fail }) {
  return [
    name,
    variant,
    h("b", scoreText(mean)),
    h("span.muted.ends", intervalText(interval, scoreText)),
    integer(tests),
    scoreText(mean_if_errors_fail ?? mean),
  ];
}

/**
 * A count, shaded by its share of its row.
 * @param {number | undefined} trials
 * @param {{ rowTotal: number, isRight: boolean }} place
 */
function confusionCell(trials, { rowTotal, isRight }) {
  if (!trials) return h("span.confusion.muted", "·");
  const style = { "--share": `${Math.round(25 + (75 * trials) / rowTotal)}%` };
  return h(`span.confusion.${isRight ? "right" : "wrong"}`, { style }, integer(trials));
}

/**
 * @param {Classification} classification
 * @param {(predicted: string) => Child} headingView
 */
function confusionMatrix({ classes = {}, confusion = {} }, headingView) {
  const names = Object.keys(classes).sort();
  const given = Object.values(confusion).flatMap((row) => Object.keys(row));
  const predicted = [...new Set([...names, ...given])];
  const rows = names.map((name) => {
    const counts = new Map(Object.hasOwn(confusion, name) ? Object.entries(confusion[name]) : []);
    const rowTotal = [...counts.values()].reduce((sum, trials) => sum + trials, 0);
    const cells = predicted.map((other) => confusionCell(counts.get(other), { rowTotal, isRight: other === name }));
    const { precision, recall, f1, tests } = classes[name];
    return [h("b", name), ...cells, percent(precision), percent(recall), decimals(f1, 3), integer(tests)];
  });
  const headings = ["Right class", ...predicted.map(headingView), ">Precision", ">Recall", ">F1", ">Tests"];
  return rows.length > 0 && h("div.matrix", table(headings, rows));
}

/** @param {ShownResults} shown */
function confusionSection({ columns, addresses }) {
  const matrices = columns.flatMap(({ summary }, column) =>
    Object.entries(summary.labels ?? {}).map(([grader, classification]) => {
      const { accuracy, macro_f1, note } = classification;
      const figures = joinWithDots(grader, `accuracy ${percent(accuracy)}`, `macro F1 ${decimals(macro_f1, 3)}`, note);
      /** @param {string} predicted */
      const headingView = (predicted) =>
        predicted === "(none)" ? predicted : listLink(addresses, { predicted, variant: String(column) }, predicted);
      const caption = h("div.caption", columns.length > 1 && variantName(columns, column), h("span", figures));
      return [caption, confusionMatrix(classification, headingView)];
    }),
  );
  if (matrices.length === 0) return null;
  const about = "Trials by their right class, in rows, and by the class that the reply named, in columns.";
  return section("Confusion matrices", about, matrices);
}
