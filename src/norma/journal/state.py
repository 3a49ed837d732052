"""Where a session stands, worked out from its entries.

A live run and a resumed one both get here by applying the same facts, so they cannot disagree.
"""

from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import NamedTuple, assert_never

from msgspec.structs import replace

from ..core.limits import Limits
from ..core.messages import Block, Json, Media, Message, Text, Thinking, ToolCall, ToolResult, Usage
from ..core.money import Money
from ..core.result import Call
from .facts import (
    Answered,
    Asked,
    Began,
    Dropped,
    Ended,
    Ending,
    Entry,
    Finished,
    Paused,
    Prepared,
    Remembered,
    Said,
    Settled,
    Started,
)

_NO_MEDIA = "[An attachment was removed here, because the model's provider refused it.]"


class Anchor(NamedTuple):
    """The size that a model reported for the first `messages` of the conversation."""

    model: str
    setup: str | None
    messages: int
    tokens: int


@dataclass
class Spend:
    settled: int = 0
    unconfirmed: int = 0
    overrun: int = 0
    unpriced: bool = False
    usage: Usage = field(default_factory=Usage)
    open: dict[str, Asked] = field(default_factory=dict)

    @property
    def _held(self) -> int:
        return sum([asked.held or 0 for asked in self.open.values()])

    @property
    def cost(self) -> Money:
        """A hold that was never settled counts in full."""
        unknown = self.unpriced or any(asked.held is None for asked in self.open.values())
        return Money(None if unknown else self.settled + self._held)

    @property
    def up_to(self) -> Money:
        return Money(self.unconfirmed + self._held)

    def settle(self, fact: Settled) -> Asked | None:
        asked = self.open.pop(fact.ask, None)
        if asked is not None:
            cost = fact.cost or 0
            self.settled += cost
            self.unconfirmed += 0 if fact.confirmed else cost
            self.overrun += 0 if asked.held is None else max(0, cost - asked.held)
            self.unpriced |= fact.cost is None
            if fact.usage is not None:
                self.usage += fact.usage
        return asked


@dataclass
class RunState:
    """The session's latest run, across all its resumes."""

    limits: Limits = field(default_factory=Limits)
    outer: Limits = field(default_factory=Limits)
    output: Json | None = None
    spend: Spend = field(default_factory=Spend)
    seconds: float = 0
    """Time at work: not paused, and not dead."""
    turns: int = 0
    turn_due: bool = True
    """Whether the next ask starts a turn. One that follows a nudge does not."""
    calls: list[Call] = field(default_factory=list)
    text: str = ""
    """The latest reply's text, with the pieces before it if those were cut short."""
    last_ending: Ending | None = None
    reason: str | None = None
    """None while it is under way, and after a crash."""


@dataclass
class Turn:
    """The calls of the latest reply, until all of them have results."""

    calls: list[ToolCall] = field(default_factory=list)
    started: dict[str, Started] = field(default_factory=dict)
    results: dict[str, ToolResult] = field(default_factory=dict)
    paused: dict[str, ToolCall] = field(default_factory=dict)
    answers: dict[str, Answered] = field(default_factory=dict)

    @property
    def open(self) -> list[ToolCall]:
        return [call for call in self.calls if call.id not in self.results]

    @property
    def pending(self) -> list[ToolCall]:
        return [call for id, call in self.paused.items() if id not in self.answers]


class State:
    def __init__(self, entries: Iterable[Entry] = ()) -> None:
        self.messages: list[Message] = []
        """The conversation as the model is to see it."""
        self.call_ids: set[str] = set()
        self.rules: list[str] = []
        self.setup: str | None = None
        self.anchor: Anchor | None = None
        self.run = RunState()
        self.has_run = False
        self.turn = Turn()
        self._at = 0.0
        for entry in entries:
            self.apply(entry)

    @property
    def ending(self) -> Ending | None:
        """How the last reply ended, if nothing has been said since."""
        return self.run.last_ending if self.messages[-1].role == "assistant" else None

    def apply(self, entry: Entry) -> None:
        at, fact = entry
        if self.run.reason is None and not isinstance(fact, Began):
            self.run.seconds += max(0.0, at - self._at)
        self._at = at
        match fact:
            case Asked():
                self.run.spend.open[fact.ask] = fact
                if fact.by is None:
                    self.turn = Turn()  # What a void try started early belongs to no reply.
            case Settled():
                asked = self.run.spend.settle(fact)
                if asked is not None and asked.by is None:
                    self._replied(asked, fact)
            case Started():
                self.turn.started[fact.call_id] = fact
            case Finished(result):
                self.turn.results[result.call_id] = result
                self.turn.paused.pop(result.call_id, None)
                self._close_turn()
            case Began():
                self._began(fact)
            case Said(message):
                self._add(message)
            case Prepared():
                self.setup = fact.digest
            case Dropped(what):
                self.messages = [_without(what, message) for message in self.messages]
                self.anchor = None
            case Paused(call):
                self.turn.paused[call.id] = call
                self.turn.answers.pop(call.id, None)
            case Answered():
                self.turn.answers[fact.call.id] = fact
            case Remembered(rule):
                self.rules.append(rule)
            case Ended():
                self.run.reason = fact.reason
            case _:
                assert_never(fact)

    def _began(self, fact: Began) -> None:
        if fact.prompt is not None:
            self.run, self.has_run = RunState(), True
            self._add(fact.prompt)
        run = self.run
        run.limits, run.outer, run.output, run.reason = fact.limits, fact.outer, fact.output, None

    def _add(self, message: Message) -> None:
        self.messages.append(message)
        if message.role == "assistant":
            self.call_ids.update([call.id for call in message.calls])
        elif not message.synthetic:
            self.run.turn_due, self.run.last_ending = True, None

    def _replied(self, asked: Asked, fact: Settled) -> None:
        if fact.confirmed and fact.usage is not None and fact.usage.input:
            self.anchor = Anchor(asked.model, self.setup, len(self.messages), fact.usage.input)
        if fact.reply is None:
            return
        run = self.run
        self._add(fact.reply)
        run.text = (run.text if run.last_ending in ("length", "paused") else "") + fact.reply.text
        run.last_ending = fact.ending
        if fact.ending != "interrupted":
            run.turns += run.turn_due
            run.turn_due = False
        self.turn.calls = fact.reply.calls
        self._close_turn()

    def _close_turn(self) -> None:
        turn = self.turn
        if not turn.calls or len(turn.results) < len(turn.calls) or turn.open:
            return
        results = tuple([turn.results[call.id] for call in turn.calls])
        for call, result in zip(turn.calls, results, strict=True):
            ran = (started := turn.started.get(call.id)) and started.call
            input = (ran or call).input
            self.run.calls.append(Call(call.id, call.name, input, result.status, result.text))
        self._add(Message("user", results))
        self.turn = Turn()


def _without(what: str, message: Message) -> Message:
    def strip(block: Block) -> Block | None:
        if what == "thinking":
            return None if isinstance(block, Thinking) else block
        if isinstance(block, ToolResult) and block.media:
            return replace(block, text=f"{block.text}\n{_NO_MEDIA}", media=())
        return Text(_NO_MEDIA) if isinstance(block, Media) else block

    return replace(message, blocks=tuple(filter(None, map(strip, message.blocks))))
