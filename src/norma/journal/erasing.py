"""Erasing sessions: by name, all of an owner's, or those that have not been used for a time."""

import asyncio
import time
from collections.abc import AsyncIterator, Collection, Sequence
from contextlib import AsyncExitStack, suppress
from datetime import timedelta

from ..core.durations import parse_duration
from ..core.failures import SessionBusy, SetupError, Waiting
from .branches import claimed
from .owners import ANYONE, Tenancy
from .spending import asks_to_keep
from .store import Claim, ExpiredAsk, Journal, unknown

_AT_ONCE = 20
"""How many sessions expire in one transaction."""
_PAUSE = 0.002
"""Seconds in which other tasks and processes get the journal."""


async def delete(journal: Journal, *sessions: str, tenancy: Tenancy = ANYONE) -> None:
    """Erase sessions with their subagents. No entry is read, so a damaged one can go too.

    Raises:
        SetupError: One is unknown, or is a subagent's whose parent stays.
        SessionBusy: One is in a run.
        WrongOwner: One is not the owner's that `tenancy` names.
    """
    named = dict.fromkeys(sessions)
    for session in named:
        about = await journal.about(session)
        if about is None:
            raise unknown(session)
        tenancy.check(session, about.tenancy)
        # A parent that was resumed would start it afresh, and so make its calls a second time.
        if about.parent and about.parent not in named and await journal.about(about.parent):
            raise SetupError(f"{session!r} is a subagent's session: delete {about.parent!r}")
    async with AsyncExitStack() as stack:
        await journal.erase(await _claim_families(journal, named, stack))
    await journal.scrub()


async def erase_owner(journal: Journal, owner: str) -> int:
    """Erase an owner's sessions and the record of their spend, and count those sessions.

    Call `journal.scrub` afterwards.

    Raises:
        SessionBusy: One is in a run. Nothing is erased.
    """
    count = len(await journal.sessions(tenancy=Tenancy(owner)))
    async with AsyncExitStack() as stack:
        await journal.erase(await _claim_families(journal, await journal.owned(owner), stack))
    await journal.erase_expired(owner)
    return count


def time_ago(age: str | timedelta) -> float:
    """The time so long before now. Raises `SetupError` for a number, which may well mean days."""
    seconds = parse_duration(age)
    if not (isinstance(age, timedelta) or str(age).strip()[-1].isalpha()):
        raise SetupError(f"the age {age} needs a unit: write it like {str(age).strip()}d")
    return time.time() - seconds


async def expire(journal: Journal, before: float, tenancy: Tenancy, root: str | None = None) -> int:
    """Erase the sessions that were last used before a time, but keep what their asks cost.

    Those that are in a run stay, as do workflows that wait: begun anew, one would repeat its steps.
    `tenancy` and `root` pick among the rest. It counts them.
    """
    found = await journal.sessions(root=root, tenancy=tenancy, before=before)
    old = [each.id for each in found if each.status != Waiting.reason]
    count = 0
    for start in range(0, len(old), _AT_ONCE):
        claims: list[Claim] = []
        kept: list[ExpiredAsk] = []
        async with AsyncExitStack() as stack:
            async for session in _in_turn(old[start : start + _AT_ONCE]):
                with suppress(SessionBusy):
                    family = await _claim_families(journal, [session], stack)
                    about = await journal.about(session)
                    if about is not None and about.updated < before:
                        kept += await asks_to_keep(journal, about, [id for id, _ in family])
                        claims += family
                        count += 1
            await journal.erase(claims, kept)
    if count:
        await journal.scrub()
    return count


async def _claim_families(
    journal: Journal, sessions: Collection[str], stack: AsyncExitStack
) -> list[Claim]:
    """Claim the sessions and their subagents, until the stack closes."""
    named = set(sessions)
    family = list(sessions)
    claims = []
    async for session in _in_turn(family):
        claims.append(await stack.enter_async_context(claimed(journal, session)))
        stack.push_async_callback(asyncio.sleep, 0)  # Others also run between the releases.
        below = await journal.sessions(parent=session)
        family += [child.id for child in below if child.id not in named]
    return claims


async def _in_turn(sessions: Sequence[str]) -> AsyncIterator[str]:
    """SQLite works on the event loop, so a long task has to make way for the others."""
    for count, session in enumerate(sessions, 1):
        yield session
        await asyncio.sleep(0 if count % _AT_ONCE else _PAUSE)
