// What belongs to the page as a whole: its top bar, the reader's settings, and printing.

/* exported readSetting, saveSetting, topBar */

/** @type {Map<string, string>} Stands in for the browser's storage where that is switched off. */
const unsavedSettings = new Map();

/** @param {string} name */
function readSetting(name) {
  try {
    return localStorage.getItem(`evalwright.${name}`) ?? unsavedSettings.get(name);
  } catch {
    return unsavedSettings.get(name);
  }
}

/**
 * @param {string} name
 * @param {string} value
 */
function saveSetting(name, value) {
  try {
    localStorage.setItem(`evalwright.${name}`, value);
  } catch {
    unsavedSettings.set(name, value);
  }
}

function applyTheme() {
  const theme = readSetting("theme");
  if (theme) document.documentElement.dataset.theme = theme;
}

function toggleTheme() {
  const { theme } = document.documentElement.dataset;
  const isDark = theme ? theme === "dark" : matchMedia("(prefers-color-scheme: dark)").matches;
  saveSetting("theme", isDark ? "light" : "dark");
  applyTheme();
}

/** @param {Child[]} navigation */
function topBar(...navigation) {
  const label = "Light or dark";
  const themeButton = h("button.theme", { onclick: toggleTheme, title: label, "aria-label": label }, "◐");
  return h("header.top", h("div", h("b.brand", "Evalwright"), h("nav", navigation), themeButton));
}

/** Paper cannot be unfolded, so everything is opened for as long as the page is being printed. */
function unfoldForPrint() {
  const lists = document.querySelectorAll(".paged");
  for (const list of lists) list.dispatchEvent(new Event("beforeprint"));
  const closed = [...document.querySelectorAll("details")].filter((details) => !details.open);
  for (const details of closed) details.open = true;
  const foldAgain = () => {
    for (const details of closed) details.open = false;
    for (const list of lists) list.dispatchEvent(new Event("afterprint"));
  };
  addEventListener("afterprint", foldAgain, { once: true });
}

applyTheme();
addEventListener("beforeprint", unfoldForPrint);
