"""Deleting the entries of buried sessions, in transactions so short that no run waits for one.

A session is buried, in one transaction, by blanking its row. Its entries then go newest first, so
whatever is still there has all of its ancestors, and a fork that is made meanwhile stays whole.
What a crash leaves behind goes with the next erasure.
"""

import asyncio
from collections.abc import Callable, Sequence
from functools import partial

from . import statements as sql
from .database import Database, Transaction

ROWS_AT_ONCE = 200
PAUSE = 0.006
"""Seconds between transactions, in which a process that found the file locked tries again."""
_BYTES_AT_ONCE = 2 << 20


async def sweep(
    base: Database, unneeded: Sequence[tuple[int, int]], hold: Callable[[Transaction], None]
) -> bool:
    """Delete entries. False if it stopped at one that a new fork needs.

    Args:
        base: The journal.
        unneeded: The id of each entry and the key of its session, newest first.
        hold: Keeps forks from being made during a transaction.
    """
    done = 0
    while done < len(unneeded):
        if done:
            await asyncio.sleep(PAUSE)
        deleted = await base.transact(partial(_delete, unneeded[done : done + ROWS_AT_ONCE], hold))
        if not deleted:
            return False
        done += deleted
    return True


def _delete(
    entries: Sequence[tuple[int, int]], hold: Callable[[Transaction], None], db: Transaction
) -> int:
    """Delete the first few, and count them."""
    hold(db)
    all_ids = [id for id, _ in entries]
    sizes = dict(db.execute(sql.SIZES.format(sql.marks(all_ids)), all_ids).fetchall())
    ids = []
    keys = []
    size = 0
    for id, key in entries:
        ids.append(id)
        keys.append(key)
        size += sizes.get(id, 0)
        if size > _BYTES_AT_ONCE:
            break
    if db.execute(sql.FORKED_AT.format(sql.marks(ids)), ids).fetchall():
        return 0
    db.execute(sql.ERASE_ENTRIES.format(sql.marks(ids)), [*ids, *keys])
    return len(ids)
