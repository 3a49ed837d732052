"""Where a session stands, worked out from its entries.

A live run and a resumed one both get here by applying the same facts, so they cannot disagree.
"""

import copy
import dataclasses
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import NamedTuple, assert_never

from msgspec.structs import replace

from ..core.messages import Block, Media, Message, Text, Thinking, ToolCall, ToolResult
from ..core.result import Call
from .facts import (
    CRASHED,
    Answered,
    Asked,
    Began,
    Branched,
    Carried,
    Changed,
    Checked,
    Compacted,
    Dropped,
    Ended,
    Entry,
    Finished,
    Paused,
    Prepared,
    Remembered,
    Rewritten,
    Said,
    Settled,
    Started,
    Switched,
    Terms,
)
from .run_state import RunState, Spend

LAYOUT = 2
"""Of a stored `State`. Raise it whenever the same entries come to another one."""

_FILES_CARRIED = 1000
"""Each compaction stores their digests again."""
_NO_MEDIA = "[An attachment was removed here, because the model's provider refused it.]"


class Anchor(NamedTuple):
    """The size that a model reported for the first `messages` of the conversation."""

    model: str
    setup: str | None
    messages: int
    tokens: int


@dataclass
class CallIds:
    """The ids that a new call must not have."""

    known: set[str] = field(default_factory=set)
    partial: bool = False
    """Whether some were left behind by a compaction. Only a long, random id is then trusted."""

    def __contains__(self, id: object) -> bool:
        return id in self.known or (self.partial and len(str(id)) < 12)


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
    def finished(self) -> list[Call]:
        """Each as it ran, with its outcome."""
        done = []
        for call in self.calls:
            if (result := self.results.get(call.id)) is not None:
                ran = ((started := self.started.get(call.id)) and started.call) or call
                done.append(
                    Call(call.id, ran.name, ran.input, result.status, result.text, result.display)
                )
        return done

    @property
    def pending(self) -> list[ToolCall]:
        return [call for id, call in self.paused.items() if id not in self.answers]


@dataclass(init=False)
class State:
    messages: list[Message]
    """The conversation as the model is to see it."""
    originals: dict[int, Message]
    """Those of the messages that have been shortened, as they were."""
    summary: str
    call_ids: CallIds
    rules: list[str]
    seen: dict[str, str]
    """The digest of each file as the session last read or wrote it, the latest last."""
    mode: str | None
    setup: str | None
    anchor: Anchor | None
    run: RunState
    asks: int
    turn: Turn
    at: float
    applied: int
    """Entries since the latest compaction or snapshot: those that opening the session reads."""
    keep_calls: bool

    def __init__(self, entries: Iterable[Entry] = (), *, keep_calls: bool = False) -> None:
        self.messages, self.originals, self.summary = [], {}, ""
        self.call_ids, self.rules, self.seen = CallIds(), [], {}
        self.mode = self.setup = self.anchor = None
        self.run, self.asks, self.turn = RunState(reason="not_begun"), 0, Turn()
        self.at, self.applied, self.keep_calls = 0.0, 0, keep_calls
        for entry in entries:
            self.apply(entry)

    def snapshot(self) -> "State":
        """To store. As at a compaction, the run's calls are left to be read back if wanted."""
        made = copy.copy(self)
        made.run = dataclasses.replace(self.run, calls=[], all_calls=False)
        made.applied = 0
        return made

    def apply(self, entry: Entry) -> None:
        at, fact = entry
        kind = type(fact)
        idle = kind is Began or kind is Branched or (kind is Ended and fact == CRASHED)
        if self.run.reason is None and not idle and at > self.at:
            self.run.seconds += at - self.at
        self.at = at
        self.applied += 1
        match fact:
            case Asked():
                self.run.spend.open[fact.ask] = fact
                if fact.by is None:
                    self.asks += 1
                    self.turn = Turn()  # What a void try started early belongs to no reply.
            case Settled():
                asked = self.run.spend.settle(fact)
                if asked is not None and asked.by is None:
                    self._replied(asked, fact)
            case Started():
                self.turn.started[fact.call_id] = fact
            case Finished(result, seen):
                for path, digest in seen.items():
                    self.seen.pop(path, None)
                    if digest:
                        self.seen[path] = digest
                self.turn.results[result.call_id] = result
                self.turn.paused.pop(result.call_id, None)
                self._close_turn()
            case Began():
                self._began(fact)
            case Said(message, new_turn):
                self._add(message)
                self.run.turn_due |= new_turn
                if self.run.reason is None and not message.synthetic:
                    self.run.prompts.append(message)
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
            case Rewritten(messages):
                self._rewrite(messages)
            case Compacted():
                self._start_over(fact)
            case Branched():
                self.asks, self.rules = fact.asks, list(fact.rules)
                self.call_ids.known.update(fact.call_ids)
                self.run.spend.settled += fact.spent
                self.run.reason = self.run.reason or "branched"
            case Switched(mode):
                self.mode = mode
            case Changed() | Checked():
                pass
            case Ended():
                self.run.reason = fact.reason
            case _:
                assert_never(fact)

    def carried(self) -> Carried:
        run, spend = self.run, self.run.spend
        return Carried(
            Began(run.limits, run.outer, run.output, terms=run.terms),
            tuple(run.prompts), run.reason, run.text,
            run.turns, run.turn_due, run.seconds, spend.settled, spend.unconfirmed, spend.overrun,
            spend.unpriced, spend.usage, tuple(spend.open.values()), self.asks, tuple(self.rules),
            self.mode, self.setup, dict(list(self.seen.items())[-_FILES_CARRIED:]),
        )  # fmt: skip

    def _start_over(self, fact: Compacted) -> None:
        was, began = fact.carried, fact.carried.began
        open = {asked.ask: asked for asked in was.open}
        self.run = RunState(
            began.limits, began.outer, began.output, list(was.prompts),
            Spend(was.settled, was.unconfirmed, was.overrun, was.unpriced, was.usage, open),
            was.seconds, was.turns, was.turn_due, self.run.calls if self.keep_calls else [],
            self.keep_calls, was.text, self.run.last_ending, was.reason,
            began.terms or Terms(),
        )  # fmt: skip
        self.asks, self.rules, self.mode, self.setup = was.asks, [*was.rules], was.mode, was.setup
        self.messages, self.originals, self.summary = list(fact.messages), {}, fact.summary
        self.call_ids = CallIds({call.id for each in fact.messages for call in each.calls}, True)
        self.anchor, self.turn, self.applied, self.seen = None, Turn(), 0, dict(was.seen)

    def _rewrite(self, shorter: dict[int, Message]) -> None:
        """Signed thinking is tied to all before it, so it loses its claim to be replayed."""
        first, messages = min(shorter, default=len(self.messages)), list(self.messages)
        for index, message in shorter.items():
            self.originals.setdefault(index, messages[index])
            messages[index] = message
        messages[first:] = map(unsigned, messages[first:])
        self.messages, self.anchor = messages, None

    def _began(self, fact: Began) -> None:
        if not fact.resumed:
            self.run = RunState()
        run = self.run
        run.limits, run.outer, run.output, run.reason = fact.limits, fact.outer, fact.output, None
        run.terms = fact.terms or run.terms

    def _add(self, message: Message) -> None:
        self.messages.append(message)
        if message.role == "assistant":
            self.call_ids.known.update([call.id for call in message.calls])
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
        self.run.calls += turn.finished
        self._add(Message("user", tuple([turn.results[call.id] for call in turn.calls])))
        self.turn = Turn()


def unsigned(message: Message) -> Message:
    return message if message.setup is None else replace(message, setup=None)


def _without(what: str, message: Message) -> Message:
    def strip(block: Block) -> Block | None:
        if what == "thinking":
            return None if isinstance(block, Thinking) else block
        if isinstance(block, ToolResult) and block.media:
            return replace(block, text=f"{block.text}\n{_NO_MEDIA}", media=())
        return Text(_NO_MEDIA) if isinstance(block, Media) else block

    return replace(message, blocks=tuple(filter(None, map(strip, message.blocks))))
