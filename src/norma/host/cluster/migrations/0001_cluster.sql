CREATE TABLE queues (
    workspace TEXT PRIMARY KEY,
    name      TEXT NOT NULL,  -- of its task queue; random, as journals may share a Temporal server
    who       TEXT,           -- who paused it, if anyone has
    why       TEXT
);

CREATE TABLE jobs (
    id        TEXT PRIMARY KEY,
    workspace TEXT NOT NULL,
    place     INTEGER NOT NULL,
    session   TEXT NOT NULL,
    origin    TEXT NOT NULL,
    status    TEXT NOT NULL,
    due       REAL NOT NULL,
    ended     REAL NOT NULL,
    starts    INTEGER NOT NULL,
    version   INTEGER NOT NULL DEFAULT 0,  -- raised by each change
    job       BLOB NOT NULL
);
CREATE INDEX jobs_in_order ON jobs (workspace, place);
CREATE INDEX jobs_by_status ON jobs (workspace, status, place);
CREATE INDEX jobs_by_session ON jobs (workspace, session, status);
CREATE INDEX jobs_by_origin ON jobs (origin) WHERE origin != '';

-- Sessions that Temporal has yet to be told of. A row is written together with the change.
CREATE TABLE unsignalled (
    id        INTEGER PRIMARY KEY,
    workspace TEXT NOT NULL,
    session   TEXT NOT NULL,
    at        TIMESTAMPTZ NOT NULL DEFAULT now()
);
