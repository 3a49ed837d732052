"""One poll that serves any number of waiters, so that its cost does not grow with them."""

import asyncio
import contextlib
import contextvars
from collections.abc import Awaitable, Callable, Collection, Iterator, Mapping

from ..core.failures import JournalError
from .inheritance import unattached

Changes = Callable[[Collection[str]], Awaitable[Collection[str]]]
"""Given the keys that are watched, it gives those that have changed since its last call."""

_Listener = Callable[[str], object]


class SharedPoll:
    """Polls for changes while anything listens. It belongs to one event loop.

    A listener hears of every change that is made after it began, and sometimes of an earlier one.
    A poll that raises `JournalError` is made up for by the next.

    Args:
        changes: Makes one poll.
        seconds: The pause before each.
    """

    def __init__(self, changes: Changes, seconds: float) -> None:
        self._changes = changes
        self._seconds = seconds
        self._listeners: dict[str | None, dict[object, _Listener]] = {}
        self._task: asyncio.Task[None] | None = None

    @contextlib.contextmanager
    def listening(self, key: str | None, listener: _Listener) -> Iterator[None]:
        """During a block, call `listener` with the key when it changes. None stands for any key."""
        token = object()
        self._listeners.setdefault(key, {})[token] = listener
        if self._task is None:
            with unattached():
                self._task = asyncio.create_task(self._poll(), context=contextvars.Context())
        try:
            yield
        finally:
            del self._listeners[key][token]
            if not self._listeners[key]:
                del self._listeners[key]
            if not self._listeners:
                self._task.cancel()
                self._task = None

    @contextlib.contextmanager
    def watching(self, key: str) -> Iterator[asyncio.Event]:
        """Give an event that is set whenever the key changes. Clear it before each read."""
        changed = asyncio.Event()
        with self.listening(key, lambda key: changed.set()):
            yield changed

    def announce(self, key: str) -> None:
        """Tell the key's listeners now, of a change that this event loop has made."""
        for heard in (key, None):
            for listener in list(self._listeners.get(heard, {}).values()):
                listener(key)

    async def _poll(self) -> None:
        while True:
            await asyncio.sleep(self._seconds)
            watched = [key for key in self._listeners if key is not None]
            with contextlib.suppress(JournalError):
                for key in await self._changes(watched):
                    self.announce(key)


def by_comparing(read: Callable[[Collection[str]], Awaitable[Mapping[str, object]]]) -> Changes:
    """A poll that compares what `read` gives for each key with what it gave last time.

    A key that was not watched last time counts as changed.
    """
    last: dict[str, object] = {}

    async def changes(keys: Collection[str]) -> list[str]:
        nonlocal last
        found = await read(keys)
        before = last
        last = {key: found.get(key) for key in keys}
        return [key for key in keys if key not in before or before[key] != last[key]]

    return changes
