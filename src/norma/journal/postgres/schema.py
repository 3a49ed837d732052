"""Making the journal's tables, from the same migrations as SQLite's."""

import re
import zlib

import psycopg

from ..tables import MIGRATIONS
from .pool import Batch

_TYPES = {
    "INTEGER PRIMARY KEY AUTOINCREMENT": "BIGINT PRIMARY KEY GENERATED ALWAYS AS IDENTITY",
    "INTEGER PRIMARY KEY": "BIGINT PRIMARY KEY GENERATED ALWAYS AS IDENTITY",
    "INTEGER": "BIGINT",
    "REAL": "DOUBLE PRECISION",
    "BLOB": "BYTEA",
    "TEXT": 'TEXT COLLATE "C"',
    "WITHOUT ROWID": "",
}
_OWN_TABLES = """
    CREATE TABLE journal_version (version BIGINT NOT NULL);
    INSERT INTO journal_version VALUES (0);
    CREATE TABLE leases (
        holder  TEXT PRIMARY KEY,
        renewed TIMESTAMPTZ NOT NULL,
        lasts   INTERVAL NOT NULL
    )
"""
_TABLES = """
    SELECT relname FROM pg_namespace n LEFT JOIN pg_class ON relnamespace = n.oid WHERE nspname = ?
"""


def migrate(db: Batch, schema: str) -> None:
    """A journal that is up to date needs no right to create anything."""
    db.execute("SELECT pg_advisory_xact_lock(?)", (zlib.crc32(f"norma {schema}".encode()),))
    tables = {name for (name,) in db.execute(_TABLES, (schema,)).fetchall()}
    if not tables:
        db.script(f'CREATE SCHEMA "{schema}"')
    if "journal_version" not in tables:
        if tables - {None}:
            raise psycopg.Error(f"the schema {schema} has another program's tables (see schema=)")
        db.script(_OWN_TABLES)
    ((version,),) = db.script("SELECT version FROM journal_version").fetchall()
    scripts = {int(file.name.partition("_")[0]): file for file in MIGRATIONS.glob("[0-9]*.sql")}
    if version > max(scripts):
        raise psycopg.Error(f"it has version {version}, so upgrade this program")
    for number in sorted(number for number in scripts if number > version):
        script = scripts[number].read_text(encoding="utf-8")
        db.script(re.sub(rf"\b({'|'.join(_TYPES)})\b", lambda word: _TYPES[word[0]], script))
        db.execute("UPDATE journal_version SET version = ?", (number,))
