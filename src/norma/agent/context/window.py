"""How full the window is, and what an overflow says about it. Both strategies rest on this."""

import logging
from abc import ABC, abstractmethod
from collections.abc import Awaitable, Callable, Sequence
from contextlib import AbstractAsyncContextManager
from typing import Literal, NamedTuple, Protocol

from ...core.failures import Overflow
from ...core.messages import Message
from ...gateway.asks import AskRequest, ask
from ...gateway.gateway import Gateway
from ...journal.facts import ReplyEnding, Rewritten
from ...journal.store import Journal
from ...models.request import Setup
from ...tools.registry import Toolset
from .shrinking import clipping, has_media, shortened, weight

# Shares of the free room.
TRIGGER = 0.9
TARGET = 0.4
TAIL = 0.15
_LATEST = 0.7

USUAL_WINDOW = 128_000
"""What shares are taken of, where the window is unknown."""
_USUAL_REPLY = 8192
_RECOVERIES = 8
"""Each about halves the conversation, so this many find a window 250 times smaller than thought."""

_log = logging.getLogger("norma")

MakeRoom = Callable[[Overflow | None], Awaitable[bool]]


async def ask_with_room(
    gateway: Gateway, what: AskRequest, make_room: MakeRoom
) -> tuple[Message, ReplyEnding]:
    """Make room first, and again after each overflow, for as long as that frees any."""
    await make_room(None)
    while True:
        try:
            return await ask(gateway, gateway.model, what)
        except Overflow as overflow:
            if not await make_room(overflow):
                raise


Trigger = Literal["auto", "reactive", "manual"]


class Room(NamedTuple):
    """The window less what a reply needs, in tokens."""

    taken: float
    """By what never shrinks: the system prompt, the tools and the task."""
    free: float

    def at(self, share: float) -> float:
        """The size of a request that uses this share of the free room."""
        return self.taken + share * self.free


class Keeper(ABC):
    """Keeps one run's conversation inside the window. The journal keeps all of it.

    Each compaction costs the provider's whole cache, so they are rare and large.
    """

    def __init__(self, gateway: Gateway, setup: Setup) -> None:
        self._gateway = gateway
        self._state = gateway.state
        self._fixed = setup.size
        self._per_byte = 1 / 3.5
        self._recoveries = 0
        self._refused: int | None = None
        """The smallest size that overflowed without a word on the window."""
        self._floor = 0.0
        """What the last compaction came down to. Until that has grown, another would not help."""

    async def make_room(self, overflow: Overflow | None) -> bool:
        """Before an ask, or after one that overflowed. True if the conversation got smaller."""
        if overflow is not None:
            return await self._recover(overflow)
        self._recoveries = 0
        window = self._window
        if window is None:
            return False
        size = self._size()
        room = self._room(window)
        if size < max(room.at(TRIGGER), self._floor + (1 - TRIGGER) * room.free):
            return False
        return await self._compact("auto", size, window)

    async def compact_now(self) -> bool:
        """Compact however full the window is. True if the conversation got smaller."""
        return await self._compact("manual", self._size(), self._window or USUAL_WINDOW)

    @abstractmethod
    async def _shrink(self, trigger: Trigger, size: float, room: Room) -> bool:
        """Record a smaller conversation, if one can be made."""

    async def _compact(self, trigger: Trigger, size: float, window: float) -> bool:
        self._per_byte = size / (self._fixed + sum(map(weight, self._state.messages)))
        self._floor = size
        shrunk = await self._shrink(trigger, size, self._room(window))
        if shrunk:
            self._floor = self._size()
            _log.info("compacted about %d tokens to %d (%s)", size, self._floor, trigger)
        return shrunk

    async def _recover(self, overflow: Overflow) -> bool:
        model = self._gateway.model
        self._recoveries += 1
        size = overflow.input or max(self._size(), overflow.window or 0)
        had_media = any(map(has_media, self._state.messages))
        window = min(overflow.window or size, self._window or size)
        if self._recoveries > _RECOVERIES or not await self._compact("reactive", size, window):
            overflow.cause += f" ({self._what_fills(overflow.window)})"
            return False
        _log.warning("compacted the conversation after an overflow: %s", overflow)
        if overflow.window is None:
            self._refused = int(window)
            # Other runs share the model, and attachments can overflow by their bytes alone.
            if not (model.settings.window or model.terms.window or had_media):
                model.learned_window = self._refused
        return True

    @property
    def _window(self) -> int | None:
        return min(filter(None, (self._gateway.model.window, self._refused)), default=None)

    def _room(self, window: float) -> Room:
        model = self._gateway.model
        reply = model.settings.max_tokens or _USUAL_REPLY + model.route.codec.tuning.thinking_tokens
        taken = self._tokens(self._state.run.prompts[:1])
        left = max(window - taken, window / 20)
        return Room(taken, left - min(reply, window / 4, left / 2))

    def _size(self) -> float:
        """What the model last reported, and an estimate for what came since."""
        anchor, messages = self._state.anchor, self._state.messages
        if anchor is None or anchor.setup != self._state.setup:
            return self._tokens(messages)
        return anchor.tokens + self._count(messages[anchor.messages :])

    def _count(self, messages: Sequence[Message]) -> float:
        return self._per_byte * sum(map(weight, messages))

    def _tokens(self, messages: Sequence[Message]) -> float:
        """The size of a request with these messages."""
        return self._per_byte * self._fixed + self._count(messages)

    def _tail_start(self, tokens: float) -> int:
        """The latest reply stays, and those before it that fit, each with its results."""
        messages = self._state.messages
        start = 0
        total = 0
        for index in range(len(messages) - 1, 0, -1):
            total += weight(messages[index])
            if start and total * self._per_byte > tokens:
                break
            if messages[index].role == "assistant":
                start = index
        return start

    def _clipped(self, tail: list[Message], room: Room) -> list[Message]:
        """The model has not seen the latest results yet, so they are cut only if they must be."""
        task = [each for each in self._state.run.prompts[:1] if each in tail]
        allowed = _LATEST * room.free + self._count(task)
        clipped = tail
        characters = int(room.free / self._per_byte / 2)
        while self._count(clipped) > allowed and characters >= 50:
            clipped = shortened(tail, clipping(characters))
            characters //= 2
        return clipped

    async def _rewrite(self, shorter: list[Message], size: float) -> bool:
        """Put these in place of the messages, one for one, if that is worth the cache."""
        if self._tokens(shorter) > 0.95 * size:
            return False
        messages = self._state.messages
        changed = {i: new for i, new in enumerate(shorter) if new is not messages[i]}
        await self._gateway.record(Rewritten(changed))
        return True

    def _originals(self) -> list[Message]:
        return [self._state.originals.get(i, each) for i, each in enumerate(self._state.messages)]

    def _what_fills(self, window: int | None) -> str:
        messages = self._state.messages
        size = self._fixed + sum(map(weight, messages))
        if window and size < window and not any(map(has_media, messages)):
            return f"yet the request has only about {size:,} bytes, so check the server's settings"
        said = sum(weight(each) for each in messages if is_prompt(each))
        parts = {
            "the system prompt and tools": self._fixed,
            "the prompt": said,
            "the latest turn": sum(map(weight, messages)) - said,
        }
        return f"most of it is {max(parts, key=lambda name: parts[name])}, which cannot shrink"


class Strategy(Protocol):
    """A way of keeping conversations inside the window other than the usual one: `Compress`."""

    @property
    def toolset(self) -> Toolset:
        """What the model is given for it."""

    def keeper(self, gateway: Gateway, setup: Setup) -> Keeper:
        """What does it for one run."""

    def erasing(self, journal: Journal) -> AbstractAsyncContextManager[object]:
        """A block in which a session is deleted, with whatever was archived of it."""


def is_prompt(message: Message) -> bool:
    """Whether the user said it."""
    return message.role == "user" and not (message.synthetic or message.results)
