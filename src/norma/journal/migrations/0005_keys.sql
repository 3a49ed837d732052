-- The keys of `norma proxy`. A key itself is never stored.
CREATE TABLE proxy_keys (
    name    TEXT PRIMARY KEY,
    digest  TEXT NOT NULL UNIQUE,             -- SHA-256, in hex
    budget  TEXT NOT NULL,
    models  TEXT NOT NULL,                    -- patterns, one a line; empty for all
    made    REAL NOT NULL,
    stopped TEXT                              -- why it is refused, or NULL
) WITHOUT ROWID;

-- What providers keep for each key: responses, their items, files and batches.
CREATE TABLE proxy_stored (
    id       TEXT PRIMARY KEY,
    key_name TEXT NOT NULL,
    tokens   INTEGER,                         -- NULL if its size is unknown
    expires  REAL                             -- NULL if it is kept until it is deleted
) WITHOUT ROWID;

CREATE INDEX proxy_stored_by_expiry ON proxy_stored (expires) WHERE expires IS NOT NULL;
