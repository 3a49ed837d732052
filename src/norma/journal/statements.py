"""The journal's SQL, which both SQLite and PostgreSQL understand."""

PATH_TO_LEAF = """
    WITH RECURSIVE path(id, parent, session, at, kind, fact) AS (
        SELECT id, parent, session, at, kind, fact FROM entries
        WHERE id = (SELECT leaf FROM sessions WHERE id = ?)
        UNION ALL
        SELECT e.id, e.parent, e.session, e.at, e.kind, e.fact
        FROM entries e JOIN path ON e.id = path.parent
        WHERE e.id < path.id AND path.kind != ? AND path.id != ?
    ) SELECT * FROM path
"""
LEAF_IS_MISSING = """
    SELECT 1 FROM sessions s
    WHERE id = ? AND leaf IS NOT NULL AND NOT EXISTS (SELECT 1 FROM entries e WHERE e.id = s.leaf)
"""
SCAN = """
    SELECT e.id, s.id, e.at, e.fact FROM entries e CROSS JOIN sessions s
    WHERE s.key = e.session AND s.id IS NOT NULL AND e.id > ? AND e.at >= ? AND e.kind IN ({})
    ORDER BY e.id LIMIT ?
"""
NAME = "SELECT id FROM sessions WHERE key = ?"

_LISTED = """
    SELECT id, title, root, parent, reason, holder, created, updated FROM sessions
    WHERE leaf IS NOT NULL
"""
ABOUT = _LISTED + "AND id = ?"
SESSIONS = _LISTED + "AND {} ORDER BY updated DESC, key DESC LIMIT ?"

HOLDER = "SELECT holder, epoch FROM sessions WHERE id = ?"
CLAIM = """
    INSERT INTO sessions (id, epoch, holder, created, updated, root, parent)
    VALUES (?, ?, ?, ?, ?, ?, ?)
    ON CONFLICT (id) DO UPDATE SET epoch = excluded.epoch, holder = excluded.holder,
        root = coalesce(excluded.root, sessions.root),
        parent = coalesce(excluded.parent, sessions.parent)
    WHERE sessions.epoch = excluded.epoch - 1
"""
RELEASE = "UPDATE sessions SET holder = NULL WHERE id = ? AND epoch = ? AND holder = ?"

APPEND = """
    INSERT INTO entries (session, parent, at, kind, fact)
    SELECT key, coalesce(?, leaf), ?, ?, ? FROM sessions WHERE id = ? AND epoch = ?{} RETURNING id
"""
MOVE_LEAF = "UPDATE sessions SET leaf = ?, updated = ? WHERE id = ?"
LABELS = "SELECT title, reason FROM sessions WHERE id = ?"
RELABEL = "UPDATE sessions SET title = ?, reason = ? WHERE id = ?"

SNAPSHOT = """
    SELECT entry, state FROM snapshots
    WHERE session = (SELECT key FROM sessions WHERE id = ?) AND layout = ?
"""
KEEP_SNAPSHOT = """
    INSERT INTO snapshots (session, entry, layout, state)
    SELECT key, leaf, ?, ? FROM sessions s JOIN entries e ON e.id = leaf
    WHERE s.id = ? AND epoch = ? AND e.at = ?
    ON CONFLICT (session) DO UPDATE
    SET entry = excluded.entry, layout = excluded.layout, state = excluded.state
"""
DROP_SNAPSHOT = "DELETE FROM snapshots WHERE session = (SELECT key FROM sessions WHERE id = ?)"

STILL_THERE = "SELECT 1 FROM entries WHERE id = ? AND at = ?"
GRAFT = """
    UPDATE sessions SET leaf = ?, base = coalesce(base, ?), title = ? WHERE id = ? AND epoch = ?
"""
TOUCH = "UPDATE sessions SET updated = ? WHERE id = ?"

BURY = """
    UPDATE sessions SET id = NULL, leaf = NULL, base = NULL, holder = NULL, parent = NULL,
        root = NULL, title = NULL, reason = NULL
    WHERE id = ? AND epoch = ?
"""
ERASE_ENTRIES = """
    WITH RECURSIVE shared(id) AS (
        SELECT base FROM sessions WHERE base IS NOT NULL
        UNION
        SELECT e.parent FROM entries e JOIN shared ON e.id = shared.id WHERE e.parent IS NOT NULL
    )
    DELETE FROM entries
    WHERE session IN (SELECT key FROM sessions WHERE id IS NULL)
    AND id NOT IN (SELECT id FROM shared)
"""
ERASE_SESSIONS = """
    DELETE FROM sessions
    WHERE id IS NULL AND NOT EXISTS (SELECT 1 FROM entries WHERE session = sessions.key)
"""

POST = "INSERT INTO inbox (session, note) SELECT key, ? FROM sessions WHERE id = ?"
INBOX = """
    SELECT id, note FROM inbox WHERE session = (SELECT key FROM sessions WHERE id = ?) ORDER BY id
"""
DISCARD = "DELETE FROM inbox WHERE id = ?"
EMPTY_INBOX = "DELETE FROM inbox WHERE session = (SELECT key FROM sessions WHERE id = ?)"
