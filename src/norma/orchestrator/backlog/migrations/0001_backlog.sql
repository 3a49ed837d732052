-- Each body is one line of Beads' JSONL, so that fields we do not know survive an import.
CREATE TABLE tasks (id TEXT PRIMARY KEY, body BLOB NOT NULL) WITHOUT ROWID;
