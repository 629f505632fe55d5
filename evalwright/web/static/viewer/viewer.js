// The viewer's page: it opens the screen that the address names, and keeps that up to date.
// The files of this folder are joined in alphabetical order, and this one must come last.

const POLL_MS = 1000;
const LABELLING_HOME = { mode: "label" };

// This sends any that a closed or reloaded tab left behind.
sightingsSent();
const outbox = new LabelOutbox();
const screenArea = h("main");
const screenLinks = h("span.links");
/** @type {ViewerScreen | undefined} */
let currentScreen;

/**
 * @param {Route} route
 * @returns {ViewerScreen}
 */
function screenFor(route) {
  const { labelling, run, trial, mode } = route;
  if (labelling) return new LabellingScreen({ ...route, labelling }, outbox);
  if (run) return new RunScreen({ ...route, run });
  if (trial) return new TrialLocator({ ...route, trial });
  return mode === LABELLING_HOME.mode ? new BlindRunsScreen(route) : new HomeScreen(route);
}

/** The route in the address. A token there is kept, and taken out of it. */
function takeRoute() {
  const { token, ...route } = currentRoute();
  if (token) keepToken(token);
  // Release 0.1.0 named a run that was being labelled in this way.
  const isOldLabelling = Boolean(route.run && route.judge);
  const taken = isOldLabelling ? { labelling: route.run, ...route, run: undefined } : route;
  if (token || isOldLabelling) history.replaceState(null, "", routeAddress(taken));
  return taken;
}

function openRoute() {
  const route = takeRoute();
  if (currentScreen?.follows?.(route)) return;
  currentScreen?.close?.();
  const opened = screenFor(route);
  currentScreen = opened;
  document.title = `${opened.title} · Evalwright`;
  document.body.classList.toggle("wide", Boolean(route.labelling));
  setChildren(screenArea, opened.node);
  setChildren(screenLinks, opened.links);
  scrollTo(0, 0);
  keepPolling(opened);
}

/**
 * Polls a screen for as long as it is shown. A refusal takes its place.
 * @param {ViewerScreen} polled
 */
async function keepPolling(polled) {
  try {
    await polled.poll();
    while (polled === currentScreen) {
      await pause(POLL_MS);
      if (polled === currentScreen && !document.hidden) await polled.poll();
    }
  } catch (error) {
    if (polled !== currentScreen) return;
    polled.close?.();
    currentScreen = undefined;
    setChildren(screenArea, errorView(error));
  }
}

document.body.append(
  topBar(
    h("a.mode", { href: "#" }, "Runs"),
    h("a.mode", { href: routeAddress(LABELLING_HOME) }, "Labelling"),
    screenLinks,
  ),
  h("aside.problems", { "aria-label": "Notices" }, outbox.node, connectionNotice),
  screenArea,
);
addEventListener("hashchange", openRoute);
addEventListener("keydown", (event) => {
  // A checkbox keeps the focus after a click, but takes no letters.
  const isOnCheckbox = event.target instanceof HTMLInputElement && event.target.type === "checkbox";
  const isForBrowser = event.ctrlKey || event.metaKey || event.altKey;
  if (isOnCheckbox ? !isForBrowser : !isTyping(event)) currentScreen?.onKey?.(event);
});
addEventListener("beforeunload", (event) => {
  if (outbox.size > 0 || LabellingSession.busy > 0) event.preventDefault();
});
openRoute();
