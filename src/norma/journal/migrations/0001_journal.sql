CREATE TABLE sessions (
    key     INTEGER PRIMARY KEY AUTOINCREMENT,
    id      TEXT UNIQUE,                 -- NULL once deleted, while a fork needs some of its entries
    leaf    INTEGER,                     -- the newest entry of the current branch
    base    INTEGER,                     -- for a fork, the last entry that it shares
    epoch   INTEGER NOT NULL DEFAULT 0,  -- raised by each claim; a writer with an older one is refused
    holder  TEXT,                        -- the lock file of the process that claimed it
    parent  TEXT,                        -- for a subagent, the id of the session that called it
    root    TEXT,
    title   TEXT,
    reason  TEXT,                        -- how its last run ended, if it has
    created REAL NOT NULL,
    updated REAL NOT NULL
);

CREATE INDEX subagents ON sessions (parent) WHERE parent IS NOT NULL;

CREATE TABLE entries (
    id      INTEGER PRIMARY KEY,
    session INTEGER NOT NULL,
    parent  INTEGER,
    at      REAL NOT NULL,
    kind    TEXT NOT NULL,               -- the fact's "type"
    fact    BLOB NOT NULL                -- JSON
);

CREATE INDEX entries_by_session ON entries (session);

CREATE TABLE inbox (
    id      INTEGER PRIMARY KEY AUTOINCREMENT,
    session INTEGER NOT NULL,
    note    BLOB NOT NULL
);

CREATE INDEX inbox_by_session ON inbox (session);
