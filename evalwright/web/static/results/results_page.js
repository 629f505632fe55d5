// The page of a run or a comparison: its sections, its list of trials, and one trial when the address names one.
// results.d.ts shows how a host page uses it.

/* exported ResultsPage */

/** @typedef {[id: string, linkText: string, node: Maybe<HTMLElement | false>]} PageSection One with no text has no link. */

/**
 * The sections above the list of trials, in order. Those that these results do not have are left out.
 * @param {ShownResults} shown
 * @param {Child} extra
 * @returns {PageSection[]}
 */
function figureSections(shown, extra) {
  const { columns, analysis } = shown;
  const isAlone = hasOneCandidate(columns);
  /** @type {PageSection} */
  const changes = ["changes", "Changes", changesSection(shown)];
  /** @type {PageSection[]} */
  const ranking = [
    analysis
      ? ["leaderboard", "Leaderboard", leaderboardSection(shown, analysis)]
      : ["leaderboard", "Variants", variantsSection(shown)],
    ["levels", "", levelsSection(shown)],
    ["scores", "Scores", scoresSection(shown)],
    ["classes", "Classes", confusionSection(shown)],
    ["charts", "", chartSections(shown)],
  ];
  /** @type {PageSection[]} */
  const sections = [
    ["verdict", "Verdict", verdictSection(shown)],
    ["host", "", Boolean(extra) && h("div", extra)],
    ["warnings", "", warningsSection(shown)],
    // With one candidate the comparison is the main result. With several, the ranking is.
    ...(isAlone ? [changes, ...ranking] : [...ranking, changes]),
    ["factors", "Factors", factorsSection(shown)],
    ["tests", "Tests", testsSection(shown)],
    ["failures", "Failures", failuresSection(shown)],
    ["breakdown", "Breakdown", breakdownSection(shown)],
  ];
  return sections.filter(([, , node]) => node);
}

class ResultsPage {
  node = h("div.stack");
  /** Links to the sections, for the top bar. */
  links = h("span.links");
  #source;
  #addresses;
  #options;
  #list;
  #reader;
  #blind;
  #problem = h("div", { hidden: true });
  #figures = h("div.stack", h("p.empty", "Reading the results…"));
  #overview = h("div.stack", this.#figures);
  /** @type {ShownResults | undefined} */
  #shown;
  /** @type {Promise<void> | undefined} The first reading of the overview. */
  #loading;
  /** @type {[id: string, text: string][]} */
  #linkedSections = [];
  #drawn = "";
  /** How many times the results have been asked for. A reply to an earlier time is dropped. */
  #readings = 0;
  /**
   * @type {{ scroll: number, focus: Element | null, addresses: string[] } | undefined}
   *   Where a trial was opened from, and the addresses by which Back and Close return there.
   */
  #place;
  /** @type {ResultsView | undefined} The latest view without a trial. */
  #listView;

  /**
   * @param {ResultsSource} source
   * @param {Addresses} addresses
   * @param {ResultsOptions} options
   */
  constructor(source, addresses, options = {}) {
    this.#source = source;
    this.#addresses = addresses;
    this.#options = options;
    this.#blind = new BlindLabels(source, () => this.#reveal());
    this.#list = new TrialList(source, addresses, () => this.#noteListView(addresses.current()));
    this.#list.node.id = "transcripts";
    this.#list.node.hidden = true;
    this.#reader = new TrialReader(source, (view, direction) => this.#neighbour(view, direction), options);
    this.#overview.append(this.#list.node);
    this.node.append(this.#problem, this.#overview, this.#reader.node);
    for (const node of [this.node, this.links]) node.addEventListener("click", (event) => this.#onClick(event));
  }

  /** Shows what the address names. */
  async show() {
    this.#loading ??= this.#readOverview();
    await this.#loading;
    if (!this.#shown) return;
    const view = this.#addresses.current();
    if (view.trial) await this.#showTrial(this.#shown, { ...view, trial: view.trial });
    else await this.#showOverview(view);
  }

  /** Reads the results again. An open trial stays as it is. */
  async refresh() {
    if (this.#shown) {
      await Promise.all([this.#readOverview(), this.#list.refresh()]);
    } else {
      this.#loading = undefined;
      await this.show();
    }
  }

  /** Draws the overview, and leaves the details to follow. */
  async #readOverview() {
    this.#readings++;
    const reading = this.#readings;
    try {
      const overview = await this.#source.overview();
      if (reading !== this.#readings) return;
      this.#problem.hidden = true;
      this.#blind.describe(overview);
      const details = this.#shown?.details ?? null;
      this.#draw({ ...overview, details, addresses: this.#addresses, blind: this.#blind });
      this.#readDetails();
    } catch (error) {
      this.#showProblem(error);
    }
  }

  async #readDetails() {
    try {
      const details = await this.#source.details();
      if (!this.#shown) return;
      const isFirst = !this.#shown.details;
      const anchor = this.#topSection();
      this.#draw({ ...this.#shown, details });
      // The new sections must not push away what the reader is looking at.
      const moved = isFirst && anchor && document.getElementById(anchor.id);
      if (moved) scrollBy(0, moved.getBoundingClientRect().top - anchor.top);
    } catch (error) {
      this.#showProblem(error);
    }
  }

  #reveal() {
    if (this.#shown) this.#draw(this.#shown);
    this.#list.refresh();
  }

  /** The first section in view, and where it is. There is none at the top of the page. */
  #topSection() {
    if (scrollY === 0 || this.#overview.hidden) return null;
    const sections = [...this.#figures.children, this.#list.node];
    const places = sections.map((node) => ({ id: node.id, top: node.getBoundingClientRect().top }));
    return places.find(({ top }) => top >= 0) ?? last(places);
  }

  /** @param {unknown} error */
  #showProblem(error) {
    if (!this.#shown) setChildren(this.#figures);
    setChildren(this.#problem, errorView(error), h("button", { onclick: () => this.refresh() }, "Try again"));
    this.#problem.hidden = false;
  }

  /** @param {ShownResults} shown */
  #draw(shown) {
    this.#shown = shown;
    const drawn = JSON.stringify([shown, shown.blind.isCovered]);
    if (drawn === this.#drawn) return;
    this.#drawn = drawn;
    const sections = figureSections(shown, this.#options.overviewExtra?.(shown));
    const nodes = sections.map(([id, , node]) => node && Object.assign(node, { id }));
    setChildren(this.#figures, nodes);
    this.#linkedSections = sections.flatMap(([id, text]) => (text ? [[id, text]] : []));
    this.#linkedSections.push(["transcripts", "Trials"]);
    this.#drawLinks();
    this.#list.describe(shown);
    this.#list.node.hidden = false;
  }

  #drawLinks() {
    const view = { ...this.#addresses.current(), trial: "", beside: "" };
    const links = this.#linkedSections.map(([section, text]) =>
      h("a", { href: this.#addresses.href({ ...view, section }) }, text),
    );
    setChildren(this.links, links);
  }

  /** @param {ResultsView} view */
  #noteListView(view) {
    this.#listView = view;
    this.#drawLinks();
  }

  /**
   * @param {ShownResults} shown
   * @param {ResultsView & { trial: string }} view
   */
  async #showTrial(shown, view) {
    if (!this.#overview.hidden && this.#listView) {
      const addresses = [this.#listView, { ...view, trial: "", beside: "" }].map((to) => this.#addresses.href(to));
      this.#place = { scroll: scrollY, focus: document.activeElement, addresses };
    }
    this.#overview.hidden = true;
    this.#drawLinks();
    await this.#reader.open(shown, view);
  }

  /** @param {ResultsView} view */
  async #showOverview(view) {
    const place = this.#place;
    const hadSection = Boolean(this.#listView?.section);
    this.#place = undefined;
    this.#reader.close();
    this.#overview.hidden = false;
    this.#noteListView(view);
    const listed = this.#list.show(view);
    if (place?.addresses.includes(this.#addresses.href(view))) {
      scrollTo(0, place.scroll);
      if (place.focus instanceof HTMLElement) place.focus.focus({ preventScroll: true });
      return;
    }
    if (hadSection && !view.section) scrollTo(0, 0);
    // The list is last, so it can be scrolled to the top only once it has its rows.
    if (view.section === "transcripts") await listed;
    const node = view.section && view === this.#listView && document.getElementById(view.section);
    if (node) {
      node.tabIndex = -1;
      node.focus({ preventScroll: true });
      node.scrollIntoView();
    }
    await listed;
  }

  /**
   * A link to the present address changes nothing that the host would hear of, but should still go to its section.
   * @param {Event} event
   */
  #onClick({ target }) {
    const link = target instanceof Element && target.closest("a");
    if (link && link.href === location.href) this.show();
  }

  /** @type {FindNeighbour} A trial that was opened from the changed tests steps through those. */
  async #neighbour(view, direction) {
    if (view.section !== "changes") return this.#list.neighbour(view, direction);
    const details = this.#shown?.details ?? (await this.#source.details());
    const trials = details.changes.flat().map((change) => change.opens);
    const index = trials.indexOf(view.trial ?? "");
    const trial = index >= 0 && trials[index + direction];
    return trial ? { ...view, beside: "", trial } : null;
  }
}
