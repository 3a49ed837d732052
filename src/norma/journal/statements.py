"""The journal's SQL, which both SQLite and PostgreSQL understand."""

from collections.abc import Sized


def marks(values: Sized) -> str:
    """A placeholder for each value."""
    return ", ".join("?" * len(values))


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
SCAN_SESSION = """
    SELECT e.id, s.id, e.at, e.fact FROM sessions s CROSS JOIN entries e
    WHERE s.id = ? AND e.session = s.key AND e.id > ? AND e.at >= ? AND e.kind IN ({})
    ORDER BY e.id LIMIT ?
"""
NAME = "SELECT id FROM sessions WHERE key = ?"

_LISTED = """
    SELECT id, title, root, parent, reason, holder, created, updated, owner, labels FROM sessions
    WHERE leaf IS NOT NULL
"""
ABOUT = _LISTED + "AND id = ?"
SESSIONS = _LISTED + "AND {} ORDER BY updated DESC, key DESC LIMIT ?"

HAS_LABEL = "replace(labels, ?, '') != labels"
"""Takes one pair as JSON. A label's name has no quote, so nothing else can look like it."""
OWNED = "SELECT id FROM sessions WHERE owner = ? AND id IS NOT NULL ORDER BY key"
TENANCY = """
    SELECT owner, labels FROM sessions WHERE id = ? AND (leaf IS NOT NULL OR owner IS NOT NULL)
"""

HOLDER = "SELECT holder, epoch, leaf, owner, labels FROM sessions WHERE id = ?"
CLAIM = """
    INSERT INTO sessions (id, epoch, holder, created, updated, root, parent, owner, labels)
    VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?)
    ON CONFLICT (id) DO UPDATE SET epoch = excluded.epoch, holder = excluded.holder,
        root = coalesce(excluded.root, sessions.root),
        parent = coalesce(excluded.parent, sessions.parent),
        owner = excluded.owner, labels = excluded.labels
    WHERE sessions.epoch = excluded.epoch - 1
"""
RELEASE = "UPDATE sessions SET holder = NULL WHERE id = ? AND epoch = ? AND holder = ?"

APPEND = """
    INSERT INTO entries (session, parent, at, kind, fact)
    SELECT key, coalesce(?, leaf), ?, ?, ? FROM sessions WHERE id = ? AND epoch = ?{} RETURNING id
"""
MOVE_LEAF = "UPDATE sessions SET leaf = ?, updated = ? WHERE id = ?"
TITLE = "SELECT title, reason FROM sessions WHERE id = ?"
RETITLE = "UPDATE sessions SET title = ?, reason = ? WHERE id = ?"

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
        root = NULL, title = NULL, reason = NULL, owner = NULL, labels = NULL
    WHERE id = ? AND epoch = ?
"""
# The walk stays among buried sessions: what a living one needs of them, its own `base` leads to.
UNNEEDED = """
    WITH RECURSIVE buried(key) AS (SELECT key FROM sessions WHERE id IS NULL),
    shared(id, parent) AS (
        SELECT e.id, e.parent FROM sessions s CROSS JOIN entries e
        WHERE s.base IS NOT NULL AND e.id = s.base AND e.session IN (SELECT key FROM buried)
        UNION
        SELECT e.id, e.parent FROM shared JOIN entries e ON e.id = shared.parent
        WHERE e.session IN (SELECT key FROM buried)
    )
    SELECT id, session FROM entries
    WHERE session IN (SELECT key FROM buried) AND id NOT IN (SELECT id FROM shared)
    ORDER BY id DESC
"""
SIZES = "SELECT id, length(fact) FROM entries WHERE id IN ({})"
FORKED_AT = "SELECT 1 FROM sessions WHERE base IS NOT NULL AND base IN ({})"
# SQLite gives a deleted entry's id to a new one, but never a deleted session's key.
ERASE_ENTRIES = "DELETE FROM entries WHERE id IN ({0}) AND session + 0 IN ({0})"
ERASE_SESSIONS = """
    DELETE FROM sessions
    WHERE id IS NULL AND NOT EXISTS (SELECT 1 FROM entries WHERE session = sessions.key)
"""

# A process of release 0.1.0 buries a session without knowing of these columns.
DISOWN_BURIED = """
    UPDATE sessions SET owner = NULL, labels = NULL
    WHERE id IS NULL AND (owner IS NOT NULL OR labels IS NOT NULL)
"""

KEEP_EXPIRED = """
    INSERT INTO expired_asks (ask, at, owner, record) VALUES (?, ?, ?, ?) ON CONFLICT DO NOTHING
"""
EXPIRED = "SELECT id, record FROM expired_asks WHERE id > ? AND at >= ? {} ORDER BY id LIMIT ?"
ERASE_EXPIRED = """
    DELETE FROM expired_asks WHERE id IN (SELECT id FROM expired_asks WHERE owner = ? LIMIT ?)
"""

POST = "INSERT INTO inbox (session, note) SELECT key, ? FROM sessions WHERE id = ?{}"
"""It locks the session, so that one session's notes are committed in the order of their ids."""
POSTED = """
    SELECT s.id, i.id FROM inbox i CROSS JOIN sessions s
    WHERE s.key = i.session AND i.id > ? ORDER BY i.id
"""
TIPS = "SELECT id, leaf, reason FROM sessions WHERE leaf IS NOT NULL AND id IN ({})"
UNENDED = "SELECT id, holder FROM sessions WHERE leaf IS NOT NULL AND reason IS NULL AND id IN ({})"
INBOX = """
    SELECT id, note FROM inbox WHERE session = (SELECT key FROM sessions WHERE id = ?) ORDER BY id
"""
DISCARD = "DELETE FROM inbox WHERE id = ?"
EMPTY_INBOX = "DELETE FROM inbox WHERE session = (SELECT key FROM sessions WHERE id = ?)"
