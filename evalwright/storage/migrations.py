"""The store's tables, as a list of migrations. The format's version is the number of them that have been applied.

Never edit a migration, since stores exist that have had it: append a new one. Its statements are split at each
semicolon that ends a line. `pruning` must say what becomes of a new table.

| Table           | A row is                                                                                |
|-----------------|-----------------------------------------------------------------------------------------|
| definitions     | A named agent, test, grader, suite or the like, with the number of its latest version   |
| versions        | One immutable spec of a definition                                                      |
| blobs           | The content of a source file or of a test's frozen graders, under its hash              |
| tags            | A tag of a test's latest version                                                        |
| links           | A test in a suite, or a test or suite that an agent runs by default                     |
| runs            | A run. `ref` is the id that users see                                                   |
| variants        | One configuration of an agent in a run                                                  |
| totals          | The running totals of one variant                                                       |
| run_suites      | A suite that had a test in a run                                                        |
| run_tests       | A version of a test at its position in a run, with the hash of its frozen graders       |
| transcripts     | All that happened in a trial. Trials of several runs may share one                      |
| trials          | One variant, test and repetition of a run. `outcome` is an index into `OUTCOMES`        |
| scores          | One grader's score of one attempt at a trial                                            |
| votes           | A judge's vote on a transcript, kept for reuse                                          |
| corrections     | A correction of a transcript, filed under a key of its test                             |
| heirs           | A promoted test's key, and a key whose corrections it inherits                          |
| recordings      | The transcript that a promoted test was made from                                       |
| draws           | A transcript that was offered for labelling in a random sample                          |
| sightings       | That the viewer showed a person the verdict on an output                                |
| pins            | A change in which version of an agent is in use                                         |
| seen_records    | The hash of a log record that was imported for an agent                                 |
| call_recordings | A transcript with model calls that its test and repetition can reuse                    |
| events          | An entry in a run's log                                                                 |

A trial with a negative `variant` is a rerun. `fragments.stored_variant` says why.
"""

APPLICATION_ID = 0x4556_5752
"""The letters EVWR, which mark an SQLite file as a store."""

_FIRST = """
CREATE TABLE definitions (
    id INTEGER PRIMARY KEY,
    ref TEXT NOT NULL UNIQUE,
    kind TEXT NOT NULL,
    name TEXT NOT NULL,
    folded_name TEXT NOT NULL,
    version INTEGER NOT NULL,
    archived INTEGER NOT NULL DEFAULT 0,
    holdout INTEGER NOT NULL DEFAULT 0,
    holdout_runs INTEGER NOT NULL DEFAULT 0
);
CREATE INDEX definitions_held_out ON definitions (id) WHERE holdout;
CREATE INDEX definitions_by_name ON definitions (kind, folded_name);

CREATE TABLE versions (
    id INTEGER PRIMARY KEY,
    definition_id INTEGER NOT NULL REFERENCES definitions,
    version INTEGER NOT NULL,
    hash TEXT NOT NULL,
    input_hash TEXT,
    grading_hash TEXT,
    created_at REAL NOT NULL,
    sources TEXT NOT NULL,
    spec TEXT NOT NULL,
    UNIQUE (definition_id, version)
);

CREATE TABLE blobs (hash TEXT PRIMARY KEY, content BLOB NOT NULL);

CREATE TABLE tags (
    test_id INTEGER NOT NULL REFERENCES definitions,
    tag TEXT NOT NULL,
    PRIMARY KEY (test_id, tag)
) WITHOUT ROWID;
CREATE INDEX tags_by_tag ON tags (tag);

CREATE TABLE links (
    owner_id INTEGER NOT NULL REFERENCES definitions,
    member_id INTEGER NOT NULL REFERENCES definitions,
    PRIMARY KEY (owner_id, member_id)
) WITHOUT ROWID;
CREATE INDEX links_by_member ON links (member_id);

CREATE TABLE runs (
    id INTEGER PRIMARY KEY AUTOINCREMENT,
    ref TEXT NOT NULL UNIQUE,
    type TEXT NOT NULL,
    status TEXT NOT NULL,
    stop_reason TEXT,
    name TEXT,
    note TEXT,
    settings TEXT NOT NULL,
    warnings TEXT NOT NULL DEFAULT '[]',
    rescore_of TEXT REFERENCES runs (ref),
    idempotency_key TEXT UNIQUE,
    request_hash TEXT,
    owner TEXT,
    lease_until REAL,
    cancel_requested INTEGER NOT NULL DEFAULT 0,
    created_at REAL NOT NULL,
    ended_at REAL
);
CREATE INDEX runs_by_status ON runs (status);

CREATE TABLE variants (
    run_id INTEGER NOT NULL REFERENCES runs,
    number INTEGER NOT NULL,
    name TEXT NOT NULL,
    agent_id INTEGER NOT NULL REFERENCES definitions,
    agent_version INTEGER,
    hash TEXT,
    levels TEXT NOT NULL,
    sources TEXT NOT NULL,
    spec TEXT,
    PRIMARY KEY (run_id, number)
);
CREATE INDEX variants_by_agent ON variants (agent_id);
CREATE INDEX variants_by_hash ON variants (hash);

CREATE TABLE totals (
    run_id INTEGER NOT NULL REFERENCES runs,
    variant INTEGER NOT NULL,
    failures INTEGER NOT NULL,
    body TEXT NOT NULL,
    PRIMARY KEY (run_id, variant)
);

CREATE TABLE run_suites (
    run_id INTEGER NOT NULL REFERENCES runs,
    suite_id INTEGER NOT NULL REFERENCES definitions,
    PRIMARY KEY (run_id, suite_id)
) WITHOUT ROWID;

CREATE TABLE run_tests (
    run_id INTEGER NOT NULL REFERENCES runs,
    position INTEGER NOT NULL,
    version_id INTEGER NOT NULL REFERENCES versions,
    grading TEXT NOT NULL REFERENCES blobs,
    PRIMARY KEY (run_id, position)
) WITHOUT ROWID;

CREATE TABLE transcripts (id INTEGER PRIMARY KEY AUTOINCREMENT, body TEXT NOT NULL);

CREATE TABLE trials (
    run_id INTEGER NOT NULL REFERENCES runs,
    number INTEGER NOT NULL,
    variant INTEGER NOT NULL,
    position INTEGER NOT NULL,
    repetition INTEGER NOT NULL,
    attempt INTEGER NOT NULL DEFAULT 0,
    outcome INTEGER NOT NULL,
    reason TEXT NOT NULL DEFAULT '',
    transcript_id INTEGER REFERENCES transcripts,
    imported_pass INTEGER,
    corrected_by TEXT,
    reused INTEGER NOT NULL DEFAULT 0,
    faulted INTEGER NOT NULL DEFAULT 0,
    latency_ms REAL,
    cost_usd REAL,
    tokens INTEGER,
    PRIMARY KEY (run_id, number)
) WITHOUT ROWID;
CREATE INDEX trials_by_outcome ON trials (run_id, outcome, number, variant);
CREATE INDEX trials_by_test ON trials (run_id, position, variant);
CREATE INDEX trials_by_transcript ON trials (transcript_id) WHERE transcript_id NOT NULL;

CREATE TABLE scores (
    run_id INTEGER NOT NULL,
    trial INTEGER NOT NULL,
    attempt INTEGER NOT NULL,
    position INTEGER NOT NULL,
    grader TEXT NOT NULL,
    body TEXT NOT NULL,
    PRIMARY KEY (run_id, trial, attempt, position),
    FOREIGN KEY (run_id, trial) REFERENCES trials
) WITHOUT ROWID;

CREATE TABLE votes (
    transcript_id INTEGER NOT NULL REFERENCES transcripts,
    key TEXT NOT NULL,
    body TEXT NOT NULL,
    PRIMARY KEY (transcript_id, key)
) WITHOUT ROWID;

CREATE TABLE corrections (
    id INTEGER PRIMARY KEY AUTOINCREMENT,
    run_id INTEGER NOT NULL REFERENCES runs,
    trial INTEGER NOT NULL,
    transcript_id INTEGER NOT NULL REFERENCES transcripts,
    test_key TEXT NOT NULL,
    scope TEXT NOT NULL,
    body TEXT NOT NULL
);
CREATE INDEX corrections_by_transcript ON corrections (transcript_id);
CREATE INDEX corrections_by_test ON corrections (test_key);

CREATE TABLE heirs (test_key TEXT NOT NULL, ancestor TEXT NOT NULL, PRIMARY KEY (test_key, ancestor)) WITHOUT ROWID;

CREATE TABLE recordings (test_key TEXT PRIMARY KEY, transcript_id INTEGER NOT NULL REFERENCES transcripts);

CREATE TABLE draws (
    transcript_id INTEGER NOT NULL REFERENCES transcripts,
    grader TEXT NOT NULL,
    PRIMARY KEY (transcript_id, grader)
) WITHOUT ROWID;

CREATE TABLE pins (
    id INTEGER PRIMARY KEY,
    agent_id INTEGER NOT NULL REFERENCES definitions,
    segment TEXT NOT NULL,
    version INTEGER,
    note TEXT NOT NULL,
    channel TEXT NOT NULL,
    at REAL NOT NULL
);
CREATE INDEX pins_by_agent ON pins (agent_id);

CREATE TABLE seen_records (
    agent_id INTEGER NOT NULL REFERENCES definitions,
    key TEXT NOT NULL,
    PRIMARY KEY (agent_id, key)
) WITHOUT ROWID;

CREATE TABLE events (
    run_id INTEGER NOT NULL REFERENCES runs,
    number INTEGER NOT NULL,
    at REAL NOT NULL,
    type TEXT NOT NULL,
    trial INTEGER,
    transcript_id INTEGER REFERENCES transcripts,
    detail TEXT NOT NULL,
    PRIMARY KEY (run_id, number)
) WITHOUT ROWID;
"""

# Runs of format 1 keep NULL and an empty list in the new columns. `core.notices.stored_notice` reads those.
_SECOND = """
ALTER TABLE runs ADD COLUMN stop_code TEXT;
ALTER TABLE runs ADD COLUMN warning_codes TEXT NOT NULL DEFAULT '[]';

CREATE TABLE call_recordings (
    transcript_id INTEGER PRIMARY KEY REFERENCES transcripts,
    test_id INTEGER NOT NULL REFERENCES definitions,
    repetition INTEGER NOT NULL,
    calls_hash TEXT NOT NULL
);
CREATE INDEX call_recordings_by_test ON call_recordings (test_id, repetition);
"""

_THIRD = """
CREATE TABLE sightings (
    person TEXT NOT NULL,
    test_key TEXT NOT NULL,
    output TEXT NOT NULL,
    grader TEXT NOT NULL,
    PRIMARY KEY (person, test_key, output, grader)
) WITHOUT ROWID;
"""

MIGRATIONS: list[str] = [_FIRST, _SECOND, _THIRD]
