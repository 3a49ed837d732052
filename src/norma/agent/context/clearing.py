"""Clearing old results once they cost more to carry than to clear, long before the window is full.

Every ask pays for the whole conversation again, at the rate of a cache read. Clearing breaks the
cache, so all that stays is written anew. It is done only where that is soon earned back.
"""

import logging
import time

from msgspec.structs import replace

from ...core.messages import ContentBlock, Message, ToolCall, ToolResult, text_of
from ...core.text import one_line
from ...gateway.caching import cache_rates, cache_seconds
from ...gateway.gateway import Gateway
from ...journal.facts import Rewritten
from ...tools.definition import Tool
from ..run.recall import recall
from .shrinking import weight

FROM_TOKENS = 100_000
KEPT_TURNS = 10
_LEAST_STEP = 20_000
"""Tokens. Each clearing also costs the model its signed thinking."""
_LEAST_RESULT = 600
"""Characters, below which the line that is left would save little."""
_HORIZON = range(8, 26)
"""The turns within which a clearing must pay. A long run is likely to go on for longer."""
_GROWTH = 1.02
"""After finding that it would not pay, the conversation must grow so much for another look."""

_log = logging.getLogger("norma")


def is_spared(tool: Tool) -> bool:
    """Whether its results stay, as a person's answer, a skill or a subagent's report does."""
    return tool.keep or tool.resumable or (tool.read_only and tool.exclusive)


class Clearer:
    """Decides before each of a run's asks whether to clear."""

    def __init__(self, gateway: Gateway) -> None:
        self._gateway = gateway
        self._state = gateway.state
        self._look_at = float(FROM_TOKENS)

    async def clear(self) -> bool:
        """Record the conversation without its old results, if that pays. True if it did."""
        anchor = self._state.anchor
        if anchor is None or anchor.tokens < self._look_at:
            return False
        self._look_at = anchor.tokens * _GROWTH
        messages = self._state.messages
        counted = sum(map(weight, messages[: anchor.messages])) + self._setup_bytes()
        per_byte = anchor.tokens / counted
        shorter = self._shorter(per_byte)
        freed = sum(each.cleared - messages[index].cleared for index, each in shorter.items())
        if freed < _LEAST_STEP or not self._pays(freed, anchor.tokens - freed):
            return False
        await self._gateway.record(Rewritten(shorter))
        self._look_at = FROM_TOKENS
        _log.info("cleared about %d of %d tokens of old results", freed, anchor.tokens)
        return True

    def _setup_bytes(self) -> int:
        return len(text_of(self._gateway.tools.definitions))

    def _pays(self, freed: int, kept: int) -> bool:
        gateway, state = self._gateway, self._state
        rates = cache_rates(gateway.model)
        if not rates.read:
            return False
        pause = time.time() - (state.asked_at or 0)
        if pause > cache_seconds(state.pauses, gateway.model):
            return True  # All of it is about to be written anew anyway.
        horizon = min(max(state.asks // 4, _HORIZON[0]), _HORIZON[-1])
        turns = min(horizon, gateway.turn_limit - gateway.turns_taken + 1)
        return freed * rates.read * turns > kept * (rates.write - rates.read)

    def _shorter(self, per_byte: float) -> dict[int, Message]:
        """The messages that have something to clear, without it, by their place."""
        messages = self._state.messages
        replies = [index for index, each in enumerate(messages) if each.role == "assistant"]
        shorter = {}
        for index in replies[:-KEPT_TURNS]:
            calls = {call.id: call for call in messages[index].calls}
            message = messages[index + 1]
            blocks = tuple([self._cleared(block, calls) for block in message.blocks])
            if blocks != message.blocks:
                short = replace(message, blocks=blocks)
                freed = max(1, int(per_byte * (weight(message) - weight(short))))
                shorter[index + 1] = replace(short, cleared=message.cleared + freed)
        return shorter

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
        line = f'[Cleared: {what}, {size}. {recall.name} gives it back: id "{block.call_id}".]'
        return replace(block, text=line, media=())
