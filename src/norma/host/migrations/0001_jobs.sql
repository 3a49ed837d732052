CREATE TABLE jobs (
    id TEXT PRIMARY KEY,
    place INTEGER NOT NULL,
    owner TEXT NOT NULL,  -- The name of a host's lock, or '' if no host has taken it.
    session TEXT NOT NULL,
    origin TEXT NOT NULL,
    status TEXT NOT NULL,
    due REAL NOT NULL,
    ended REAL NOT NULL,
    starts INTEGER NOT NULL,
    job BLOB NOT NULL
);
CREATE INDEX jobs_in_order ON jobs (place);
CREATE INDEX jobs_by_status ON jobs (status, owner, place);
CREATE INDEX jobs_by_session ON jobs (session, status, place);
CREATE INDEX jobs_by_origin ON jobs (origin) WHERE origin != '';

CREATE TABLE pause (one INTEGER PRIMARY KEY CHECK (one = 1), who TEXT NOT NULL, why TEXT NOT NULL);
