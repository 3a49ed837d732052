"""Finding the sessions whose prompt cache keeps missing, and what changed before each miss.

A conversation only grows, so each ask should read the previous one's prompt from the cache. One
that reads less than half of that is a miss.

A session is named once three asks have missed, and a quarter of those that could have hit. Uncached
prompts under 4,096 tokens are not judged. Where a server has reported no use of a cache, only a
changed system prompt or tool counts.
"""

from collections import Counter, defaultdict
from dataclasses import dataclass, field
from itertools import zip_longest
from typing import NamedTuple

import msgspec

from ..core.messages import Usage
from ..core.text import one_line
from .facts import Asked, Branched, Compacted, Dropped, Fact, Prepared, Rewritten, Settled

KINDS = ("asked", "settled", "prepared", "rewritten", "compacted", "dropped", "branched")
"""The tags of the facts that a `CacheWatch` needs."""

_FEWEST_MISSES = 3
_LEAST_SHARE = 0.25
_SHORT_PROMPT = 4096
"""Tokens below which some models cache nothing."""
_CAUSES_SHOWN = 3
_REWRITES = {
    Rewritten: "earlier messages were cleared or shortened",
    Compacted: "earlier messages were summarised",
    Dropped: "earlier thinking or media was dropped",
}
_UNEXPLAINED = "nothing in the journal changed"


class _Outline(NamedTuple):
    """A setup as hashes, which say where two differ and take little room."""

    lines: tuple[int, ...]
    tools: dict[str, int]

    @classmethod
    def of(cls, setup: Prepared) -> "_Outline":
        tools = {str(tool.get("name")): hash(msgspec.json.encode(tool)) for tool in setup.tools}
        return cls(tuple(map(hash, setup.system.split("\n"))), tools)

    def changes_since(self, old: "_Outline") -> list[str]:
        pairs = enumerate(zip_longest(old.lines, self.lines), 1)
        lines = [number for number, (before, after) in pairs if before != after]
        changes = [f"the system prompt changed at line {number}" for number in lines[:1]]
        for name in old.tools | self.tools:
            if name not in old.tools:
                changes.append(f"the tool {one_line(name)} was added")
            elif name not in self.tools:
                changes.append(f"the tool {one_line(name)} was removed")
            elif old.tools[name] != self.tools[name]:
                changes.append(f"the tool {one_line(name)} changed")
        if old.tools == self.tools and list(old.tools) != list(self.tools):
            changes.append("the order of the tools changed")
        return changes


class _Sent(NamedTuple):
    at: float
    asked: Asked
    outline: _Outline | None
    usage: Usage = Usage()


@dataclass
class CacheRecord:
    """How one session's asks have fared with the cache."""

    chances: int = 0
    """The asks that could have read an earlier one's prompt."""
    misses: int = 0
    causes: Counter[str] = field(default_factory=Counter)
    """How many misses came after each change. One miss may follow several."""

    @property
    def keeps_missing(self) -> bool:
        """Whether the misses are more than the odd one, as after a compaction or a break."""
        return self.misses >= max(_FEWEST_MISSES, _LEAST_SHARE * self.chances)

    def __str__(self) -> str:
        common = self.causes.most_common(_CAUSES_SHOWN)
        causes = "; ".join(f"{cause} ({times:,})" for cause, times in common)
        return f"{self.misses:,} of {self.chances:,} asks missed the cache: {causes}"


class _Conversation:
    def __init__(self) -> None:
        self.record = CacheRecord()
        self.outline: _Outline | None = None
        self.previous: _Sent | None = None
        self.pending: _Sent | None = None
        self.rewrite: str | None = None
        self._has_cache = self._lasts_an_hour = False

    def settle(self, sent: _Sent) -> None:
        usage = sent.usage
        self._has_cache |= bool(usage.cache_read or usage.cache_write)
        if self.previous is not None:
            self._compare(self.previous, sent)
        if usage.cache_write:
            self._lasts_an_hour = bool(usage.cache_write_1h)
        self.previous, self.rewrite = sent, None

    def _compare(self, old: _Sent, new: _Sent) -> None:
        shared = min(old.usage.input, new.usage.input)
        if shared < _SHORT_PROMPT and not (old.usage.cache_read or old.usage.cache_write):
            return
        self.record.chances += 1
        if 2 * new.usage.cache_read >= shared:
            return
        causes = _setup_changes(old.outline, new.outline)
        # With no sign of a cache, the server may have none. A changing setup hides all signs.
        if causes or self._has_cache:
            self.record.misses += 1
            self.record.causes.update(causes + self._other_changes(old, new) or [_UNEXPLAINED])

    def _other_changes(self, old: _Sent, new: _Sent) -> list[str]:
        changes = []
        if old.asked.model != new.asked.model:
            changes.append("the model changed")
        if self.rewrite is not None:
            changes.append(self.rewrite)
        minutes = 60 if self._lasts_an_hour else 5
        if new.at - old.at > 60 * minutes:
            changes.append(f"a pause of over {minutes} minutes")
        return changes


def _setup_changes(old: _Outline | None, new: _Outline | None) -> list[str]:
    if new is None or old is new:
        return []
    if old is None:  # It was recorded before the entries that were read.
        return ["the system prompt or a tool changed"]
    return new.changes_since(old)


class CacheWatch:
    """Takes the entries of any number of sessions, each session's in order."""

    def __init__(self) -> None:
        self._conversations = defaultdict[str, _Conversation](_Conversation)
        self._outlines: dict[str, _Outline] = {}

    def add(self, session: str, at: float, fact: Fact) -> None:
        """Take in one entry. Asks outside the conversation, such as a summary's, do not count."""
        conversation = self._conversations[session]
        match fact:
            case Prepared(digest):
                if digest not in self._outlines:
                    self._outlines[digest] = _Outline.of(fact)
                conversation.outline = self._outlines[digest]
            case Asked(by=None):
                conversation.pending = _Sent(at, fact, conversation.outline)
            case Settled(usage=Usage() as usage):
                sent = conversation.pending
                if sent is not None and sent.asked.ask == fact.ask:
                    conversation.settle(sent._replace(usage=usage))
            case Rewritten() | Compacted() | Dropped():
                conversation.rewrite = _REWRITES[type(fact)]
            case Branched():
                conversation.previous = None

    def missing(self) -> dict[str, CacheRecord]:
        """The sessions whose cache keeps missing, those with the most misses first."""
        records = ((id, each.record) for id, each in self._conversations.items())
        found = [(id, record) for id, record in records if record.keeps_missing]
        return dict(sorted(found, key=lambda pair: -pair[1].misses))
