-- What a waiting job waits for, so that it can be woken without being read.
ALTER TABLE jobs ADD COLUMN waits_in TEXT NOT NULL DEFAULT '';  -- a session's id
ALTER TABLE jobs ADD COLUMN wait BLOB;  -- JSON. NULL in a waiting job that version 1 stored
ALTER TABLE jobs ADD COLUMN since REAL;  -- when it got its status. NULL if version 1 stored that
CREATE INDEX jobs_by_session ON jobs (waits_in) WHERE status = 'waiting';
CREATE INDEX jobs_by_time ON jobs (queue, due) WHERE status = 'waiting';
