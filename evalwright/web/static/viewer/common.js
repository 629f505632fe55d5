// What several of the viewer's screens share: addresses, a run's progress, and redrawing without losing the focus.

/* exported currentRoute, routeAddress, isRunning, runProgressView, runPagesView, redrawKeepingFocus */

/** @type {Record<string, "strong" | "bad" | undefined>} */
const RUN_STATUS_STYLES = { running: "strong", failed: "bad" };

/** @returns {Route} */
function currentRoute() {
  const parameters = [...new URLSearchParams(location.hash.slice(1))];
  return Object.fromEntries(parameters.filter(([, value]) => value));
}

/** @param {Route} route */
function routeAddress(route) {
  const parameters = new URLSearchParams();
  for (const [name, value] of Object.entries(route)) {
    if (value) parameters.set(name, value);
  }
  return `#${parameters}`;
}

/** @param {{ status: string }} run */
function isRunning({ status }) {
  return status === "queued" || status === "running";
}

/** @param {{ total: number, pending?: number | null, status: string }} run */
function runProgressView({ total, pending, status }) {
  const done = total - (pending ?? 0);
  return h(
    "div.progress",
    done < total && h("progress", { max: total, value: done, "aria-label": "Trials finished" }),
    h("span", done < total ? `${integer(done)} of ${integer(total)}` : integer(total)),
    tag(status, RUN_STATUS_STYLES[status]),
  );
}

/**
 * Links to the newest runs and to the next page of older ones.
 * @param {Route} route
 * @param {string | null} nextCursor
 */
function runPagesView(route, nextCursor) {
  return h(
    "div.pager",
    route.cursor && h("a", { href: routeAddress({ ...route, cursor: undefined }) }, "Newest"),
    nextCursor && h("a", { href: routeAddress({ ...route, cursor: nextCursor }) }, "Older"),
  );
}

/**
 * Replaces an element's content. The focus moves to the new control that has the same `data-key` as the old.
 * @param {HTMLElement} node
 * @param {Child[]} children
 */
function redrawKeepingFocus(node, ...children) {
  const focused = document.activeElement;
  const key = node.contains(focused) ? focused?.getAttribute("data-key") : null;
  setChildren(node, children);
  const successor = key && node.querySelector(`[data-key="${CSS.escape(key)}"]`);
  if (successor instanceof HTMLElement) successor.focus({ preventScroll: true });
}
