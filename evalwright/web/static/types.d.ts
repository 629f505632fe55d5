// Types for the scripts in this folder, which `make lint` checks. This file is never sent to a browser.
// The data's shapes are written by hand from the Python named above each group, and list only what the scripts read.

// ---- Building elements

/** Content of an element. Lists are flattened, and false, null and undefined are left out. */
type Child = Node | string | number | false | null | undefined | Child[];

/** A name that starts with "on" takes a listener, and "style" takes CSS properties. */
interface Attributes {
  [name: string]: string | number | boolean | null | undefined | ((event: never) => unknown) | Record<string, string>;
}

/** The kind of element that a selector such as "input.wide" makes. */
type ElementOf<Selector extends string> = Selector extends `${infer Tag extends keyof HTMLElementTagNameMap}.${string}`
  ? HTMLElementTagNameMap[Tag]
  : HTMLElementTagNameMap[Selector & keyof HTMLElementTagNameMap];

type Maybe<T> = T | null | undefined;
type Interval = [low: number, high: number];
type Format = (value: Maybe<number>) => string;
type SelectOption = [value: string | number, text: string];
type Outcome = "passed" | "failed" | "errored" | "ungraded" | "pending";

// ---- One trial: tools/files/trial_cards.py

/** Stands for the items left out of the middle of a long list. */
interface Gap {
  gap: number;
}

interface ToolCall {
  tool: string;
  arguments: string;
  output: string | null;
  error: boolean;
  source: string | null;
}

interface Message {
  role: string;
  text: string;
  reasoning?: string;
  parts?: string | null;
  notes: string[];
  calls: (ToolCall | Gap)[];
}

interface ModelCall {
  id?: string;
  model?: string;
  provider?: string;
  ending?: string;
  latency_ms: number | null;
  tokens: Record<string, number>;
  cost_usd: number | null;
  cost_source: string;
  reused?: boolean;
}

interface Change {
  title: string;
  diff: string;
}

interface Score {
  grader: string;
  outcome: Outcome;
  required: boolean;
  reason: string;
  corrected: Outcome | null;
  correction: string;
}

interface Correction {
  by: string;
  source: string;
  on: string;
  verdict: string;
  rating: number | null;
  why: string;
  at: string;
}

interface TrialVerdict {
  scores: (Score | Gap)[];
  corrections: (Correction | Gap)[];
  outcome?: Outcome;
  reason?: string;
  verify?: string;
}

/** A trial as the pages show it. The optional fields are absent until it has run. */
interface Attachment {
  path: string;
  hash: string;
}

interface TrialCard {
  id: string;
  test: string;
  variant: string;
  holdout: boolean;
  clipped: boolean;
  given: [name: string, text: string][];
  attachments: Attachment[];
  /** Data URLs by hash. A file that did not fit the page has none. */
  files?: Record<string, string>;
  messages?: (Message | Gap)[];
  context?: ({ id: string; text: string } | Gap)[] | null;
  output?: string | null;
  verdict_only?: boolean;
  fault?: string | null;
  incomplete?: string | null;
  stderr?: string;
  state?: { changes: (Change | Gap)[]; problems: string[] } | null;
  model?: string | null;
  latency_ms?: number | null;
  cost_usd?: number | null;
  tokens?: number | null;
  model_calls?: (ModelCall | Gap)[];
}

// ---- The report: tools/files/html_report.py and report_trials.py

interface JudgeSummary {
  grader: string;
  status: string;
  labels?: number;
  agreement?: number;
  kappa?: number;
  corrected?: { pass_rate?: number; interval?: Interval; note?: string };
}

interface MeanScore {
  mean: number;
  interval: Interval;
  tests: number;
  mean_if_errors_fail?: number;
}

interface Summary extends Record<Outcome, number> {
  total: number;
  pass_rate: number | null;
  interval?: Interval;
  note?: string;
  incomplete?: Record<string, number>;
  pass_rate_if_errors_fail?: number;
  scores?: Record<string, MeanScore>;
  pass_hat_k?: Record<string, number>;
  tests_at_k?: Record<string, number>;
  flaky?: number;
  cost_usd: number | null;
  known_cost_usd?: number;
  cost_per_success?: number;
  mean_latency_ms?: number;
  latency_ms?: { p95: number };
  skipped_graders?: string[];
  judges?: JudgeSummary[];
  pairwise?: Record<string, { wins: number; ties: number; losses: number; unjudged?: number }>;
}

/** The results of some of the tests, such as those with one tag. */
interface TestGroup {
  name: string;
  tests: number;
  summary: Summary;
}

/** A variant of the run, or a baseline. The rest of the report refers to one by its index, as `column`. */
interface Column {
  name: string;
  full_name?: string;
  selector: string;
  agent: string;
  baseline: boolean;
  summary: Summary;
  by_grader?: TestGroup[];
  by_tag?: TestGroup[];
  held_out?: TestGroup;
}

/** A figure of the baseline's, beside the candidate's. */
interface Shift {
  baseline: number | null;
  candidate: number | null;
  change?: number;
}

/** A difference between two means, which are rates unless it is a ScoreChange. */
interface Difference {
  verdict: "better" | "worse" | "undecided";
  delta: number | null;
  interval: Interval | null;
  p_value?: number | null;
  p_adjusted?: number | null;
}

interface ScoreChange extends Difference {
  name: string;
  baseline: number | null;
  candidate: number | null;
  lower_is_better?: boolean;
}

interface TagChange extends Difference {
  tag: string;
  tests: number;
}

interface ChangedTest {
  test: string;
  change: string;
  kind: string;
  baseline: string;
  candidate: string;
}

interface SpecChange {
  field?: string;
  diff?: string;
  clipped?: string;
  baseline?: unknown;
  candidate?: unknown;
}

interface Comparison extends Difference {
  column: number;
  reason: string;
  /** The pairwise judge whose win rate gives the verdict, if one does. */
  metric?: string;
  scores?: ScoreChange[];
  tags?: TagChange[];
  paired_tests: number;
  improved: number;
  regressed: number;
  baseline: { run: string; agent: string; pass_rate: number | null };
  candidate: { pass_rate: number | null };
  cost_per_trial_usd?: Shift;
  mean_latency_ms?: Shift;
  why?: string[];
  changes?: ChangedTest[];
  next_offset?: number;
  spec_diff?: SpecChange[];
  source_diff?: Record<string, string>;
}

interface RankedVariant {
  column: number;
  name: string;
  rank: number;
  apart_from_next: boolean | null;
  rate: number;
  interval: Interval;
  reliability: number;
  score: number;
  flaky: number;
  cost_usd: number | null;
  cost_per_success_usd: number | null;
  latency_ms: number | null;
  latency_p95_ms: number | null;
  why_null: Record<string, string>;
}

type PricedVariant = RankedVariant & { cost_usd: number };

interface AnovaTerm {
  name: string;
  df: [number, number] | null;
  f: number | null;
  p: number | null;
  p_adjusted: number | null;
  significant: boolean;
  eta_squared: number | null;
  why_null: string | null;
}

interface Analysis {
  conclusion: string;
  /** The pairwise judge whose win rate gives the ranking, if one does. */
  metric: string | null;
  tests: number;
  k: number;
  weight: number;
  ranking: RankedVariant[];
  anova: AnovaTerm[];
  contrasts: (Difference & { a: number; b: number })[];
  pareto: number[];
}

interface FailureCluster {
  id: string;
  class: string;
  signature: string;
  severity: string;
  tests: number;
  trials: number;
  last_seen: string | null;
  prevalence: { in_failures: number; in_passes: number } | null;
  example: string;
  columns: [column: number, trials: number][];
}

interface HeatCell {
  passed: number;
  failed: number;
  errored: number;
  share: number | null;
}

interface ReportData {
  run: {
    id: string;
    name: string | null;
    note: string | null;
    status: string;
    stop_reason: string | null;
    created_at: string;
    rescore_of: string | null;
  };
  heading: { title: string | null; overview: string | null };
  made: { at: string; version: string };
  holdout: boolean;
  columns: Column[];
  comparisons: Comparison[];
  factors: string[];
  analysis: Analysis | null;
  map: { cells: HeatCell[]; rows: [test: string, differs: boolean, cellIndexes: number[]][] };
  clusters: FailureCluster[];
  warnings: string[];
  omissions: string[];
  files: Record<string, string>;
}

type TrialRow = [
  id: string,
  test: string,
  column: number,
  repetition: number,
  outcome: Outcome,
  cluster: string | null,
  reason: string,
  output: string,
];

interface ReportCard extends TrialCard {
  verdict: TrialVerdict & { outcome: Outcome };
}

// ---- The labelling page: web/labelling.py

interface RunProgress {
  run_id: string;
  name: string | null;
  status: string;
  total: number;
  pending: number | null;
}

interface ListedRun extends RunProgress {
  type: string | null;
  agents: string[];
  created_at: string;
  stop_reason: string | null;
}

interface Label {
  verdict: "pass" | "fail";
  rating: number | null;
  why: string;
}

interface TrialListItem {
  id: string;
  number: number;
  test: string;
  variant: string | null;
  repetition: number | null;
  pending: boolean;
  label: Label | null;
}

interface TrialPage {
  run: RunProgress & { judges: string[] };
  items: TrialListItem[];
  more: boolean;
}

/** What a judge was asked. */
interface Question {
  criterion: string;
  reference?: string;
  target: string;
  tool: string | null;
  argument: string | null;
  calls: string;
  step: string | null;
  negate: boolean;
  scale: [rating: number, text: string][];
}

interface LabellingCard extends TrialCard {
  question?: Question;
  /** Whether this person has labelled the whole trial, and so may have seen the judge's verdict. */
  seen?: boolean;
  label: Label | null;
  /** Why it cannot be labelled. */
  closed: string | null;
  verdict?: TrialVerdict;
}

type Answer = { verdict: "pass" | "fail" | "withdrawn" } | { rating: number };

/** The request and the reply of each route under /api/. */
interface Api {
  runs: { request: { cursor?: string }; reply: { items: ListedRun[]; next_cursor: string | null } };
  trials: { request: { run_id: string; grader?: string; after: number }; reply: TrialPage };
  trial: { request: { trial_id: string; grader?: string }; reply: LabellingCard };
  label: { request: { trial_id: string; grader?: string; why: string } & Answer; reply: LabellingCard };
  draw: { request: { run_id: string; grader?: string }; reply: { trial_id: string | null } };
}
