// Types for the scripts under this folder, which `make lint` checks. This file is never sent to a browser.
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
  /** Its place in the transcript. */
  step?: number;
  /** The call that wrote it, where that is known. */
  model_call?: ModelCall;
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
  /** Its place among the trial's changes. */
  place?: number;
}

interface Score {
  grader: string;
  outcome: Outcome;
  required: boolean;
  reason: string;
  score: number | null;
  rating: number | null;
  metrics: Record<string, number>;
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
  /** The changes to the workspace that a grader holds against the trial, by their places. */
  unwanted?: Record<string, "wrong" | "unwanted">;
}

interface Attachment {
  path: string;
  hash: string;
}

/** A trial as the pages show it. The optional fields are absent until it has run. */
interface TrialCard {
  id: string;
  test: string;
  variant: string;
  repetition: number;
  tags: string[];
  holdout: boolean;
  clipped: boolean;
  given: [name: string, text: string][];
  attachments: Attachment[];
  /** Data URLs by hash. A file that did not fit the page has none. */
  files?: Record<string, string>;
  messages?: (Message | Gap)[];
  context?: ({ id: string; text: string } | Gap)[] | null;
  output?: string | null;
  metadata?: string | null;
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

interface GradedCard extends TrialCard {
  verdict: TrialVerdict & { outcome: Outcome };
}

/** One of two trials that stand side by side. Its verdict is shown only if it is given here. */
interface PairSide {
  card: TrialCard;
  /** Says which of the two it is, such as "Baseline" or "Answer A". */
  title: string;
  /** Goes under the title. */
  about?: Child;
  verdict?: TrialVerdict;
}
