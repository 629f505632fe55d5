// The lists of the labelling mode, which give no verdict away: the runs, and the trials of one.

/* exported BlindRunsScreen, LabelList */

/** The runs to choose from, with no pass rates. */
class BlindRunsScreen {
  node = h("section.card.run-list");
  title = "Label a run";
  #route;

  /** @param {Route} route */
  constructor(route) {
    this.#route = route;
  }

  async poll() {
    this.#draw(await callUntilAnswered("runs", { cursor: this.#route.cursor }));
  }

  #draw = skipUnchanged((/** @type {Api["runs"]["reply"]} */ { items, next_cursor: nextCursor }) => {
    const rows = items.map((run) => [
      h(
        "div",
        h("a", { href: routeAddress({ labelling: run.run_id }), "data-key": run.run_id }, run.name ?? run.run_id),
        h("div.muted", joinWithDots(run.name && run.run_id, run.type)),
      ),
      run.agents.join(", "),
      [runProgressView(run), h("div.muted", run.stop_reason)],
      dateTime(run.created_at),
    ]);
    redrawKeepingFocus(
      this.node,
      h("h1", "Label a run"),
      h("p.about", "Pass rates and verdicts are left out here, so that they cannot sway you."),
      rows.length > 0 ? table(["Run", "Agents", "Trials", "Started"], rows) : h("p.empty", "There are no runs yet."),
      runPagesView(this.#route, nextCursor),
    );
  });
}

/**
 * @param {Label} label
 * @param {boolean} isPairwise
 */
function labelBadge({ verdict, rating }, isPairwise) {
  if (rating != null) return tag(`rated ${rating}`);
  if (isPairwise || !verdict) return tag("labelled");
  return badge(verdict === "pass" ? "passed" : "failed", verdict);
}

/** A page of a run's trials, each with the person's own label. */
class LabelList {
  node = h("div.label-list");
  #actions;
  /** @type {string | undefined} */
  #scrolledTo;

  /** @param {{ pick(trialId: string): void, turn(direction: 1 | -1): void }} actions */
  constructor(actions) {
    this.#actions = actions;
  }

  draw = skipUnchanged((/** @type {LabelListState} */ { items, currentId, isPairwise, hasEarlier, hasLater }) => {
    const rows = items.map((item) => this.#rowView(item, item.id === currentId, isPairwise));
    const pages = h(
      "div.pager",
      h("button", { disabled: !hasEarlier, onclick: () => this.#actions.turn(-1) }, "Earlier"),
      h("button", { disabled: !hasLater, onclick: () => this.#actions.turn(1) }, "Later"),
    );
    redrawKeepingFocus(this.node, rows, (hasEarlier || hasLater) && pages);
    if (currentId !== this.#scrolledTo) this.#revealCurrentRow();
    this.#scrolledTo = currentId;
  });

  /**
   * @param {TrialListItem} item
   * @param {boolean} isCurrent
   * @param {boolean} isPairwise
   */
  #rowView(item, isCurrent, isPairwise) {
    const details = joinWithDots(item.repetition != null && `#${item.repetition}`, item.variant);
    const onclick = () => this.#actions.pick(item.id);
    return h(
      "button.label-row",
      { title: item.test, "aria-current": isCurrent, "data-key": item.id, onclick },
      h("span", testName(item.test), h("span.muted", details)),
      item.label ? labelBadge(item.label, isPairwise) : item.pending && tag("pending"),
    );
  }

  /** Scrolls so that the current row is in the middle, unless it is in view already. */
  #revealCurrentRow() {
    const list = this.node;
    const row = list.querySelector("[aria-current]");
    if (!(row instanceof HTMLElement)) return;
    const isAbove = row.offsetTop < list.scrollTop;
    const isBelow = row.offsetTop + row.offsetHeight > list.scrollTop + list.clientHeight;
    if (isAbove || isBelow) list.scrollTop = row.offsetTop - list.clientHeight / 2;
  }
}
