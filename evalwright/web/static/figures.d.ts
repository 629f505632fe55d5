// Types for the figures of a run or a comparison: tools/files/pages/results.py and the tools' replies.

interface JudgeSummary {
  grader: string;
  status: string;
  labels?: number;
  /** The run that the labels are of, if it is another. */
  labels_from?: string;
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

interface Classification {
  accuracy: number;
  macro_f1: number;
  classes?: Record<string, { precision: number | null; recall: number | null; f1: number; tests: number }>;
  /** Counts by the right class, and then by the class given. */
  confusion?: Record<string, Record<string, number>>;
  note?: string;
}

/** One value of a matrix's factor, and the variants that have it. */
interface Level {
  factor: string;
  label: string;
  value: string;
  columns: number[];
}

interface Summary extends Record<Outcome, number> {
  total: number;
  pass_rate: number | null;
  interval?: Interval;
  note?: string;
  incomplete?: Record<string, number>;
  pass_rate_if_errors_fail?: number;
  scores?: Record<string, MeanScore>;
  labels?: Record<string, Classification>;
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

/** A variant of the run, or a baseline. The rest of the page refers to one by its index, as `column`. */
interface Column {
  name: string;
  full_name?: string;
  selector: string;
  agent: string;
  baseline: boolean;
  summary: Summary;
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
  /** The id of the candidate's trial that shows the change. */
  opens: string;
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
  baseline_column: number;
  reason: string;
  regressions?: { reason: string };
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
  /** The id of the trial whose reason the example is. */
  example_trial: string;
  columns: [column: number, trials: number][];
}

interface HeatCell {
  passed: number;
  failed: number;
  errored: number;
  share: number | null;
}
