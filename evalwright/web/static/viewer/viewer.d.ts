// The types of the viewer's own scripts. Each group names the Python that gives its data.

// ---- Screens

/** What is on the screen. It is kept in the address, after the "#". The results page adds its own parameters. */
interface Route {
  token?: string;
  agent?: string;
  cursor?: string;
  /** "label" for the list of runs without results. */
  mode?: string;
  run?: string;
  baseline?: string;
  /** The run that is being labelled. */
  labelling?: string;
  judge?: string;
  order?: string;
  trial?: string;
}

interface ViewerScreen {
  node: HTMLElement;
  title: string;
  /** For the top bar. */
  links?: HTMLElement;
  /** Called at once, and then about every second. */
  poll(): Promise<void>;
  /** Shows another address without a new screen, if it can. */
  follows?(route: Route): boolean;
  onKey?(event: KeyboardEvent): void;
  close?(): void;
}

// ---- Results: web/results.py

interface GitState {
  commit?: string;
  branch?: string;
  dirty: boolean;
}

/** A row of list_runs. */
interface RunRow extends Partial<Record<Outcome, number>> {
  run_id: string;
  status: string;
  type: string;
  name?: string;
  note?: string;
  agents: string[];
  variant?: string;
  total: number;
  pass_rate: number | null;
  interval?: Interval;
  scores?: Record<string, MeanScore | undefined>;
  cost_usd?: number;
  mean_latency_ms?: number;
  tests_changed?: object;
  created_at: string;
  git?: GitState;
  baseline?: string;
  stop_reason?: string;
}

interface RunList {
  items: RunRow[];
  total: number;
  next_cursor: string | null;
  left_out?: Record<string, number>;
  warnings?: string[];
}

interface HomeRun extends RunRow {
  /** Higher for a later run. */
  sequence: number;
  /** The name of its first candidate's agent. */
  agent: string;
  selectors: string[];
}

interface HomeReply extends RunList {
  items: HomeRun[];
  agents: string[];
}

interface TrendMeasure {
  name: string;
  format: Format;
  isRate?: boolean;
  read(run: RunRow): { value: Maybe<number>; interval?: Interval };
}

/** The reply of get_run. */
interface RunStatus {
  run_id: string;
  name?: string;
  agent?: string;
  status: string;
  summary: Summary;
  variants?: { name: string; summary: Summary }[];
  baseline?: { summary: Summary };
}

interface OfResults {
  run: string;
  baseline?: string;
}

// ---- Labelling: web/labelling.py, labelled_trials.py and label_progress.py

interface OfRun {
  run_id: string;
  grader?: string;
}

interface OfTrial {
  trial_id: string;
  grader?: string;
}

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

interface Answer {
  verdict?: "pass" | "fail" | "withdrawn";
  rating?: number | null;
  choice?: "A" | "B" | "tie";
}

interface OfferedAnswer {
  key: string;
  text: string;
  answer: Answer;
}

interface Label extends Answer {
  why: string;
  after_verdict?: boolean;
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
  by: string;
  run: RunProgress & { judges: string[]; pairwise: string[] };
  items: TrialListItem[];
  more: boolean;
}

/** What a judge was asked. A pairwise one has no target. */
interface Question {
  criterion: string;
  reference?: string;
  target?: string;
  tool?: string | null;
  argument?: string | null;
  calls?: string;
  step: string | null;
  negate?: boolean;
  scale: [rating: number, text: string][];
}

interface LabellingCard extends TrialCard {
  question?: Question;
  /** For a pairwise judge, A and B. */
  pair?: [TrialCard, TrialCard];
  /** Whether this person has been shown the verdict. */
  seen: boolean;
  /** Whether the random order has offered it. */
  drawn: boolean;
  label: Label | null;
  /** Why it cannot be labelled. */
  closed: string | null;
  verdict?: TrialVerdict;
  /** Which of the pair is the candidate. It comes with the verdict. */
  candidate?: string;
}

interface LabelProgress {
  labelled: number;
  total: number;
  go_on_at: string | null;
}

interface CalibrationProgress {
  needed: number;
  labels: number;
  sampled_tests: number;
  after_verdict: number;
  judge?: { status: string; agreement: number | null; kappa: number | null };
  kappa_needed?: number;
}

interface OutboxEntry {
  subject: OfTrial;
  test: string;
  label: Label | null;
  sender: string;
  sequence: number;
  /** Why the last try failed. */
  problem?: string;
  isRefused?: boolean;
}

interface SessionListener {
  changed(): void;
  arrived(trialId: string, inHistory: "push" | "replace"): void;
}

interface PanelState {
  card: LabellingCard | null;
  message: string;
  cleared: string;
  hasDraft: boolean;
}

interface LabelListState {
  items: TrialListItem[];
  currentId?: string;
  isPairwise: boolean;
  hasEarlier: boolean;
  hasLater: boolean;
}

interface GoalsState {
  progress?: LabelProgress;
  calibration: CalibrationProgress | null;
}

/** The request and the reply of each route under /api/. */
interface Api {
  home: { request: { agent?: string; cursor?: string }; reply: HomeReply };
  trend: { request: { agent: string }; reply: RunList };
  status: { request: OfResults; reply: RunStatus };
  locate: { request: OfTrial; reply: { run_id: string } };
  overview: { request: OfResults; reply: Overview };
  details: { request: OfResults; reply: Details };
  table: { request: OfResults & { filter: object; offset: number; limit: number }; reply: TrialRows };
  card: { request: OfTrial; reply: GradedCard };
  shown: { request: { trial_ids: string[]; tests: Sighting[] }; reply: object };
  counterpart: { request: OfResults & OfTrial; reply: { counterpart: Counterpart | null } };

  runs: { request: { cursor?: string }; reply: { items: ListedRun[]; next_cursor: string | null } };
  trials: { request: OfRun & { after: number }; reply: TrialPage };
  progress: { request: OfRun; reply: LabelProgress };
  calibration: { request: OfRun; reply: { calibration: CalibrationProgress | null } };
  trial: { request: OfTrial & { reveal?: boolean }; reply: LabellingCard };
  label: {
    request: OfTrial & Answer & { why?: string; sender: string; sequence: number; reveal: boolean };
    reply: LabellingCard;
  };
  draw: { request: OfRun; reply: { trial_id: string | null } };
}
