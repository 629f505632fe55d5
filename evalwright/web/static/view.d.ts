// Types for the labelling page: web/labelling.py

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
