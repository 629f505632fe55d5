"""The spool's schema, as the scripts that lead to it. Add a script to change it, and never edit one."""

_FIRST = """
CREATE TABLE traces (
    id INTEGER PRIMARY KEY,
    rule TEXT NOT NULL,
    window_id INTEGER NOT NULL,
    key TEXT NOT NULL,
    progress INTEGER NOT NULL,
    due_at REAL NOT NULL,
    size INTEGER NOT NULL DEFAULT 0,
    UNIQUE (window_id, key, rule)
);
CREATE INDEX traces_by_due ON traces (window_id, rule, due_at);

CREATE TABLE parts (
    id INTEGER PRIMARY KEY,
    trace_id INTEGER NOT NULL REFERENCES traces ON DELETE CASCADE,
    hash TEXT NOT NULL,
    body TEXT NOT NULL,
    UNIQUE (trace_id, hash)
);
CREATE TRIGGER count_part AFTER INSERT ON parts
BEGIN UPDATE traces SET size = size + length(new.body) WHERE id = new.trace_id; END;

CREATE TABLE windows (
    id INTEGER PRIMARY KEY AUTOINCREMENT,
    rule TEXT NOT NULL,
    key TEXT NOT NULL,
    starts_at INTEGER NOT NULL,
    ends_at INTEGER NOT NULL,
    refused INTEGER NOT NULL,
    finished INTEGER NOT NULL DEFAULT 0,
    paid_usd REAL NOT NULL DEFAULT 0
);
CREATE INDEX windows_by_rule ON windows (rule, finished, starts_at);

CREATE TABLE refusals (
    rule TEXT NOT NULL,
    starts_at INTEGER NOT NULL,
    requests INTEGER NOT NULL,
    PRIMARY KEY (rule, starts_at)
) WITHOUT ROWID;

CREATE TABLE webhooks (
    id INTEGER PRIMARY KEY,
    rule TEXT NOT NULL,
    key TEXT NOT NULL,
    body TEXT NOT NULL,
    created_at REAL NOT NULL,
    attempts INTEGER NOT NULL DEFAULT 0,
    next_at REAL NOT NULL
);
"""

# A window now exists while it is open, and a trace stays in the spool after it is scored.
_OPEN_WINDOWS = """
DROP TRIGGER count_part;
DROP INDEX traces_by_due;
ALTER TABLE parts RENAME TO old_parts;
ALTER TABLE traces RENAME TO old_traces;

CREATE TABLE traces (
    id INTEGER PRIMARY KEY,
    rule TEXT NOT NULL,
    key TEXT NOT NULL,
    otel_id TEXT NOT NULL,
    progress INTEGER NOT NULL,
    due_at REAL NOT NULL,
    window_id INTEGER, -- NULL until it is due
    is_open INTEGER NOT NULL DEFAULT 1, -- whether it still takes parts
    ready_at REAL, -- NULL while the store has all of its parts
    size INTEGER NOT NULL DEFAULT 0,
    remarks TEXT,
    why_unreadable TEXT
);
CREATE UNIQUE INDEX open_traces ON traces (key, rule) WHERE is_open;
CREATE INDEX traces_by_due ON traces (window_id, rule, due_at);
CREATE INDEX traces_by_ready ON traces (window_id, ready_at) WHERE ready_at NOT NULL;
CREATE INDEX traces_by_remarks ON traces (window_id, remarks) WHERE remarks NOT NULL;

CREATE TABLE parts (
    id INTEGER PRIMARY KEY,
    trace_id INTEGER NOT NULL REFERENCES traces ON DELETE CASCADE,
    hash TEXT NOT NULL,
    body TEXT NOT NULL,
    UNIQUE (trace_id, hash)
);

INSERT INTO traces (id, rule, key, otel_id, progress, due_at, window_id, is_open, ready_at, size)
SELECT id, rule, key, (SELECT json_extract(body, '$[0]') FROM old_parts WHERE trace_id = old_traces.id),
       progress, due_at, nullif(window_id, 0), window_id = 0, 0, size
FROM old_traces;
INSERT INTO parts SELECT * FROM old_parts;
DROP TABLE old_parts;
DROP TABLE old_traces;

CREATE TRIGGER count_part AFTER INSERT ON parts
BEGIN UPDATE traces SET size = size + length(new.body) WHERE id = new.trace_id; END;

ALTER TABLE windows ADD COLUMN rule_fields TEXT NOT NULL DEFAULT '{}';
ALTER TABLE windows ADD COLUMN early_end TEXT;
ALTER TABLE windows ADD COLUMN is_closed INTEGER NOT NULL DEFAULT 1;
ALTER TABLE windows ADD COLUMN traces INTEGER NOT NULL DEFAULT 0;
ALTER TABLE windows ADD COLUMN batches INTEGER NOT NULL DEFAULT 0;
"""

MIGRATIONS = [_FIRST, _OPEN_WINDOWS]
