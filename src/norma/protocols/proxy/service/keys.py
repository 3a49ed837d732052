"""The service's keys, and what providers keep for each, as rows of the journal's database."""

import hashlib
import re
import secrets
import time
from collections.abc import Collection, Sequence
from fnmatch import fnmatchcase
from typing import NamedTuple

from ....budgets import accounts
from ....budgets.budget import Budget
from ....core.failures import SetupError
from ....core.text import one_line
from ....journal.database import Database, Transaction
from ....journal.statements import marks
from ..refusals import NotServed
from ..stored import Sizes, StoredThings

REVOKED = "it was revoked"

_NAME = re.compile(r"\w[\w.@+/-]{0,99}")
_COLUMNS = "name, budget, models, made, stopped"
_RESPONSE_SECONDS = 31 * 86_400
"""OpenAI keeps a response for 30 days."""
_AT_ONCE = 500


class ServiceKey(NamedTuple):
    """What is stored of one key."""

    name: str
    budget: str
    models: str
    """The patterns of those that it may use, one a line. Empty for all."""
    made: float
    stopped: str | None
    """Why it is refused, if it is."""

    def check_model(self, model: str) -> None:
        """Raise `NotServed` unless the key may use this model."""
        patterns = self.models.splitlines()
        if patterns and not any(fnmatchcase(model, pattern) for pattern in patterns):
            raise NotServed(403, f"this key may not use {model}: use {', '.join(patterns)}")


def _digest(secret: str) -> str:
    """A key is 256 random bits, so a fast hash is as safe as a slow one."""
    return hashlib.sha256(secret.encode(errors="replace")).hexdigest()


class KeyStore:
    """The keys in one database. Any method may raise `JournalError`."""

    def __init__(self, base: Database) -> None:
        self._base = base

    async def add(self, name: str, budget: str, models: Sequence[str] = ()) -> str:
        """Make a key, and give it. It cannot be read again.

        Raises:
            SetupError: The name is unusable or has a key that is not revoked, or there is no such
                budget.
        """
        if not _NAME.fullmatch(name):
            raise SetupError(
                f"{name!r} cannot name a key: use up to 100 letters, digits and ._-/@+"
            )
        if not all(len(each.split()) == 1 for each in models):
            raise SetupError(
                "give each model by itself, as in --model 'claude-*' --model gpt-6-luna"
            )
        budget = Budget(name=budget).limits.accounts[0].name
        secret = f"norma-{secrets.token_urlsafe(32)}"
        patterns = "\n".join(each.strip() for each in models)

        def insert(db: Transaction) -> None:
            if [row.name for row in accounts.listed(db, budget, 1, int(time.time()))] != [budget]:
                raise SetupError(
                    f"there is no budget {budget}: run `norma budget set {budget} --cost ...`"
                )
            db.execute("DELETE FROM proxy_keys WHERE name = ? AND stopped = ?", (name, REVOKED))
            query = f"INSERT INTO proxy_keys (digest, {_COLUMNS}) VALUES (?, ?, ?, ?, ?, NULL)"
            values = (_digest(secret), name, budget, patterns, time.time())
            if not db.execute(f"{query} ON CONFLICT DO NOTHING", values).rowcount:
                raise SetupError(f"there is a key {name} already: revoke it, or use another name")

        await self._base.transact(insert)
        return secret

    async def find(self, secret: str) -> ServiceKey | None:
        """The key that this is. It is read anew each time, so that a revocation holds at once."""
        query = f"SELECT {_COLUMNS} FROM proxy_keys WHERE digest = ?"
        found = await self._base.look(lambda db: db.execute(query, (_digest(secret),)).fetchall())
        return ServiceKey._make(found[0]) if found else None

    async def listed(self) -> list[ServiceKey]:
        """All keys, by name."""
        query = f"SELECT {_COLUMNS} FROM proxy_keys ORDER BY name"
        found = await self._base.look(lambda db: db.execute(query, ()).fetchall())
        return list(map(ServiceKey._make, found))

    async def set_stopped(self, name: str, why: str | None) -> bool:
        """Refuse a key for a reason, or take it again. False if it is unknown, or was revoked."""
        query = "UPDATE proxy_keys SET stopped = ? WHERE name = ? AND COALESCE(stopped, '') != ?"
        values = (why and one_line(why, 500), name, REVOKED)
        return bool(await self._base.transact(lambda db: db.execute(query, values).rowcount))

    async def forget_expired(self) -> None:
        """Delete the rows of responses that their provider no longer keeps."""
        query = "DELETE FROM proxy_stored WHERE expires < ?"
        await self._base.transact(lambda db: db.execute(query, (time.time(),)))


class KeysThings(StoredThings):
    """What a provider keeps for one key. The account is shared, so no other key may use it."""

    shares_account = True

    def __init__(self, base: Database, key: str) -> None:
        self._base = base
        self._key = key

    async def note(self, sizes: Sizes, *, expiring: bool = False) -> None:
        """Record these as the key's."""
        expires = time.time() + _RESPONSE_SECONDS if expiring else None
        query = "INSERT INTO proxy_stored VALUES (?, ?, ?, ?) ON CONFLICT DO NOTHING"

        def insert(db: Transaction) -> None:
            for id, tokens in sizes.items():
                db.execute(query, (id, self._key, tokens, expires))

        if sizes:
            await self._base.transact_briefly(insert, must_last=not expiring)

    async def sizes(self, ids: Collection[str]) -> Sizes:
        """The size of each. Raises `NotServed` if one is not the key's."""
        wanted = [id for id in set(ids) if id.isprintable()]
        found: dict[str, int | None] = {}

        def select(db: Transaction) -> None:
            for start in range(0, len(wanted), _AT_ONCE):
                some = wanted[start : start + _AT_ONCE]
                where = f"key_name = ? AND id IN ({marks(some)})"
                query = f"SELECT id, tokens FROM proxy_stored WHERE {where}"
                found.update(db.execute(query, [self._key, *some]).fetchall())

        await self._base.look(select)
        for id in ids:
            if id not in found:
                raise NotServed(404, f"this key has made nothing with the id {one_line(id, 100)}")
        return found
