"""Keeping the conversation inside the model's window. The journal keeps all of it.

Each compaction costs the provider's whole cache, so they are rare and large: nothing happens until
the window is nearly full, and then the cheapest step that frees most of it is taken.
"""

import logging
from collections.abc import Sequence
from typing import Literal

import msgspec

from ..budgets.bounds import DEFAULT_OUTPUT
from ..core.failures import ModelError, Overflow, Refused
from ..core.messages import Message, note
from ..core.text import keep_ends
from ..gateway.gateway import Gateway
from ..journal.facts import Compacted, Rewritten
from ..journal.state import unsigned
from ..models.request import Setup
from .shrinking import clearing, clipping, shortened, weight
from .summaries import summarise

# Shares of the room, which is the window less what the reply needs.
TRIGGER = 0.9
TARGET = 0.4
_TAIL = 0.15
_KEPT = 0.2

_BREAKER = 3
_COOL_DOWN = 20
"""Turns without summaries, after `_BREAKER` of them have failed in a row."""
_RECOVERIES = 3
_LEAD = "The earlier part of this conversation was replaced to save room. Notes on it:\n\n"
_SNIPPED = "[Some turns after these notes were dropped without a summary.]"

_log = logging.getLogger("norma")

Trigger = Literal["auto", "reactive", "manual"]


class Compactor:
    def __init__(self, gateway: Gateway, setup: Setup, enabled: bool) -> None:
        self._gateway, self._state, self._enabled = gateway, gateway.state, enabled
        self._fixed = len(msgspec.json.encode(setup))
        self._per_byte = 1 / 3.5
        self._failures = self._recoveries = self._rest_until = 0
        self._floor = 0.0
        """What the last compaction came down to. Until that has grown, another would not help."""

    async def make_room(self, overflow: Overflow | None) -> bool:
        """Before an ask, or after one that overflowed. True if the conversation got smaller."""
        model = self._gateway.model
        if not self._enabled or (overflow is None and model.window is None):
            return False
        size = self._size()
        if overflow is None:
            self._recoveries, room = 0, self._room(model.window or 0)
            if size < max(TRIGGER * room, self._floor + (1 - TRIGGER) * room):
                return False
            return await self.compact("auto", size, room)
        self._recoveries += 1
        size = max(size, overflow.input or 0)
        window = min(overflow.window or size, model.window or size)
        if overflow.input is None and window > size:
            size = window  # It did overflow, so the estimate was too low.
        if self._recoveries <= _RECOVERIES and await self.compact(
            "reactive", size, self._room(window)
        ):
            model.learned_window = model.learned_window or (None if model.window else int(window))
            return True
        overflow.args = (f"{overflow} ({self._what_fills()})",)
        return False

    async def compact(self, trigger: Trigger, size: float, room: float) -> bool:
        messages = self._state.messages
        self._per_byte = size / (self._fixed + sum(map(weight, messages)))
        cut = self._tail_start(_TAIL * room)
        head, tail = messages[:cut], self._clipped(messages[cut:], room)
        light = [*self._cleared(head, tail, room), *tail]
        if trigger == "manual" or self._tokens(light) > TARGET * room:
            urgent = trigger == "reactive" or self._tokens(light) > TRIGGER * room
            if await self._replace_head(cut, tail, room, trigger, size, urgent):
                self._floor = self._size()
                return True
        changed = {i: new for i, new in enumerate(light) if new is not messages[i]}
        self._floor = self._tokens(light)
        if self._floor > 0.95 * size:
            return False
        await self._gateway.record(Rewritten(changed))
        return True

    async def compact_now(self) -> bool:
        size = self._size()
        return await self.compact("manual", size, self._room(self._gateway.model.window or 128_000))

    def _room(self, window: float) -> float:
        model = self._gateway.model
        reply = model.settings.max_tokens or DEFAULT_OUTPUT + model.route.codec.thinking_tokens
        return window - min(reply, window / 4)

    def _size(self) -> float:
        anchor, messages = self._state.anchor, self._state.messages
        if anchor is None or anchor.setup != self._state.setup:
            return self._tokens(messages)
        return anchor.tokens + self._per_byte * sum(map(weight, messages[anchor.messages :]))

    def _tokens(self, messages: Sequence[Message]) -> float:
        return self._per_byte * (self._fixed + sum(map(weight, messages)))

    def _tail_start(self, tokens: float) -> int:
        """The latest reply stays, and those before it that fit, each with its results."""
        messages, start, total = self._state.messages, 0, 0
        for index in range(len(messages) - 1, 0, -1):
            total += weight(messages[index])
            if start and total * self._per_byte > tokens:
                break
            if messages[index].role == "assistant":
                start = index
        return start

    def _clipped(self, tail: list[Message], room: float) -> list[Message]:
        """The model has not seen the latest results yet, so they are cut only if they must be."""
        characters = int(room / self._per_byte / 2)
        allowed = max(
            TARGET * room, (TRIGGER - _KEPT) * room - self._tokens(self._state.run.prompts)
        )
        clipped = tail
        while self._per_byte * sum(map(weight, clipped)) > allowed and characters >= 200:
            clipped, characters = shortened(tail, clipping(characters)), characters // 2
        return clipped

    def _cleared(self, head: list[Message], tail: list[Message], room: float) -> list[Message]:
        """Large results go first; if that is not enough, all that can be fetched again."""
        tools, large = self._gateway.tools.tools, min(1000, room / 50) / self._per_byte
        kept = {name for name, tool in tools.items() if tool.keep}
        again = {name for name, tool in tools.items() if tool.read_only} - kept
        head = shortened(
            head, clearing(lambda r: r.name not in kept and (len(r.text) > large or bool(r.media)))
        )
        if self._tokens(head + tail) > TARGET * room:
            head = shortened(head, clearing(lambda result: result.name in again, trim_prose=True))
        return head

    async def _replace_head(
        self,
        cut: int,
        tail: list[Message],
        room: float,
        trigger: Trigger,
        size: float,
        urgent: bool,
    ) -> bool:
        state = self._state
        head = [state.originals.get(i, message) for i, message in enumerate(state.messages[:cut])]
        if not any(message.role == "assistant" for message in head):
            return False
        summary = await self._summary([each for each in head if each.role != "system"], room)
        if summary is None and not urgent:
            return False
        summary = summary or f"{state.summary.removesuffix(_SNIPPED)}{_SNIPPED}"
        messages = [
            *(each for each in head if each.role == "system"),
            *self._task(head, room),
            note(_LEAD + summary),
            *self._kept_results(head, room),
            *map(unsigned, tail),
        ]
        if self._tokens(messages) >= size:
            return False
        fact = Compacted(tuple(messages), state.carried(), trigger, int(size), summary)
        await self._gateway.record(fact)
        return True

    async def _summary(self, head: list[Message], room: float) -> str | None:
        state = self._state
        if state.asks < self._rest_until:
            return None
        fresh = [each for each in head if not (each.synthetic and each.text.startswith(_LEAD))]
        try:
            summary = await summarise(
                self._gateway, state.summary, fresh, int(room / self._per_byte)
            )
        except (ModelError, Refused) as error:
            _log.warning("a summary failed: %s", error)
            self._failures += 1
            if self._failures >= _BREAKER:
                self._rest_until = state.asks + _COOL_DOWN
            return None
        self._failures = 0
        return summary

    def _task(self, head: list[Message], room: float) -> list[Message]:
        """The run's prompt word for word, and as much of its later steering as fits."""
        said = [each for each in self._state.run.prompts if each in head]
        while self._per_byte * sum(map(weight, said[1:])) > _KEPT * room:
            del said[1]
        return said

    def _kept_results(self, head: list[Message], room: float) -> list[Message]:
        """The latest result of each distinct call of a `keep` tool, such as a skill's text."""
        tools, latest = self._gateway.tools.tools, dict[str, str]()
        titles: dict[str, str] = {}
        for message in head:
            if message.synthetic and message.text.startswith("<kept "):
                title, _, text = message.text.partition("\n")
                latest[title] = text
            for call in message.calls:
                if call.name in tools and tools[call.name].keep:
                    titles[call.id] = (
                        f"<kept {call.name} {msgspec.json.encode(call.input).decode()}>"
                    )
            for result in message.results:
                if result.call_id in titles and not result.is_error:
                    latest.pop(titles[result.call_id], None)
                    latest[titles[result.call_id]] = result.text
        left, notes = min(25_000, _KEPT * room) / self._per_byte, list[Message]()
        for title, text in reversed(latest.items()):
            text = keep_ends(text, int(min(5000, _KEPT * room) / self._per_byte) - 100)
            if len(text) <= left:
                left -= len(text)
                notes.insert(0, note(f"{title}\n{text}"))
        return notes

    def _what_fills(self) -> str:
        messages = self._state.messages
        said = sum(
            weight(each) for each in messages if each.role != "assistant" and not each.results
        )
        parts = {
            "the system prompt and tools": self._fixed,
            "the prompt": said,
            "the latest turn": sum(map(weight, messages)) - said,
        }
        return f"most of it is {max(parts, key=lambda name: parts[name])}, which cannot shrink"
