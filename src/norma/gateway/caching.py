"""Planning what an ask writes to the provider's prompt cache.

A write costs a quarter more than plain input, and a read a tenth of it. So only what is likely to
be sent again is written, and of asks that start alike one writes while the rest wait to read.
"""

import asyncio
import itertools
import threading
import time
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from ..core.messages import ContentBlock, Media, Message, SearchBlock, Text, ToolCall
from ..models.model import Model
from ..models.request import CachePlan, Request
from ..system.threads import wake_from_anywhere
from .gateway import Gateway

HOUR = 3600
_LEAST_BYTES = 3000
"""Providers cache no prefix of under 1,024 tokens."""
_USUAL_READ = 0.1
_LONGEST_WAIT = 30
_MOST_BLOCKS = 8
_MOST_UNREAD = 2
"""After so many new setups in a row, a setup is written only once it has been seen again."""
_REMEMBERED = 10_000


class CacheRates(NamedTuple):
    """Micro-dollars for a token of a conversation: as it is first sent, and each time after."""

    write: float
    read: float


def cache_rates(model: Model) -> CacheRates:
    """What carrying a conversation costs on a model. Both are 0 if its price is unknown."""
    price = model.price
    if price is None:
        return CacheRates(0, 0)
    plain = float(price.input)
    if not model.settings.cache and model.rules.takes_cache_marks:
        return CacheRates(plain, plain)
    usual_read = plain if model.rules.cache_write is None else plain * _USUAL_READ
    return CacheRates(float(price.cache_write or plain), float(price.cache_read or usual_read))


def cache_seconds(pauses: Sequence[float], model: Model) -> int:
    """How long the cache of a conversation with these pauses is asked to last.

    The long cache adds three quarters to each token once, and at every pause that the short one
    would not outlast saves the whole conversation's being written again.
    """
    short = model.rules.cache_seconds
    if not pauses or not model.route.codec.has_long_cache:
        return short
    outlasted = sum(short < pause < HOUR for pause in pauses)
    return HOUR if outlasted >= 2 or 3 * outlasted >= len(pauses) else short


@dataclass
class _Prefix:
    """The start of a request, as this process has sent it lately."""

    seen_at: float = 0
    sightings: int = 0
    warm_until: float = 0
    waiting: list[asyncio.Future[None]] | None = None
    """Set while one ask is writing it: those that wait for that."""


@dataclass
class _Memory:
    """What this process has sent to one model at one address."""

    prefixes: dict[int, _Prefix] = field(default_factory=dict)
    unread: int = 0
    """How many setups in a row were new."""

    def sight(self, key: int, now: float, lasts: float) -> _Prefix:
        prefix = self.prefixes.pop(key, None) or _Prefix()
        self.prefixes[key] = prefix
        if len(self.prefixes) > _REMEMBERED:
            del self.prefixes[next(iter(self.prefixes))]
        prefix.sightings = prefix.sightings + 1 if now - prefix.seen_at < lasts else 1
        prefix.seen_at = now
        return prefix


_memories: dict[tuple[str, str], _Memory] = {}
_lock = threading.Lock()


class Caching:
    """One try's use of the cache: `plan`, then `reply_began` if it does, then `close`."""

    def __init__(self, gateway: Gateway, model: Model, request: Request, *, is_aside: bool) -> None:
        self._gateway = gateway
        self._model = model
        self._request = request
        self._is_aside = is_aside
        self._written: list[_Prefix] = []
        self._leads: _Prefix | None = None

    async def plan(self) -> CachePlan:
        """What to write. If another ask is writing the same start, this waits for its reply."""
        model, request = self._model, self._request
        rates = cache_rates(model)
        has_cache = rates.read < rates.write or model.rules.cache_write is not None
        if not (has_cache and model.settings.cache):
            return CachePlan()
        key = request.setup.digest
        if self._is_aside:
            return CachePlan(setup=False, conversation=False, key=key)
        if any(each.role == "assistant" for each in request.messages):
            pauses = self._gateway.state.pauses_until(time.time())
            for_an_hour = cache_seconds(pauses, model) == HOUR
            return CachePlan(for_an_hour=for_an_hour, key=key if self._is_long() else "")
        if not self._is_long():
            return CachePlan()
        return await self._plan_first_turn()

    def reply_began(self) -> None:
        """What was written can be read from now on."""
        for prefix in self._written:
            prefix.warm_until = time.time() + self._model.rules.cache_seconds
        self.close()

    def close(self) -> None:
        """Let go the asks that wait for this one."""
        prefix, self._leads = self._leads, None
        if prefix is not None:
            with _lock:
                waiting, prefix.waiting = prefix.waiting, None
            for each in waiting or ():
                wake_from_anywhere(each)

    def _is_long(self) -> bool:
        anchor = self._gateway.state.anchor
        if anchor is not None and anchor.tokens * 3 >= _LEAST_BYTES:
            return True
        size = self._request.setup.size
        for message in self._request.messages:
            size += sum(map(_size, message.blocks))
            if size >= _LEAST_BYTES:
                return True
        return False

    async def _plan_first_turn(self) -> CachePlan:
        request, model = self._request, self._model
        address = request.route.endpoint.shown
        memory = _memories.setdefault((address, model.name), _Memory())
        starts = self._sight_starts(memory)
        await asyncio.sleep(0)  # Asks that were started together with this one are sighted too.
        goes_on = bool(request.setup.tools) or not self._gateway.is_last_run
        setup = starts.get(0)
        shared = max([count for count in starts if starts[count].sightings > 1], default=0)
        writes_setup = goes_on or shared > 0
        if setup is not None:
            writes_setup |= setup.sightings > 1 or memory.unread <= _MOST_UNREAD
            self._written += [setup] if writes_setup else []
        if shared:
            self._written.append(starts[shared])
        if self._written:
            await self._lead_or_wait(self._written[-1])
        return CachePlan(writes_setup, shared, goes_on, key=request.setup.digest)

    def _sight_starts(self, memory: _Memory) -> dict[int, _Prefix]:
        """Those long enough to be cached, by how many of the prompt's blocks follow the setup."""
        setup = self._request.setup
        lasts = self._model.rules.cache_seconds
        now = time.time()
        key = hash(setup.digest)
        size = setup.size
        starts = {}
        with _lock:
            if size >= _LEAST_BYTES:
                starts[0] = memory.sight(key, now, lasts)
                memory.unread = memory.unread + 1 if starts[0].sightings == 1 else 0
                size = 0  # A prompt's start is worth a mark of its own only if it is long too.
            for count, block in enumerate(_opening(self._request.messages), 1):
                key = hash((key, block))
                size += _size(block)
                if size >= _LEAST_BYTES:
                    starts[count] = memory.sight(key, now, lasts)
        return starts

    async def _lead_or_wait(self, prefix: _Prefix) -> None:
        with _lock:
            if time.time() < prefix.warm_until:
                return
            if prefix.waiting is None:
                prefix.waiting = []
                self._leads = prefix
                return
            begun: asyncio.Future[None] = asyncio.get_running_loop().create_future()
            prefix.waiting.append(begun)
        await asyncio.wait([begun], timeout=_LONGEST_WAIT)


def _opening(messages: Sequence[Message]) -> list[Text | Media]:
    """The first blocks that the user gives, as they are sent."""
    blocks = (block for each in messages if each.role == "user" for block in each.blocks)
    sent: list[Text | Media] = []
    for block in itertools.islice(blocks, _MOST_BLOCKS):
        if isinstance(block, Media):
            sent.append(block)
        elif isinstance(block, Text) and not block.text.isspace() and block.text:
            sent.append(Text(block.text))
    return sent


def _size(block: ContentBlock) -> int:
    if isinstance(block, Media):
        return _LEAST_BYTES
    if isinstance(block, ToolCall):
        return len(str(block.input))
    if isinstance(block, SearchBlock):
        return block.size
    return len(block.text) if block.text.isascii() else 2 * len(block.text)
