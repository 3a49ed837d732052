CREATE TABLE budgets (
    name        TEXT PRIMARY KEY,
    cost        BIGINT NOT NULL,         -- micro-dollars, as are the other amounts
    per         TEXT NOT NULL,           -- hour, day, week, month, or empty for all time
    pinned      INTEGER NOT NULL,        -- 1 if `norma budget set` gave the limit, so code cannot raise it
    since       BIGINT NOT NULL,         -- the start of the period that `spent` is for
    spent       BIGINT NOT NULL,
    unconfirmed BIGINT NOT NULL,
    held        BIGINT NOT NULL
) WITHOUT ROWID;

CREATE TABLE holds (
    id     TEXT PRIMARY KEY,
    holder TEXT NOT NULL,
    names  TEXT NOT NULL,                -- the budgets that it is held in, one a line
    amount BIGINT NOT NULL,
    at     BIGINT NOT NULL
) WITHOUT ROWID;
