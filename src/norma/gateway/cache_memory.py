"""What this process has sent to each model lately, which is the evidence for the cache's plan.

It changes what is written to a provider's cache, and so the bill, but never an answer or a limit.
Threads share it: hold `lock` to use it.
"""

import asyncio
import threading
from collections import deque
from dataclasses import dataclass
from typing import Any

from ..models.model import Model

_REMEMBERED = 10_000
_DOCUMENTS_KEPT = 20
_PAUSES_KEPT = 64
_SETUPS_WITH_PAUSES = 256

lock = threading.Lock()


@dataclass(eq=False)
class SentPrefix:
    """The start of a request."""

    seen_at: float = 0
    sightings: int = 0
    """How many asks in a row had it, each before the cache would have lapsed."""
    warm_until: float = 0
    waiting: list[asyncio.Future[None]] | None = None
    """Set while one ask is writing it: those that wait for that."""


class CacheMemory:
    """What has been sent to one model at one address."""

    def __init__(self) -> None:
        self.unread = 0
        """How many setups in a row were new."""
        self._prefixes: dict[int, SentPrefix] = {}
        self._documents = deque[SentPrefix](maxlen=_DOCUMENTS_KEPT)
        self._pauses: dict[str, deque[float]] = {}

    def sight(self, key: int, now: float, lasts: float, *, is_retry: bool) -> SentPrefix:
        """Note that an ask has a prefix. Another try at the same ask is no sign of sharing."""
        prefix = self._prefixes.pop(key, None) or SentPrefix()
        self._prefixes[key] = prefix
        _drop_oldest(self._prefixes, _REMEMBERED)
        if now - prefix.seen_at >= lasts:
            prefix.sightings = 1
        elif not is_retry:
            prefix.sightings += 1
        prefix.seen_at = now
        return prefix

    def expects_again(self, document: SentPrefix, *, at_first: bool) -> bool:
        """Note a document, and say whether a quarter of those before it were asked about again.

        A write that is never read loses 0.25 of the input rate, and one that is read saves 0.9. So
        it pays from 22% on. For the first document, the answer is `at_first`.
        """
        if document not in self._documents:
            self._documents.append(document)
        others = [each for each in self._documents if each is not document]
        if not others:
            return at_first
        return 4 * sum(each.sightings > 1 for each in others) >= len(others)

    def pauses(self, setup: str) -> list[float]:
        """The latest seconds between two runs of a session, over all sessions with this setup."""
        return list(self._pauses.get(setup, ()))

    def note_pause(self, setup: str, seconds: float) -> None:
        """Add to `pauses`."""
        pauses = self._pauses.pop(setup, None) or deque(maxlen=_PAUSES_KEPT)
        pauses.append(seconds)
        self._pauses[setup] = pauses
        _drop_oldest(self._pauses, _SETUPS_WITH_PAUSES)


def _drop_oldest(kept: dict[Any, Any], most: int) -> None:
    if len(kept) > most:
        del kept[next(iter(kept))]


_memories: dict[tuple[str, str], CacheMemory] = {}


def memory_of(model: Model) -> CacheMemory:
    """This process's one memory for a model's name and address."""
    key = model.route.endpoint.shown, model.name
    return _memories.get(key) or _memories.setdefault(key, CacheMemory())
