-- For SQLite and for PostgreSQL. `queue` is a cluster's workspace, and '' in a project's own file.
CREATE TABLE jobs (
    id      TEXT PRIMARY KEY,
    queue   TEXT NOT NULL,
    place   INTEGER NOT NULL,
    owner   TEXT NOT NULL,  -- the name of an embedded host's lock, if one has taken it
    mailbox TEXT NOT NULL,
    origin  TEXT NOT NULL,
    version INTEGER NOT NULL,  -- raised by each change
    status  TEXT NOT NULL,
    due     REAL NOT NULL,
    ended   REAL NOT NULL,
    starts  INTEGER NOT NULL,
    job     BLOB NOT NULL
);
CREATE INDEX jobs_in_order ON jobs (queue, place);
CREATE INDEX jobs_by_status ON jobs (queue, status, owner, place);
CREATE INDEX jobs_by_mailbox ON jobs (queue, mailbox, status, place);
CREATE INDEX jobs_by_origin ON jobs (origin) WHERE origin != '';

CREATE TABLE pauses (queue TEXT PRIMARY KEY, who TEXT NOT NULL, why TEXT NOT NULL);
