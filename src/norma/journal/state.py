"""Where a session stands, worked out from its entries.

A live run and a resumed one both get here by applying the same facts, so they cannot disagree.
"""

import copy
import dataclasses
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any, NamedTuple, assert_never

from msgspec.structs import replace

from ..core.messages import (
    ContentBlock,
    Media,
    Message,
    SearchBlock,
    Text,
    Thinking,
    ToolCall,
    ToolResult,
)
from ..core.money import Money
from ..core.result import Call, Result
from . import release_0_1
from .facts import (
    CRASHED,
    Answered,
    Asked,
    Batched,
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
    HandedOver,
    Paused,
    Prepared,
    Remembered,
    Replied,
    ReplyEnding,
    Rewritten,
    RunTerms,
    Said,
    Settled,
    Started,
    Stepped,
    Switched,
    Voided,
)
from .run_state import RecordedRun, Spend, is_paid_by_run

LAYOUT = 4
"""Of a stored `State`. Raise it whenever the same entries come to another one."""

_LONG_PAUSE = 300
_PAUSES_KEPT = 8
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
    handoff: str | None = None

    @property
    def open(self) -> list[ToolCall]:
        """The calls that have no result yet, in the reply's order."""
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
        """The paused calls for which no answer is recorded."""
        return [call for id, call in self.paused.items() if id not in self.answers]


@dataclass(init=False)
class State:
    """Where a session stands: its conversation, its latest run and its open turn.

    Args:
        entries: Those to apply at once, oldest first.
        keep_calls: Whether the run's list of calls outlasts a compaction.
    """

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
    handoff: str | None
    """The name of the last one that was made, whose agent has the conversation."""
    setup: str | None
    anchor: Anchor | None
    run: RecordedRun
    open_steps: dict[str, Stepped]
    """A workflow's that have begun and not ended, by key."""
    asks: int
    turn: Turn
    at: float
    applied: int
    """Entries since the latest compaction or snapshot: those that opening the session reads."""
    keep_calls: bool
    asked_at: float | None
    """When the conversation was last sent to a model."""
    pauses: list[float]
    """The seconds from one ask to the next: between the latest runs, and any long ones within."""
    cleared: int
    """About how many tokens of old results the messages leave out."""
    has_passing: bool
    """Whether a message has text that is for the latest run only."""

    def __init__(self, entries: Iterable[Entry] = (), *, keep_calls: bool = False) -> None:
        self.messages, self.originals, self.summary = [], {}, ""
        self.call_ids, self.rules, self.seen = CallIds(), [], {}
        self.mode = self.handoff = self.setup = self.anchor = None
        self.run, self.asks, self.turn = RecordedRun(reason="not_begun"), 0, Turn()
        self.at, self.applied, self.keep_calls = 0.0, 0, keep_calls
        self.has_passing = False
        self.open_steps = {}
        self.asked_at, self.pauses, self.cleared = None, [], 0
        for entry in entries:
            self.apply(entry)

    def snapshot(self) -> "State":
        """To store. As at a compaction, the run's calls are left to be read back if wanted."""
        made = copy.copy(self)
        made.run = dataclasses.replace(self.run, calls=[], all_calls=False)
        made.applied = 0
        return made

    @property
    def awaited(self) -> Asked | None:
        """The conversation's latest ask, if its reply is still to be collected from a batch."""
        asks = list(self.run.spend.open.values())
        return next((ask for ask in asks if ask.sent and ask.sent.number == self.asks), None)

    def apply(self, entry: Entry) -> None:
        """Bring the state up to date with the session's next entry."""
        at, fact = entry
        kind = type(fact)
        idle = kind is Began or kind is Branched or (kind is Ended and fact == CRASHED)
        if self.run.reason is None and not idle and at > self.at:
            self.run.seconds += at - self.at
        self.at = at
        self.applied += 1
        match fact:
            case Asked():
                if is_paid_by_run(fact, has_ended=self.run.reason is not None):
                    self.run.spend.open[fact.ask] = fact
                if fact.by is None:
                    self.pauses = self.pauses_until(at)
                    self.asked_at = at
                    self.asks += 1
                    self.turn = Turn()  # What a void try started early belongs to no reply.
            case Batched():
                self.run.spend.note_batch(fact)
            case Settled():
                asked = self.run.spend.settle(fact)
                self.run.turns_inside += fact.turn
                if asked is not None and asked.by is None:
                    self._settled(asked, fact)
            case Stepped(key, status="begun"):
                self.open_steps[key] = fact
            case Stepped(key):
                self.open_steps.pop(key, None)
            case Replied(message, joins=True) if self.turn.calls:
                self._joined(message)
            case Replied(message, ending):
                self.asks += 1
                self._replied(message, ending)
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
            case Said():
                self._said(fact)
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
            case HandedOver(handoff):
                self.turn.handoff = handoff
            case Voided():
                self.messages[-1:] = [replace(each, void=True) for each in self.messages[-1:]]
            case Changed() | Checked():
                pass
            case Ended():
                self.run.reason = fact.reason
            case _:
                assert_never(fact)

    def result(
        self, session: str, reason: str, calls: Iterable[Call] = (), output: object = None
    ) -> Result[Any]:
        """The latest run's figures, as the result of one that ends so."""
        run, spend = self.run, self.run.spend
        return Result(
            reason=reason,
            text=run.text,
            output=output,
            cost=spend.cost,
            unconfirmed=spend.up_to,
            overrun=Money(spend.overrun),
            usage=spend.usage,
            turns=run.turns,
            seconds=run.seconds,
            session_id=session,
            calls=list(calls),
            messages=self.uncleared(),
        )

    def uncleared(self) -> list[Message]:
        """The messages, with the results that were cleared to save money put back."""
        if not self.cleared:
            return self.messages
        return [
            self.originals.get(index, each) if each.cleared else each
            for index, each in enumerate(self.messages)
        ]

    def pauses_until(self, at: float) -> list[float]:
        """`pauses`, as they are for an ask at this time."""
        if self.asked_at is None:
            return self.pauses
        pause = at - self.asked_at
        starts_a_run = self.run.turns == 0 and self.run.turn_due
        if pause > _LONG_PAUSE or starts_a_run:
            return [*self.pauses[1 - _PAUSES_KEPT :], pause]
        return self.pauses

    def carried(self) -> Carried:
        """The figures that a compaction stores, so that no entry before it need be read."""
        run, spend = self.run, self.run.spend
        began = Began(
            run.limits, run.outer, run.output, terms=run.terms, label=run.label, edition=run.edition
        )
        return Carried(
            began=began,
            prompts=tuple(run.prompts),
            reason=run.reason,
            text=run.text,
            turns=run.turns,
            turn_due=run.turn_due,
            seconds=run.seconds,
            settled=spend.settled,
            unconfirmed=spend.unconfirmed,
            overrun=spend.overrun,
            unpriced=spend.unpriced,
            usage=spend.usage,
            open=tuple(spend.open.values()),
            asks=self.asks,
            rules=tuple(self.rules),
            mode=self.mode,
            setup=self.setup,
            seen=dict(list(self.seen.items())[-_FILES_CARRIED:]),
            turns_inside=run.turns_inside,
            heard=tuple(run.heard),
            handoff=self.handoff,
        )

    def _start_over(self, fact: Compacted) -> None:
        was, began = fact.carried, fact.carried.began
        spend = Spend(
            settled=was.settled,
            unconfirmed=was.unconfirmed,
            overrun=was.overrun,
            unpriced=was.unpriced,
            usage=was.usage,
            open={asked.ask: asked for asked in was.open},
        )
        label = began.label
        if began.edition == 1 and was.prompts:
            label = release_0_1.label_in(was.prompts[0])
        self.run = RecordedRun(
            limits=began.limits,
            outer=began.outer,
            output=began.output,
            prompts=list(was.prompts),
            spend=spend,
            seconds=was.seconds,
            turns=was.turns,
            turns_inside=was.turns_inside,
            turn_due=was.turn_due,
            calls=self.run.calls if self.keep_calls else [],
            all_calls=self.keep_calls,
            text=was.text,
            last_ending=self.run.last_ending,
            reason=was.reason,
            terms=began.terms or RunTerms(),
            label=label,
            heard=list(was.heard),
            edition=began.edition,
        )
        self.handoff = was.handoff
        self.asked_at, self.pauses = None, []
        self.cleared = sum(each.cleared for each in fact.messages)
        self.has_passing = any(each.lasting() is not each for each in fact.messages)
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
        self.cleared = sum(each.cleared for each in messages)

    def _began(self, fact: Began) -> None:
        if not fact.resumed:
            self.run = RecordedRun(label=fact.label, edition=fact.edition)
            self.open_steps = {}
            if self.has_passing:
                self._drop_passing()
        run = self.run
        run.limits, run.outer, run.output, run.reason = fact.limits, fact.outer, fact.output, None
        run.terms = fact.terms or run.terms

    def _drop_passing(self) -> None:
        lasting = {index: message.lasting() for index, message in enumerate(self.messages)}
        self._rewrite({n: each for n, each in lasting.items() if each is not self.messages[n]})
        self.originals = {index: each.lasting() for index, each in self.originals.items()}
        self.has_passing = False

    def _said(self, fact: Said) -> None:
        run, message = self.run, fact.message
        is_prompt = run.reason is None and not message.synthetic
        if is_prompt and run.edition == 1 and not run.prompts and message.blocks:
            run.label = release_0_1.label_in(message)
            message = release_0_1.with_feedforward_marked(message)
        self._add(message)
        run.turn_due |= fact.new_turn
        if is_prompt:
            run.prompts.append(message)
            self.has_passing |= message.lasting() is not message
        if fact.key:
            run.heard.append(fact.key)

    def _add(self, message: Message) -> None:
        self.messages.append(message)
        if message.role == "assistant":
            self.call_ids.known.update([call.id for call in message.calls])
        elif not message.synthetic:
            self.run.turn_due, self.run.last_ending = True, None

    def _settled(self, asked: Asked, fact: Settled) -> None:
        usage = fact.usage
        # The usage of a reply that searched sums several passes, so it shows the size of none.
        searched = (usage and usage.searches) or (fact.reply and fact.reply.searches)
        if fact.confirmed and usage is not None and usage.input and not searched:
            self.anchor = Anchor(asked.model, self.setup, len(self.messages), usage.input)
        if fact.reply is not None:
            self._replied(fact.reply, fact.ending)

    def _replied(self, reply: Message, ending: ReplyEnding | None) -> None:
        run = self.run
        self._add(reply)
        if run.last_ending not in ("length", "paused"):
            run.text = ""
        run.text += reply.text
        run.last_ending = ending
        if ending != "interrupted":
            run.turns += run.turn_due
            run.turn_due = False
        self.turn.calls = reply.calls
        self._close_turn()

    def _joined(self, more: Message) -> None:
        last = self.messages[-1]
        self.messages[-1] = replace(last, blocks=(*last.blocks, *more.blocks))
        self.call_ids.known.update([call.id for call in more.calls])
        self.turn.calls = [*self.turn.calls, *more.calls]
        self.run.turns += 1

    def _close_turn(self) -> None:
        turn = self.turn
        if not turn.calls or len(turn.results) < len(turn.calls) or turn.open:
            return
        self.run.calls += turn.finished
        self.handoff = turn.handoff or self.handoff
        self._add(Message("user", tuple([turn.results[call.id] for call in turn.calls])))
        self.turn = Turn()


def unsigned(message: Message) -> Message:
    """The message without the setup that it was made under, so its thinking is not replayed."""
    return message if message.setup is None else replace(message, setup=None)


def _without(what: str, message: Message) -> Message:
    def strip(block: ContentBlock) -> ContentBlock | None:
        if what == "thinking":
            if isinstance(block, Text) and block.citations:
                return replace(block, replay=None)
            return None if isinstance(block, Thinking | SearchBlock) else block
        if isinstance(block, ToolResult) and block.media:
            return replace(block, text=f"{block.text}\n{_NO_MEDIA}", media=())
        return Text(_NO_MEDIA) if isinstance(block, Media) else block

    return replace(message, blocks=tuple(filter(None, map(strip, message.blocks))))
