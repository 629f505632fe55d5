// Keeping what the results page shows in the address, after the "#".

/* exported FILTER_NAMES, hashAddresses, filterOf */

/** @type {(keyof TrialFilter)[]} */
const FILTER_NAMES = [
  "search",
  "outcome",
  "change",
  "variant",
  "tag",
  "grader",
  "cluster",
  "label",
  "test",
  "predicted",
];
/** @type {(keyof ResultsView)[]} The trial is last, so that every trial's address ends in its id. */
const VIEW_NAMES = [...FILTER_NAMES, "page", "section", "beside", "trial"];

/**
 * Addresses such as "#outcome=failed&trial=t_7k2m9x_12".
 * @param {Record<string, string | undefined>} fixed The host page's own parameters, which every address starts with.
 * @returns {Addresses}
 */
function hashAddresses(fixed = {}) {
  return {
    current() {
      const parameters = new URLSearchParams(location.hash.slice(1));
      const names = VIEW_NAMES.filter((name) => parameters.get(name));
      return Object.fromEntries(names.map((name) => [name, parameters.get(name)]));
    },
    href(view) {
      const parameters = new URLSearchParams();
      for (const [name, value] of [...Object.entries(fixed), ...VIEW_NAMES.map((name) => [name, view[name]])]) {
        if (name && value) parameters.set(name, value);
      }
      return `#${parameters}`;
    },
  };
}

/**
 * The filters of a view that are set.
 * @param {ResultsView} view
 * @returns {TrialFilter}
 */
function filterOf(view) {
  return Object.fromEntries(FILTER_NAMES.filter((name) => view[name]).map((name) => [name, view[name]]));
}
