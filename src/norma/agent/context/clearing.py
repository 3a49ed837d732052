"""Clearing old results once they cost more to carry than to clear, long before the window is full.

Every ask pays for the whole conversation again, at the rate of a cache read. Clearing breaks the
cache, so all that stays is written anew. It is done only where that is soon earned back.

So a clearing frees at least 20,000 tokens, and comes only once carrying them has cost as much as
that write. If the cache has lapsed anyway, it does not wait. The model loses its signed thinking
from there on. Errors, short results, subagents' reports, the user's answers and the results of
`keep` tools stay, and so does a result whose call's id is not unique. Nothing is cleared on a model
that is free or of unknown price.

A run that is given `history=` decides by the messages and prices alone, so that the next run clears
the same results and finds that in the cache.
"""

import logging
import time
from collections import Counter
from collections.abc import Sequence
from itertools import accumulate
from typing import NamedTuple

from msgspec.structs import replace

from ...core.messages import ContentBlock, Message, ToolCall, ToolResult, text_of
from ...core.text import one_line
from ...gateway.caching import HOUR, CacheRates, cache_rates, takes_long_cache
from ...gateway.gateway import Gateway
from ...journal.facts import Rewritten
from ...models.request import Setup
from ...tools.definition import Tool
from ..run.recall import recall
from .shrinking import weight

FROM_TOKENS = 100_000
"""Of the whole conversation, with what has been cleared of it."""
KEPT_TURNS = 10
_LEAST_STEP = 20_000
"""Tokens. Each clearing also costs the model its signed thinking."""
_LEAST_RESULT = 600
"""Characters, below which the line that is left would save little."""
_HORIZON = range(8, 26)
"""The turns within which a clearing must pay. A long run is likely to go on for longer."""
_GROWTH = 1.02
"""After finding that it would not pay, the conversation must grow so much for another look."""
_USUAL_PER_BYTE = 1 / 4

_log = logging.getLogger("norma")


def is_spared(tool: Tool) -> bool:
    """Whether its results stay, as a person's answer, a skill or a subagent's report does."""
    return tool.keep or tool.resumable or (tool.read_only and tool.exclusive)


class _OldTurn(NamedTuple):
    """The message with a turn's results, as it would be once cleared."""

    place: int
    short: Message
    freed: int
    """Tokens. It is 0 if the turn has nothing to clear."""


class _Backlog:
    """The turns that could be cleared, added in order as each gets old enough."""

    def __init__(self, turns: Sequence[_OldTurn] = ()) -> None:
        self.turns: list[_OldTurn] = []
        self.freed = 0
        self._carried = 0
        """The tokens that asks have paid for since they could have gone."""
        for turn in turns:
            self.add(turn)

    def add(self, turn: _OldTurn) -> None:
        self.turns.append(turn)
        self.freed += turn.freed
        self._carried += self.freed

    def pays(self, size: float, rates: CacheRates, turns_ahead: int) -> bool:
        """Whether to clear it from a conversation of this many tokens.

        Waiting until carrying it has cost as much as clearing would gives the cheapest interval
        for a conversation that grows evenly.
        """
        cost = (size - self.freed) * (rates.write - rates.read)
        saved = min(self._carried, self.freed * turns_ahead) * rates.read
        return self.freed >= _LEAST_STEP and saved > cost


def _replies(messages: Sequence[Message]) -> list[int]:
    return [index for index, each in enumerate(messages) if each.role == "assistant"]


def _horizon(asks: int) -> int:
    return min(max(asks // 4, _HORIZON[0]), _HORIZON[-1])


class Clearer:
    """Decides before each of a run's asks whether to clear.

    Args:
        gateway: The run's.
        has_history: Whether the caller keeps the conversation, and sends it whole for each run.
    """

    def __init__(self, gateway: Gateway, *, has_history: bool) -> None:
        self._gateway = gateway
        self._state = gateway.state
        self._has_history = has_history
        self._look_at = 0.0 if has_history else float(FROM_TOKENS)

    async def clear(self, setup: Setup) -> bool:
        """Record the conversation without its old results, if that pays. True if it did."""
        state = self._state
        size = state.anchor.tokens if state.anchor else 0
        if size + state.cleared < self._look_at:
            return False
        self._look_at = max(FROM_TOKENS, size * _GROWTH + state.cleared)
        if not cache_rates(self._gateway.model).read:
            return False
        due = self._due_in_history() if self._has_history else self._due_in_session(setup)
        shorter = {turn.place: turn.short for turn in due if turn.freed}
        if not shorter:
            return False
        await self._gateway.record(Rewritten(shorter))
        self._look_at = FROM_TOKENS
        _log.info("cleared about %d tokens of old results", sum(turn.freed for turn in due))
        return True

    def _due_in_session(self, setup: Setup) -> list[_OldTurn]:
        gateway, state = self._gateway, self._state
        anchor, model = state.anchor, gateway.model
        if anchor is None:
            return []
        counted = setup.size + sum(map(weight, state.messages[: anchor.messages]))
        backlog = _Backlog(self._old_turns(state.messages, anchor.tokens / counted))
        for_an_hour = takes_long_cache(gateway, model, state.pauses)
        lasts = HOUR if for_an_hour else model.rules.cache_seconds
        has_lapsed = time.time() - (state.asked_at or 0) > lasts
        if has_lapsed and backlog.freed >= _LEAST_STEP:
            return backlog.turns  # All of it is about to be written anew anyway.
        rates = cache_rates(model, for_an_hour=for_an_hour)
        turns_ahead = min(_horizon(state.asks), gateway.turn_limit - gateway.turns_taken + 1)
        return backlog.turns if backlog.pays(anchor.tokens, rates, turns_ahead) else []

    def _due_in_history(self) -> list[_OldTurn]:
        """Go through the decision at each turn so far, by the messages and the prices alone.

        The caller's next run then clears exactly the same, and finds that in the provider's cache.
        """
        messages = self._state.uncleared()
        rates = cache_rates(self._gateway.model)
        sizes = [*accumulate(map(weight, messages), initial=0)]
        asked_at = [*_replies(messages), len(messages)]
        due: list[_OldTurn] = []
        backlog, cleared = _Backlog(), 0
        for asks, turn in enumerate(self._old_turns(messages, _USUAL_PER_BYTE), KEPT_TURNS + 1):
            backlog.add(turn)
            whole = sizes[asked_at[asks]] * _USUAL_PER_BYTE
            if whole >= FROM_TOKENS and backlog.pays(whole - cleared, rates, _horizon(asks)):
                due += backlog.turns
                cleared += backlog.freed
                backlog = _Backlog()
        return [turn for turn in due if not self._state.messages[turn.place].cleared]

    def _old_turns(self, messages: Sequence[Message], per_byte: float) -> list[_OldTurn]:
        """All but the latest. A result whose id another has too stays, as none could recall it."""
        ids = Counter(call.id for message in messages for call in message.calls)
        turns = []
        for index in _replies(messages)[:-KEPT_TURNS]:
            calls = {call.id: call for call in messages[index].calls if ids[call.id] == 1}
            message = messages[index + 1]
            blocks = tuple([self._cleared(block, calls) for block in message.blocks])
            if blocks == message.blocks:
                turns.append(_OldTurn(index + 1, message, 0))
                continue
            short = replace(message, blocks=blocks)
            freed = max(1, int(per_byte * (weight(message) - weight(short))))
            short = replace(short, cleared=message.cleared + freed)
            turns.append(_OldTurn(index + 1, short, freed))
        return turns

    def _cleared(self, block: ContentBlock, calls: dict[str, ToolCall]) -> ContentBlock:
        if not isinstance(block, ToolResult) or block.is_error or block.call_id not in calls:
            return block
        tool = self._gateway.tools.tools.get(block.name)
        if tool is None or not tool.read_only or is_spared(tool):
            return block
        if len(block.text) < _LEAST_RESULT and not block.media:
            return block
        what = one_line(f"{block.name} {text_of(calls[block.call_id].input)}", 80)
        size = "with attachments" if block.media else f"{len(block.text):,} characters"
        line = f'[Cleared: {what}, {size}. {recall.name} id "{block.call_id}"]'
        return replace(block, text=line, media=())
