// Keeping a person's labels blind: single trials' verdicts are covered until asked for, and reported once seen.

/* exported BlindLabels */

/** @type {WeakMap<Element, { source: ResultsSource, sightings: Sighting[] }>} What to report when it is first seen. */
const whenSeen = new WeakMap();
const onScreen = new IntersectionObserver((entries) => {
  markSeen(entries.filter((entry) => entry.isIntersecting).map((entry) => entry.target));
});

/** @param {Element[]} nodes */
function markSeen(nodes) {
  const watched = nodes.flatMap((node) => whenSeen.get(node) ?? []);
  // The page has one source, and a printed list can have thousands of rows, so they are reported together.
  watched.at(0)?.source.noteShown?.(watched.flatMap(({ sightings }) => sightings));
  for (const node of nodes) {
    whenSeen.delete(node);
    onScreen.unobserve(node);
  }
}

// The listener in components/page.js comes first, and so has unfolded the lists by now.
addEventListener("beforeprint", () => {
  markSeen([...document.querySelectorAll("*")].filter((node) => whenSeen.has(node) && node.checkVisibility()));
});

/**
 * Every part of the results page that ties a verdict to a trial or a test goes through this.
 * A report has nothing covered and nothing reported.
 */
class BlindLabels {
  #source;
  #onreveal;
  #hasJudges = false;
  #storageKey = "";

  /**
   * @param {ResultsSource} source
   * @param {() => void} onreveal Called when the person has asked for the verdicts.
   */
  constructor(source, onreveal) {
    this.#source = source;
    this.#onreveal = onreveal;
  }

  /** @param {Overview} overview */
  describe({ run, has_judges: hasJudges }) {
    this.#storageKey = `evalwright-revealed-${run.id}`;
    this.#hasJudges = Boolean(hasJudges);
  }

  /** Whether verdicts are kept from the page. Only a judge needs blind labels, and a choice lasts as long as the tab. */
  get isCovered() {
    return this.#hasJudges && !sessionStorage.getItem(this.#storageKey);
  }

  /** What stands in the place of covered verdicts. */
  cover() {
    /** @param {Event} event */
    const onclick = ({ target }) => {
      const sectionId = target instanceof Element ? target.closest("section[id]")?.id : null;
      sessionStorage.setItem(this.#storageKey, "true");
      this.#onreveal();
      const redrawn = sectionId && document.getElementById(sectionId);
      if (!redrawn) return;
      redrawn.tabIndex = -1;
      redrawn.focus();
    };
    const why = "Verdicts are hidden, because a label that you give after seeing one cannot calibrate a judge.";
    return h("div.cover", h("p.muted", why), h("button", { onclick }, "Show verdicts"));
  }

  /**
   * Reports these sightings when an element comes onto the screen or is printed.
   * @template {Element} Watched
   * @param {Watched} node
   * @param {Sighting[]} sightings
   */
  watch(node, ...sightings) {
    if (!this.#source.noteShown) return node;
    whenSeen.set(node, { source: this.#source, sightings });
    onScreen.observe(node);
    return node;
  }

  /**
   * Reports these sightings now.
   * @param {Sighting[]} sightings
   */
  note(sightings) {
    this.#source.noteShown?.(sightings);
  }
}
