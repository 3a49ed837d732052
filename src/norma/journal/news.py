"""Hearing that a session has a new post or a new entry, whichever process wrote it.

All who listen to one journal from one event loop share a poll:

    with posts_in(journal).watching(session) as posted:
        while True:
            posted.clear()
            notes = await journal.inbox(session)
            await posted.wait()
"""

import asyncio
import time
import weakref
from collections import deque
from collections.abc import Collection

from ..system.polling import Changes, SharedPoll, by_comparing
from .store import Journal

POST_SECONDS = 0.25
REMOTE_POST_SECONDS = 0.5
ENTRY_SECONDS = 0.1
CRASH_SECONDS = 1

_polls = weakref.WeakValueDictionary[tuple[str, Journal, asyncio.AbstractEventLoop], SharedPoll]()
"""Each lasts for as long as something listens to it."""


def posts_in(journal: Journal) -> SharedPoll:
    """The poll for posts to inboxes, by session. Its cost does not grow with those watched."""
    seconds = REMOTE_POST_SECONDS if journal.remote else POST_SECONDS
    return _shared("posts", journal, _NewPosts(journal).read, seconds)


def entries_in(journal: Journal) -> SharedPoll:
    """The poll for new entries, by session. It reads one row for each that is watched."""
    return _shared("entries", journal, by_comparing(journal.tips), ENTRY_SECONDS)


def crashes_in(journal: Journal) -> SharedPoll:
    """The poll for sessions whose process has died in the middle of a run."""
    return _shared("crashes", journal, journal.crashed, CRASH_SECONDS)


def _shared(name: str, journal: Journal, changes: Changes, seconds: float) -> SharedPoll:
    key = name, journal, asyncio.get_running_loop()
    return _polls.setdefault(key, SharedPoll(changes, seconds))


class _NewPosts:
    """Reads the end of the inbox.

    A server may commit posts out of the order of their ids. So the latest ids are read again, for
    as long as a commit can lag.
    """

    def __init__(self, journal: Journal) -> None:
        self._journal = journal
        self._after = 0
        self._highest: deque[tuple[float, int]] = deque()
        """When each poll ended, and the highest id that it saw."""
        self._last: dict[str, int] = {}

    async def read(self, watched: Collection[str]) -> list[str]:
        began = time.monotonic()
        found = await self._journal.posted(self._after)
        new = [session for session, id in found.items() if self._last.get(session) != id]
        self._last = found
        if found:
            self._highest.append((time.monotonic(), max(found.values())))
        while self._highest and self._highest[0][0] + self._journal.commit_lag <= began:
            self._after = max(self._after, self._highest.popleft()[1])
        return new
