CREATE TABLE task_queues (
    queue TEXT PRIMARY KEY,
    name  TEXT NOT NULL  -- random, as journals may share a Temporal server
);

-- Mailboxes that Temporal has yet to be told of. A row is written together with the change.
CREATE TABLE unsignalled (
    id      INTEGER PRIMARY KEY,
    queue   TEXT NOT NULL,
    mailbox TEXT NOT NULL,
    tried   TIMESTAMPTZ NOT NULL  -- when a process last set out to tell it
);
