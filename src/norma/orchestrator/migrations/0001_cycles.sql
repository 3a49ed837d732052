CREATE TABLE runs (
    run_id TEXT PRIMARY KEY,
    task_id TEXT NOT NULL,
    goal TEXT NOT NULL,
    base TEXT NOT NULL,
    start TEXT NOT NULL,  -- The latest commit of the base that the task's branch has.
    created_at TEXT NOT NULL,
    status TEXT NOT NULL DEFAULT 'running',
    phase TEXT NOT NULL DEFAULT 'setup',
    iteration INTEGER NOT NULL DEFAULT 0,
    verdict TEXT,
    message TEXT NOT NULL DEFAULT '',
    cost_micros INTEGER DEFAULT 0,  -- NULL is unknown.
    ended_at TEXT
);
CREATE INDEX runs_by_task ON runs (task_id);

CREATE TABLE steps (
    run_id TEXT NOT NULL REFERENCES runs ON DELETE CASCADE,
    step_index INTEGER NOT NULL,
    role TEXT NOT NULL,
    iteration INTEGER NOT NULL,
    started_at TEXT NOT NULL,
    status TEXT NOT NULL DEFAULT 'running',
    summary TEXT NOT NULL DEFAULT '',
    ended_at TEXT,
    PRIMARY KEY (run_id, step_index)
);

CREATE TABLE events (
    seq INTEGER PRIMARY KEY,
    run_id TEXT NOT NULL REFERENCES runs ON DELETE CASCADE,
    ts TEXT NOT NULL,
    type TEXT NOT NULL,
    message TEXT NOT NULL
);
CREATE INDEX events_by_run ON events (run_id);
