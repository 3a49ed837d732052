"""Planning what an ask writes to the provider's prompt cache.

A write costs a quarter more than plain input, and a read a tenth of it. So only what is likely to
be sent again is written, and of asks that start alike one writes while the rest wait to read.
"""

import asyncio
import itertools
import time
from collections.abc import Sequence
from functools import partial
from typing import NamedTuple

from ..core.messages import ContentBlock, Media, Message, SearchBlock, Text, ToolCall
from ..models.model import Model
from ..models.request import CachePlan, Request
from ..system.threads import wake_from_anywhere
from .cache_memory import SentPrefix, lock, memory_of
from .gateway import Gateway

HOUR = 3600
LEAST_BYTES = 3000
"""Providers cache no prefix of under 1,024 tokens."""
_USUAL_READ = 0.1
_LONGEST_WAIT = 30
_MOST_BLOCKS = 8
_MOST_UNREAD = 2
"""After so many new setups in a row, a setup is written only once it has been seen again."""
_ONE_IN = 8
"""The long cache pays from about one long pause in so many, in a session of a few messages."""


class CacheRates(NamedTuple):
    """Micro-dollars for a token of a conversation: as it is first sent, and each time after."""

    write: float
    read: float


def cache_rates(model: Model, *, for_an_hour: bool = False) -> CacheRates:
    """What carrying a conversation costs on a model. Both are 0 if its price is unknown."""
    price = model.price
    if price is None:
        return CacheRates(0, 0)
    plain = float(price.input)
    if not model.settings.cache and model.rules.takes_cache_marks:
        return CacheRates(plain, plain)
    usual_read = plain if model.rules.cache_write is None else plain * _USUAL_READ
    write = price.cache_write_1h if for_an_hour else price.cache_write
    return CacheRates(float(write or plain), float(price.cache_read or usual_read))


def has_long_cache(model: Model) -> bool:
    """Whether its route has the cache that lasts an hour, and its setting allows that."""
    return model.route.codec.has_long_cache and model.settings.cache not in (False, None, "short")


def takes_long_cache(gateway: Gateway, model: Model, pauses: Sequence[float]) -> bool:
    """Whether a conversation with these latest pauses is cached for an hour.

    The long cache adds three quarters to each token once, and at every pause that the short one
    would not outlast saves the whole conversation's being written again. One such pause is taken
    as a sign of more. So are those of the same agent's other sessions, until this one has enough
    pauses to speak for itself.
    """
    if not has_long_cache(model):
        return False
    if model.settings.cache == "long" or _count_long(pauses, model):
        return True
    if gateway.is_last_run or len(pauses) >= _ONE_IN:
        return False
    with lock:
        others = memory_of(model).pauses(gateway.state.setup or "")
    return _count_long(others, model) * _ONE_IN >= max(len(others), 2 * _ONE_IN)


def _count_long(pauses: Sequence[float], model: Model) -> int:
    return sum(model.rules.cache_seconds < pause < HOUR for pause in pauses)


class Caching:
    """One try's use of the cache: `plan`, then `reply_began` if it does, then `close`."""

    def __init__(self, gateway: Gateway, model: Model, request: Request, *, is_aside: bool) -> None:
        self._gateway = gateway
        self._model = model
        self._request = request
        self._is_aside = is_aside
        self._written: list[SentPrefix] = []
        self._leads: SentPrefix | None = None
        self._lasts = model.rules.cache_seconds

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
        pauses = self._note_pause()
        for_an_hour = takes_long_cache(self._gateway, model, pauses)
        if not self._is_long():
            return CachePlan(for_an_hour=for_an_hour)
        if any(each.role == "assistant" for each in request.messages):
            return CachePlan(for_an_hour=for_an_hour, key=key)
        if for_an_hour:
            self._lasts = HOUR
        plan = await self._plan_first_turn()
        return plan._replace(for_an_hour=for_an_hour)

    def reply_began(self) -> None:
        """What was written can be read from now on."""
        for prefix in self._written:
            prefix.warm_until = time.time() + self._lasts
        self.close()

    def close(self) -> None:
        """Let go the asks that wait for this one."""
        prefix, self._leads = self._leads, None
        if prefix is not None:
            with lock:
                waiting, prefix.waiting = prefix.waiting, None
            for each in waiting or ():
                wake_from_anywhere(each)

    def _note_pause(self) -> list[float]:
        """The session's pauses. One that ends with this ask is remembered for other sessions."""
        state = self._gateway.state
        pauses = state.pauses_until(time.time())
        if pauses and state.run.turns == 0 and state.run.turn_due:
            with lock:
                memory_of(self._model).note_pause(self._request.setup.digest, pauses[-1])
        return pauses

    def _is_long(self) -> bool:
        anchor = self._gateway.state.anchor
        if anchor is not None and anchor.tokens * 3 >= LEAST_BYTES:
            return True
        size = self._request.setup.size
        for message in self._request.messages:
            size += sum(map(_size, message.blocks))
            if size >= LEAST_BYTES:
                return True
        return False

    async def _plan_first_turn(self) -> CachePlan:
        request = self._request
        starts = self._sight_starts()
        await asyncio.sleep(0)  # Asks that were started together with this one are sighted too.
        goes_on = bool(request.setup.tools) or not self._gateway.is_last_run
        setup = starts.get(0)
        shared = max([count for count in starts if starts[count].sightings > 1], default=0)
        shared = max(shared, self._document(starts, is_free=goes_on))
        writes_setup = goes_on or shared > 0 or self._is_told_to_write
        if setup is not None:
            writes_setup |= setup.sightings > 1 or memory_of(self._model).unread <= _MOST_UNREAD
            self._written += [setup] if writes_setup else []
        if shared:
            self._written.append(starts[shared])
        if self._written:
            await self._lead_or_wait(self._written[-1])
        return CachePlan(writes_setup, shared, goes_on, key=request.setup.digest)

    @property
    def _is_told_to_write(self) -> bool:
        return self._model.settings.cache in ("always", "long")

    def _document(self, starts: dict[int, SentPrefix], *, is_free: bool) -> int:
        """How many blocks to write of a prompt that is a document and then a question, or 0."""
        blocks = _opening(self._request.messages)
        count = len(blocks) - 1
        if count < 1 or count not in starts:
            return 0
        if is_free or self._is_told_to_write:
            return count
        if _size(blocks[-1]) >= LEAST_BYTES:
            return 0
        with lock:
            memory = memory_of(self._model)
            is_expected = memory.expects_again(starts[count], at_first=not self._gateway.is_lone)
        return count if is_expected else 0

    def _sight_starts(self) -> dict[int, SentPrefix]:
        """Those long enough to be cached, by how many of the prompt's blocks follow the setup."""
        setup = self._request.setup
        memory = memory_of(self._model)
        is_retry = self._gateway.state.asks > 0
        sight = partial(memory.sight, now=time.time(), lasts=self._lasts, is_retry=is_retry)
        key = hash(setup.digest)
        size = setup.size
        starts = {}
        with lock:
            if size >= LEAST_BYTES:
                starts[0] = sight(key)
                if not is_retry:
                    memory.unread = memory.unread + 1 if starts[0].sightings == 1 else 0
                size = 0  # A prompt's start is worth a mark of its own only if it is long too.
            for count, block in enumerate(_opening(self._request.messages), 1):
                key = hash((key, block))
                size += _size(block)
                if size >= LEAST_BYTES:
                    starts[count] = sight(key)
        return starts

    async def _lead_or_wait(self, prefix: SentPrefix) -> None:
        with lock:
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
        return LEAST_BYTES
    if isinstance(block, ToolCall):
        return len(str(block.input))
    if isinstance(block, SearchBlock):
        return block.size
    return len(block.text) if block.text.isascii() else 2 * len(block.text)
