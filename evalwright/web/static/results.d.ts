// How a page shows the results of a run or a comparison. The report and the viewer each supply a ResultsSource and
// Addresses, and results/results_page.js does the rest:
//
//   const results = new ResultsPage(source, hashAddresses({ run: "r_7k2m9x" }));
//   document.body.append(topBar(results.links), h("main", results.node));
//   results.show();     // At first, and whenever the address has changed.
//   results.refresh();  // When the data has changed, as in a run that is still going.

/** Where the results come from. A method that fails throws an Error whose message is fit to show. */
interface ResultsSource {
  /** `Results.overview` in tools/files/pages/results.py. */
  overview(): Promise<Overview>;
  /** `Results.details`. It takes longer, so the page is drawn before it arrives. */
  details(): Promise<Details>;
  /** Some of the trials that match, worst first. Among those with one outcome, a baseline's come last. */
  trials(filter: TrialFilter, offset: number, limit: number): Promise<TrialRows>;
  /** `read_card` in tools/files/pages/rows.py. */
  trial(id: string): Promise<GradedCard>;
  /** `TrialIndex.counterparts` in tools/files/pages/trial_index.py. */
  counterpart(id: string): Promise<Counterpart | null>;
  /** Told of the verdicts that have come onto the screen. results/blind_labels.js says when. */
  noteShown?(sightings: Sighting[]): void;
}

/** A trial, or all of a test's trials under the variant with this selector. */
type Sighting = { trial: string } | { test: string; variant: string };

/** A trial must match every field that is given. All are text, as in an address. */
interface TrialFilter {
  /** A trial's whole id, or words in the test's name, the reason, the input, a message, a tool call, the output or the
   * context. transcript/search.js says how they match. System prompts are left out, since every trial would match. */
  search?: string;
  outcome?: string;
  /** The index of a column. */
  variant?: string;
  /** A test's whole name. */
  test?: string;
  /** "regressed" or "improved". Only a candidate's trials have one. */
  change?: string;
  tag?: string;
  /** A grader that failed the trial or errored on it, after corrections. */
  grader?: string;
  /** The id of a failure cluster. */
  cluster?: string;
  /** "pass" or "fail" for a correction in force with that verdict, "any" for either, and "none" for neither. */
  label?: string;
  /** The class that a grader of labels read in the reply. */
  predicted?: string;
}

/** All that an address says of the results. */
interface ResultsView extends TrialFilter {
  /** The page of the list of trials, from 1. */
  page?: string;
  /** The section to scroll to. */
  section?: string;
  /** The id of the open trial. */
  trial?: string;
  /** The id of the trial beside it, or "none". Default: its counterpart. */
  beside?: string;
}

/** How the host page keeps a ResultsView in its address. */
interface Addresses {
  current(): ResultsView;
  href(view: ResultsView): string;
}

interface ResultsOptions {
  /** The host's own content under the verdict, such as a link to labelling. */
  overviewExtra?(overview: Overview): Child;
  /** The host's own content under a trial's title. */
  trialExtra?(card: GradedCard): Child;
}

/** `row` in tools/files/pages/rows.py. */
interface TrialRow {
  id: string;
  test: string;
  column: number;
  repetition: number;
  outcome: Outcome;
  /** The starts of three texts. */
  input?: string;
  output?: string;
  reason?: string;
  /** The text around what a search found. */
  match?: string;
  change?: "regressed" | "improved";
  cluster?: string;
  tags?: string[];
  failed_graders?: string[];
  labels?: string[];
  predicted?: string[];
  latency_ms?: number;
  cost_usd?: number;
}

interface TrialRows {
  rows: TrialRow[];
  /** How many match in all. */
  total: number;
}

/** The trial to read beside another: the baseline's or the candidate's, or a failure's passing twin. */
interface Counterpart {
  id: string;
  parting: Parting | null;
}

/** Where two trials first differ, as list_failures gives it. Each pair has the trial's, then its counterpart's. */
interface Parting {
  kind: "tool" | "arguments" | "result" | "text" | "end_state" | "none";
  steps: (number | null)[];
  shown: string[];
}

interface Overview {
  run: {
    id: string;
    name: string | null;
    note: string | null;
    status: string;
    stop_reason: string | null;
    created_at: string;
    rescore_of: string | null;
  };
  /** Whether held-out tests are shown. */
  holdout: boolean;
  /** Whether any of the runs has a judge. Only the viewer says. */
  has_judges?: boolean;
  columns: Column[];
  comparisons: Comparison[];
  factors: string[];
  /** The values of the factors' levels whose labels do not say what they are. */
  levels: Level[];
  analysis: Analysis | null;
  warnings: string[];
}

interface Details {
  map: { cells: HeatCell[]; rows: [test: string, differs: boolean, cellIndexes: number[]][] };
  clusters: FailureCluster[];
  /** For each of the overview's comparisons, every test that changed. */
  changes: ChangedTest[][];
  /** For a lone candidate. */
  by_grader: TestGroup[];
  by_tag: TestGroup[];
  /** What the filters offer. */
  tags: string[];
  graders: string[];
  /** Sentences on what was left out to keep the page small. */
  omissions: string[];
}

// ---- The trend chart: `trendChart(options)` in components/trend_chart.js

interface TrendPoint {
  /** Under the axis, such as a short commit. */
  label: string;
  /** A point without one leaves a gap. */
  value: number | null;
  interval?: Maybe<Interval>;
  /** Shown on hover, and read out. */
  title: string;
  href?: string;
}

interface TrendOptions {
  name: string;
  /** Oldest first. */
  points: TrendPoint[];
  format: Format;
  /** Whether the values are shares, from 0 to 1. */
  isRate?: boolean;
}
