// The data that a report carries: tools/files/html_report.py and report_trials.py.

interface ReportData extends Overview, Details {
  heading: { title: string | null; overview: string | null };
  made: { at: string; version: string };
  /** Data URLs by hash. */
  files: Record<string, string>;
}

interface ReportCard extends GradedCard {
  counterpart: Counterpart | null;
}
