-- What a long session's entries come to, so that opening it need not read them. Only a cache.
CREATE TABLE snapshots (
    session BIGINT PRIMARY KEY,
    entry   BIGINT NOT NULL,             -- the last entry that it includes
    layout  BIGINT NOT NULL,             -- one of another layout is not used
    state   BLOB NOT NULL                -- JSON
);
