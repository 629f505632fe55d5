// The first screen: the agents, the runs with their live progress, and the trend of one agent.

/* exported HomeScreen */

const SHORT_COMMIT_CHARS = 7;

/**
 * A run's commit, with a star if there were uncommitted changes.
 * @param {GitState | undefined} git
 */
function commitText(git) {
  return git?.commit ? git.commit.slice(0, SHORT_COMMIT_CHARS) + (git.dirty ? "*" : "") : "";
}

/**
 * The counts of a run's outcomes, as a bar with the pass rate.
 * @param {RunRow} run
 */
function outcomesView(run) {
  /** @type {Outcome[]} */
  const outcomes = ["passed", "failed", "errored", "ungraded", "pending"];
  const present = outcomes.filter((outcome) => run[outcome]);
  const parts = present.map((outcome) => h(`i.${outcome}`, { style: { "flex-grow": String(run[outcome]) } }));
  const counts = present.map((outcome) => `${integer(run[outcome])} ${outcome}`);
  return h(
    "div.outcomes",
    h("b", percent(run.pass_rate)),
    h("div.outcome-bar", { "aria-hidden": "true" }, parts),
    h("div.muted", counts.join(", ")),
  );
}

/** @param {RunRow} run */
function runNameView(run) {
  const facts = joinWithDots(
    run.name && run.run_id,
    run.type !== "test" && run.type,
    run.baseline && `against ${run.baseline}`,
  );
  return h(
    "div.run-name",
    h("a", { href: routeAddress({ run: run.run_id }), "data-key": run.run_id, dir: "auto" }, run.name ?? run.run_id),
    h("div.muted", facts),
    run.note && h("div.muted", { dir: "auto" }, run.note),
  );
}

class HomeScreen {
  title = "Runs";
  #agents = h("nav.agent-list", { "aria-label": "Agents" });
  #runs = h("div");
  #trend = new TrendSection();
  #comparison = new ComparisonPicker(() => this.#redraw());
  node = h(
    "div.stack",
    this.#agents,
    this.#trend.node,
    h(
      "section.card.run-list",
      h("h1", "Runs"),
      h("p.about", "Newest first. Tick any two to compare them."),
      this.#runs,
      this.#comparison.node,
    ),
  );
  #route;
  /** @type {HomeReply | undefined} */
  #reply;

  /** @param {Route} route */
  constructor({ agent, cursor }) {
    this.#route = { agent, cursor };
  }

  async poll() {
    const reply = await callUntilAnswered("home", this.#route);
    this.#reply = reply;
    this.#redraw();
    const agent = this.#route.agent ?? reply.items.at(0)?.agent;
    if (agent) this.#trend.follow(agent, reply.items);
  }

  #redraw() {
    if (this.#reply) this.#draw({ ...this.#reply, picked: this.#comparison.pickedIds });
  }

  #draw = skipUnchanged((/** @type {HomeReply & { picked: string[] }} */ reply) => {
    const { items, agents, picked } = reply;
    const links = [undefined, ...agents].map((agent) => this.#agentLink(agent));
    redrawKeepingFocus(this.#agents, links);
    this.#agents.hidden = agents.length < 2 && !this.#route.agent;
    const headings = ["Compare", "Run", "Agent", "Pass rate", "Trials", ">Cost", "Commit", "Started", "Label"];
    const rows = items.map((run) => this.#row(run, picked.includes(run.run_id)));
    const none = h("p.empty", "There are no runs yet. They appear here as they start.");
    const list = rows.length > 0 ? h("div.run-table", table(headings, rows)) : none;
    redrawKeepingFocus(this.#runs, list, runPagesView(this.#route, reply.next_cursor));
  });

  /** @param {string | undefined} agent */
  #agentLink(agent) {
    const isCurrent = agent === this.#route.agent;
    const attributes = { href: routeAddress({ agent }), "aria-current": isCurrent && "page", "data-key": agent ?? "*" };
    return h("a", attributes, agent ?? "All agents");
  }

  /**
   * @param {HomeRun} run
   * @param {boolean} isPicked
   */
  #row(run, isPicked) {
    const name = run.name ?? run.run_id;
    const box = h("input", {
      type: "checkbox",
      checked: isPicked,
      "aria-label": `Compare ${name}`,
      "data-key": `compare ${run.run_id}`,
      onchange: () => this.#comparison.toggle(run),
    });
    const labelLink = {
      href: routeAddress({ labelling: run.run_id }),
      "aria-label": `Label ${run.run_id}`,
      "data-key": `label ${run.run_id}`,
    };
    return [
      box,
      runNameView(run),
      [run.agents.join(", "), run.selectors.length > 1 && h("div.muted", plural(run.selectors.length, "variant"))],
      outcomesView(run),
      [runProgressView(run), h("div.muted", run.stop_reason)],
      dollars(run.cost_usd),
      run.git?.commit && [h("code", commitText(run.git)), h("div.muted", run.git.branch)],
      h("span.rank", dateTime(run.created_at)),
      h("a", labelLink, "Label"),
    ];
  }
}
