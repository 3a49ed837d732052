-- It only adds, so a process of an earlier release that has the journal open goes on working.
ALTER TABLE sessions ADD COLUMN owner TEXT;
ALTER TABLE sessions ADD COLUMN labels TEXT;  -- a JSON object, or NULL for none

CREATE INDEX sessions_by_owner ON sessions (owner) WHERE owner IS NOT NULL;
CREATE INDEX forks ON sessions (base) WHERE base IS NOT NULL;

ALTER TABLE budgets ADD COLUMN owner TEXT;
ALTER TABLE budgets ADD COLUMN told TEXT;     -- the alerts that were given, with spaces between

CREATE INDEX budgets_by_owner ON budgets (owner) WHERE owner IS NOT NULL;

-- What the asks of expired sessions cost. It holds nothing that was said.
CREATE TABLE expired_asks (
    id     INTEGER PRIMARY KEY,
    ask    TEXT NOT NULL UNIQUE,
    at     REAL NOT NULL,
    owner  TEXT,
    record BLOB NOT NULL                      -- JSON
);

CREATE INDEX expired_asks_by_owner ON expired_asks (owner, id) WHERE owner IS NOT NULL;
