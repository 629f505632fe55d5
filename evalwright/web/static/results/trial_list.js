// The list of trials. Only one page of it is ever asked for, or in the document.

/* exported TrialList */

const TRIALS_PER_PAGE = 20;

/** @param {ResultsView} view */
function pageNumberOf(view) {
  const number = Number(view.page);
  return Number.isSafeInteger(number) && number > 0 ? number : 1;
}

/**
 * A view with another page of the list. The first page is not written in an address.
 * @param {ResultsView} view
 * @param {number} number
 */
function onPage(view, number) {
  return { ...view, page: number > 1 ? String(number) : "" };
}

/** @param {string | undefined} text */
function previewView(text) {
  return text && h("div.preview", { dir: textDirection(text) }, text);
}

/**
 * The text around what a search found, with that marked.
 * @param {string} text
 * @param {string} words
 */
function foundView(text, words) {
  const match = new RegExp(searchPattern(words), "iu").exec(text);
  const parts = match
    ? [text.slice(0, match.index), h("mark", match[0]), text.slice(match.index + match[0].length)]
    : text;
  return h("div.preview.found.muted", { dir: textDirection(text) }, parts);
}

/**
 * @param {TrialRow} row
 * @param {ShownResults} shown
 * @param {ResultsView} view
 */
function trialRowView(row, { columns, addresses }, view) {
  const isRepeated = row.repetition > 0 || columns[row.column].summary.pass_hat_k != null;
  const title = h(
    "div.title",
    columns.length > 1 && columnKey(row.column),
    testName(row.test),
    isRepeated && h("span.muted", `#${row.repetition}`),
  );
  const usage = joinWithDots(row.latency_ms != null && duration(row.latency_ms), row.cost_usd && dollars(row.cost_usd));
  const marks = h(
    "div.marks",
    badge(row.outcome),
    row.change && tag(row.change, row.change === "regressed" ? "bad" : "strong"),
    columns[row.column].baseline && tag("baseline"),
    row.labels?.map((verdict) => tag(`labelled ${verdict}`)),
    usage && h("span.usage", usage),
  );
  const reasonStyle = row.outcome === "failed" || row.outcome === "errored" ? "reason" : "muted";
  return h(
    "a.trial",
    { href: addresses.href({ ...view, section: "transcripts", trial: row.id }) },
    h("div", title, marks),
    h("div.muted", previewView(row.input)),
    h("div", previewView(row.output), row.reason && h(`div.preview.${reasonStyle}`, quotingText(row.reason))),
    row.match && view.search && foundView(row.match, view.search),
  );
}

/** The section with the filters and a page of the trials that match. It writes its own changes into the address. */
class TrialList {
  #source;
  #addresses;
  #onmove;
  #filters = new TrialFilters((filter) => this.#filterBy(filter));
  #pager = new PagerBar("trial", (direction) => this.#go(onPage(this.#view, pageNumberOf(this.#view) + direction)));
  #about = h("p.about");
  #rows = h("div");
  /** @type {ShownResults | undefined} */
  #shown;
  /** @type {ResultsView} The filters and the page. */
  #view = {};
  /** @type {{ key: string, reply: Promise<TrialRows> } | undefined} The latest request. */
  #request;
  #drawn = "";
  /** Whether the person went to the list or filtered it. Its rows are then not covered. */
  #isAskedFor = false;
  node = h("section.card", h("h2", "Trials"), this.#about, this.#filters.node, this.#rows, this.#pager.node);

  /**
   * @param {ResultsSource} source
   * @param {Addresses} addresses
   * @param {() => void} onmove Called after the list has changed the address.
   */
  constructor(source, addresses, onmove) {
    this.#source = source;
    this.#addresses = addresses;
    this.#onmove = onmove;
  }

  /** @param {ShownResults} shown */
  describe(shown) {
    this.#shown = shown;
    this.#filters.offer(shown);
    setChildren(this.#about, `Worst first.${heldOutNote(shown)}`);
  }

  /** @param {ResultsView} view */
  async show(view) {
    this.#view = { ...filterOf(view), page: view.page };
    this.#isAskedFor = view.section === "transcripts" || Object.values(this.#view).some(Boolean);
    this.#filters.show(filterOf(view));
    await this.#draw();
  }

  /** Asks for the present page again. */
  async refresh() {
    this.#request = undefined;
    await this.#draw();
  }

  /**
   * The view of the trial that comes before or after the open one in the list, if there is one.
   * @param {ResultsView} view
   * @param {1 | -1} direction
   * @returns {Promise<ResultsView | null>}
   */
  async neighbour(view, direction) {
    const number = pageNumberOf(view);
    const { rows, total } = await this.#read(view);
    const index = rows.findIndex((row) => row.id === view.trial);
    if (index < 0) return null;
    const next = rows[index + direction];
    if (next) return { ...view, beside: "", trial: next.id };
    const hasPage = direction > 0 ? number * TRIALS_PER_PAGE < total : number > 1;
    if (!hasPage) return null;
    const turned = onPage(view, number + direction);
    const reply = await this.#source.trials(filterOf(view), this.#offset(turned), TRIALS_PER_PAGE);
    const row = reply.rows.at(direction > 0 ? 0 : -1);
    return row ? { ...turned, beside: "", trial: row.id } : null;
  }

  /** @param {ResultsView} view */
  #offset(view) {
    return (pageNumberOf(view) - 1) * TRIALS_PER_PAGE;
  }

  /**
   * The page of a view. The latest is kept, unless it failed.
   * @param {ResultsView} view
   */
  #read(view) {
    const key = JSON.stringify([filterOf(view), this.#offset(view)]);
    if (this.#request?.key !== key) {
      const reply = this.#source.trials(filterOf(view), this.#offset(view), TRIALS_PER_PAGE);
      this.#request = { key, reply };
      reply.catch(() => {
        if (this.#request?.reply === reply) this.#request = undefined;
      });
    }
    return this.#request.reply;
  }

  /** @param {TrialFilter} filter */
  #filterBy(filter) {
    // All the keys of one search are one step for Back.
    const refinesSearch = Boolean(this.#view.search && filter.search) && this.#view.search !== filter.search;
    this.#go(filter, { replace: refinesSearch });
  }

  /** @param {ResultsView} view */
  #go(view, { replace = false } = {}) {
    this.#view = view;
    this.#isAskedFor = true;
    const href = this.#addresses.href({ ...view, section: "transcripts" });
    if (replace) history.replaceState(null, "", href);
    else history.pushState(null, "", href);
    this.#onmove();
    this.#draw();
  }

  async #draw() {
    const view = this.#view;
    if (this.#shown?.blind.isCovered && !this.#isAskedFor) {
      this.#drawInPlaceOfRows(this.#shown.blind.cover());
      this.#rows.ariaBusy = "false";
      return;
    }
    this.#rows.ariaBusy = "true";
    try {
      const reply = await this.#read(view);
      if (view === this.#view) this.#drawRows(reply, view);
    } catch (error) {
      if (view !== this.#view) return;
      this.#drawInPlaceOfRows(errorView(error), h("button", { onclick: () => this.refresh() }, "Try again"));
    }
    if (view === this.#view) this.#rows.ariaBusy = "false";
  }

  /** @param {Child[]} content */
  #drawInPlaceOfRows(...content) {
    this.#drawn = "";
    this.#pager.node.hidden = true;
    setChildren(this.#rows, content);
  }

  /**
   * @param {TrialRows} reply
   * @param {ResultsView} view
   */
  #drawRows(reply, view) {
    const shown = this.#shown;
    // Rows that are the same stay in place, and so keep the focus.
    const drawn = JSON.stringify([reply, this.#addresses.href(view)]);
    if (!shown || drawn === this.#drawn) return;
    this.#drawn = drawn;
    const { rows, total } = reply;
    const titles = ["Test", "Input", "Output"].map((title) => h("span", title));
    const headings = h("div.trial-headings", { "aria-hidden": "true" }, titles);
    const nodes = rows.map((row) => shown.blind.watch(trialRowView(row, shown, view), { trial: row.id }));
    const nothing = total > 0 ? "The list does not have this many pages." : "No trial matches.";
    setChildren(this.#rows, rows.length > 0 ? [headings, nodes] : h("p.empty", nothing));
    const start = this.#offset(view);
    this.#pager.show({ start, end: start + rows.length, total });
    this.#pager.node.hidden = total === 0;
  }
}
