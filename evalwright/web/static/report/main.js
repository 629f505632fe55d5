// The HTML report: the results page, fed from the file's own data.

// The links to sections that reports have always had, such as "#tests".
const SECTION_ANCHOR = /^#[a-z]+$/;

/** @param {ReportData["heading"]} heading */
function headingSection({ title, overview }) {
  if (!title && !overview) return null;
  return h("section.card.report-heading", title && h("h1", title), overview && h("p.lead", overview));
}

function drawReport() {
  const report = /** @type {ReportData} */ (readDataBlock("report"));
  const addresses = hashAddresses();
  const results = new ResultsPage(new EmbeddedSource(report), addresses);
  const heading = headingSection(report.heading);
  const footer = h("footer.muted", `Made by Evalwright ${report.made.version} on ${dateTime(report.made.at)}.`);
  document.body.append(topBar(results.links), h("main", heading, results.node), footer);

  function show() {
    if (SECTION_ANCHOR.test(location.hash)) {
      history.replaceState(null, "", addresses.href({ section: location.hash.slice(1) }));
    }
    if (heading) heading.hidden = Boolean(addresses.current().trial);
    results.show();
  }
  addEventListener("hashchange", show);
  show();
}

drawReport();
