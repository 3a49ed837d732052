"""Automatic compaction.

Nothing happens until the window is nearly full. Then the cheapest step that frees most of it is
taken: clear large results, clear all that can be fetched again, sum up, or as a last resort drop.

Shares are of the free room: the window, less the reply, the system prompt, the tools and the run's
prompt. The latest turns (15%, and at least one) stay, and a call is never parted from its result.
Clearing spares subagents' reports, the user's answers and `keep` tools. A summary is made from the
original turns, in parts if need be, and a single turn that takes over 70% is cut from the middle. A
summary that fails, is empty or is cut short changes nothing, and is tried again next turn.

These come through a summary or a drop word for word:

- the run's prompt;
- the session's first prompt and the user's latest messages, up to 15% or 20,000 tokens;
- the latest result of each distinct call of a `keep` tool, newest first, up to 20% or 25,000
  tokens. The one that meets the limit is cut with a note.
"""

import logging

import msgspec

from ...core.failures import ModelError, Overflow, Refused
from ...core.messages import Message, note
from ...core.text import keep_ends
from ...gateway.gateway import Gateway
from ...journal.facts import Compacted
from ...journal.state import unsigned
from ...models.request import Setup
from .clearing import is_spared
from .shrinking import clearing, shortened
from .summaries import outline, summarise
from .window import TAIL, TARGET, Keeper, Room, Trigger, is_prompt

# Shares of the free room, each with the most tokens that it comes to.
_NOTES = 0.15, 4500
_SAID = 0.15, 20_000
_KEPT = 0.2, 25_000

_BREAKER = 3
_COOL_DOWN = 20
"""Turns without summaries, after `_BREAKER` of them have failed in a row."""
_LEAD = (
    "The earlier part of this conversation was replaced to save room, except for the user's own "
    "words above. These notes say what has been done about them:\n\n"
)
_SNIPPED = "[Some turns were dropped without a summary. The last of their calls:]"

_log = logging.getLogger("norma")


class Compactor(Keeper):
    """The usual keeper: it clears old results, and sums up old turns if that is not enough."""

    def __init__(self, gateway: Gateway, setup: Setup, enabled: bool) -> None:
        super().__init__(gateway, setup)
        self._enabled = enabled
        self._failures = self._rest_until = 0

    async def make_room(self, overflow: Overflow | None) -> bool:
        """Make room as any keeper does, unless compaction is switched off."""
        return self._enabled and await super().make_room(overflow)

    async def _shrink(self, trigger: Trigger, size: float, room: Room) -> bool:
        messages = self._state.messages
        cut = self._tail_start(0 if trigger == "manual" else TAIL * room.free)
        tail = self._clipped(messages[cut:], room)
        light = [*self._cleared(messages[:cut], tail, room), *tail]
        head = self._originals()[:cut]
        enough = trigger != "manual" and self._tokens(light) <= room.at(TARGET)
        if enough or not any(each.role == "assistant" for each in head):
            return await self._rewrite(light, size)
        summary = await self._summary(head, room)
        if summary is None:
            if trigger == "manual" or self._tokens(light) < room.at(1):
                self._floor = 0  # So that the next turn tries again.
                return trigger != "manual" and await self._rewrite(light, size)
            earlier = self._earlier(head).partition(_SNIPPED)[0].strip()
            calls = outline(head, self._bytes(_NOTES, room) // 2)
            summary = f"{earlier}\n\n{_SNIPPED}\n{calls}".strip()
        replaced = [
            *(each for each in head if each.role == "system"),
            *self._said(head, room),
            note(_LEAD + summary),
            *self._kept_results(head, room),
            *map(unsigned, tail),
        ]
        if self._tokens(replaced) >= size:
            return await self._rewrite(light, size)
        fact = Compacted(tuple(replaced), self._state.carried(), trigger, int(size), summary)
        await self._gateway.record(fact)
        return True

    def _bytes(self, allowance: tuple[float, int], room: Room) -> int:
        return int(min(allowance[0] * room.free, allowance[1]) / self._per_byte)

    def _cleared(self, head: list[Message], tail: list[Message], room: Room) -> list[Message]:
        """Large results go first; if that is not enough, all that can be fetched again.

        Asking again is no way to get back a person's answer, or a subagent's report.
        """
        tools = self._gateway.tools.tools.values()
        large = self._bytes((0.02, 1000), room)
        spared = {each.name for each in tools if is_spared(each)}
        again = {t.name for t in tools if t.read_only} - spared
        head = shortened(
            head,
            clearing(lambda r: r.name not in spared and (len(r.text) > large or bool(r.media))),
        )
        if self._tokens(head + tail) > room.at(TARGET):
            fetched = clearing(lambda r: r.name in again and not r.is_error, trim_prose=True)
            head = shortened(head, fetched)
        return head

    def _earlier(self, head: list[Message]) -> str:
        """The last summary. It may have been made in another session, and come with `history=`."""
        given = (each.text.removeprefix(_LEAD) for each in head if _is_summary(each))
        return self._state.summary or next(given, "")

    async def _summary(self, head: list[Message], room: Room) -> str | None:
        state = self._state
        if state.asks < self._rest_until:
            return None
        fresh = [each for each in head if each.role != "system" and not _is_summary(each)]
        reads = int(room.at(1) / self._per_byte)
        writes = self._bytes(_NOTES, room)
        try:
            summary = await summarise(self._gateway, self._earlier(head), fresh, reads, writes)
        except (ModelError, Refused) as error:
            _log.warning("a summary failed: %s", error)
            self._failures += 1
            if self._failures >= _BREAKER:
                self._rest_until = state.asks + _COOL_DOWN
            return None
        self._failures = 0
        return summary

    def _said(self, head: list[Message], room: Room) -> list[Message]:
        """The run's prompt; then, as they fit, the session's first and the user's latest words."""
        said = list(filter(is_prompt, head))
        task = [each.text for each in self._state.run.prompts[:1]]
        places_of_task = [index for index, each in enumerate(said) if each.text in task]
        kept = set(places_of_task[-1:])
        left = self._per_byte * self._bytes(_SAID, room)
        for index in [0, *range(len(said) - 1, 0, -1)][: len(said)]:
            if index in kept:
                continue
            tokens = self._count([said[index]])
            if tokens <= left:
                kept.add(index)
                left -= tokens
        return [said[index] for index in sorted(kept)]

    def _kept_results(self, head: list[Message], room: Room) -> list[Message]:
        """The latest result of each distinct call of a `keep` tool, such as a skill's text."""
        tools = self._gateway.tools.tools
        titles: dict[str, str] = {}
        found: list[tuple[str, str]] = []
        for message in head:
            if message.synthetic and message.text.startswith("<kept "):
                title, _, text = message.text.partition("\n")
                found.append((title, text))
            for call in message.calls:
                if call.name in tools and tools[call.name].keep:
                    input = msgspec.json.encode(call.input).decode()
                    titles[call.id] = f"<kept {call.name} {input}>"
            results = (r for r in message.results if r.call_id in titles and not r.is_error)
            found += [(titles[each.call_id], each.text) for each in results]
        left = self._bytes(_KEPT, room)
        notes: list[Message] = []
        seen: set[str] = set()
        for title, text in reversed(found):
            if seen.isdisjoint((title, text)) and left > 200:
                seen |= {title, text}
                size = len(text.encode())
                if size > left:
                    text = keep_ends(text, len(text) * (left - 100) // size)
                notes.insert(0, note(f"{title}\n{text}"))
                left -= len(notes[0].text.encode())
        return notes


def _is_summary(message: Message) -> bool:
    return message.synthetic and message.text.startswith(_LEAD)
