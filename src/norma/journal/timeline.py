"""A session as people read it: runs, and in them messages, asks, calls and subagents.

These are plain values, which `msgspec.json.encode` turns into JSON. Times are seconds since the
epoch, and money is in micro-dollars, or None where the price is unknown.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from datetime import UTC, datetime

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from ..core.messages import (
    Citation,
    ContentBlock,
    Json,
    Media,
    Message,
    SearchBlock,
    Thinking,
    ToolCall,
    Usage,
    text_of,
)
from ..core.money import Money
from . import facts
from .records import SessionRecord
from .run_state import Spend

_NOT_SHOWN = ("start", "result", "call", "request", "remaining")
"""Kinds of step that other entries show: as the prompt, the reply, a call or an ask."""


class SaidStep(Struct, tag="said"):
    """A message other than a reply: a prompt, steering, a nudge or given history."""

    at: float
    by: str
    """Who said it: user, norma, or in a given history, system, assistant or tool."""
    text: str
    attachments: list[str]


class AskStep(Struct, tag="ask"):
    """One request to a model, with its cost and what it brought."""

    at: float
    model: str
    cost: int | None
    purpose: str | None
    """Set for an ask outside the conversation, such as a summary."""
    confirmed: bool = False
    """False if `cost` is only the most that it can have been."""
    turn: int | None = None
    """Set if its reply joined the conversation."""
    seconds: float | None = None
    usage: Usage | None = None
    thinking: str = ""
    text: str = ""
    error: str | None = None
    searches: list[SearchBlock] = []
    """The provider's own, and their results."""
    citations: list[Citation] = []


class ReplyStep(Struct, tag="reply"):
    """A turn that no ask of ours brought: that of a function, a client or another agent."""

    at: float
    by: str
    turn: int
    thinking: str
    text: str


class Ruling(Struct):
    """A person's answer to a call that waited."""

    at: float | None
    """None if it was given by a release that did not record the time."""
    allow: bool
    why: str
    by: str = ""


class CallStep(Struct, tag="call"):
    """One use of a tool, with its input, any approval and its result."""

    at: float
    id: str
    name: str = ""
    input: Json = {}
    status: str = "open"
    """That of its result; until then open, waiting or started."""
    mutating: bool = False
    """Whether it started, and could change things."""
    seconds: float | None = None
    text: str = ""
    changed: list[str] = []
    subagent: Timeline | None = None
    delegated: bool = False
    """Whether a subagent worked for it, even if that one's record is gone."""
    attachments: list[str] = []
    """The names, or else the types, of the images and PDFs in its result."""
    ruling: Ruling | None = None
    kind: str = ""
    """For a workflow's step that is no tool's: step, ask, run, sleep, wait or change."""
    terms: facts.WaitTerms | None = None
    """Those of a sleep or a wait, whose `seconds` are no work."""


class EventStep(Struct, tag="event"):
    """Anything else that a reader should see, such as a resume, a check or a compaction."""

    at: float
    kind: str
    text: str
    failed: bool = False
    detail: str = ""
    """A check's output, or a compaction's summary."""


TimelineStep = SaidStep | AskStep | ReplyStep | CallStep | EventStep


class TimelineRun(Struct):
    """One run across all of its resumes: its steps, its ending and its cost."""

    at: float
    steps: list[TimelineStep] = []
    reason: str | None = None
    error: str | None = None
    cost: int | None = 0
    """With that of its subagents."""
    up_to: int = 0
    """The part of `cost` that is only a worst case."""


class Timeline(Struct):
    """A session's runs, oldest first."""

    session: str
    runs: list[TimelineRun]

    def steps(self) -> Iterator[tuple[str, int, TimelineStep]]:
        """Each step, subagents' too, after its session and the turn that it is part of."""
        turn = 0
        for step in (step for run in self.runs for step in run.steps):
            if isinstance(step, AskStep | ReplyStep):
                turn = step.turn or turn
            # What is said belongs to the turn that it leads to.
            part_of = turn + 1 if isinstance(step, SaidStep) else turn
            yield self.session, part_of, step
            if isinstance(step, CallStep) and step.subagent is not None:
                yield from step.subagent.steps()


def timeline(record: SessionRecord) -> Timeline:
    """Arrange a session's entries, and those of its subagents, into runs and steps."""
    builder = _Builder(record)
    for _, _, (at, fact) in record.stored:
        builder.add(at, fact)
    return builder.finish()


class _Builder:
    def __init__(self, record: SessionRecord) -> None:
        self._record = record
        self._runs: list[TimelineRun] = []
        self._begun = False
        self._turns = 0
        self._spend = Spend()
        self._asks: dict[str, AskStep] = {}
        self._calls: dict[str, CallStep] = {}
        self._steps: dict[str, CallStep] = {}
        self._under_way: dict[str, float] = {}
        """When each of a workflow's steps began, or last went on."""
        self._shown_sessions: set[str] = set()

    def finish(self) -> Timeline:
        if self._runs:
            self._runs[-1].cost = self._spend.cost.micros
            self._runs[-1].up_to = self._spend.up_to.micros or 0
        return Timeline(self._record.id, self._runs)

    def add(self, at: float, fact: facts.Fact) -> None:
        fresh = isinstance(fact, facts.Began) and not fact.resumed
        if not self._runs or (fresh and self._begun):
            self.finish()
            self._runs.append(TimelineRun(at))
            self._spend = Spend()
        self._begun |= fresh
        run = self._runs[-1]
        match fact:
            case facts.Said(message):
                by = _speaker(message)
                run.steps.append(SaidStep(at, by, words(message), _attachments(message.blocks)))
            case facts.Asked():
                self._asked(at, fact)
            case facts.Settled():
                self._settled(at, fact)
            case facts.Stepped():
                self._stepped(at, fact)
            case facts.Replied(reply, joins=True):
                self._add_calls(at, reply)
            case facts.Replied(reply):
                self._turns += 1
                self._calls = {}
                who = reply.model or "assistant"
                run.steps.append(ReplyStep(at, who, self._turns, _thinking(reply), reply.text))
                self._add_calls(at, reply)
            case facts.Paused() | facts.Started() | facts.Changed() | facts.Finished():
                self._called(at, fact)
            case facts.Ended():
                run.reason = fact.reason
                run.error = fact.error
                self._suspend_steps(at, for_good=fact.reason == "completed")
            case facts.Began(resumed=True):
                run.steps.append(EventStep(at, "resumed", f"after {run.reason or 'a crash'}"))
                run.reason = run.error = None
            case facts.Answered():
                self._answered(at, fact)
            case facts.Checked(command, passed, output):
                said = f"{command} {'passed' if passed else 'failed'}"
                run.steps.append(EventStep(at, "checked", said, failed=not passed, detail=output))
            case facts.Compacted(tokens_before=tokens, summary=summary):
                run.steps.append(
                    EventStep(at, "compacted", f"from {tokens:,} tokens", detail=summary)
                )
            case _ if (text := _describe(fact)) is not None:
                run.steps.append(EventStep(at, str(fact.__struct_config__.tag), text))

    def _stepped(self, at: float, fact: facts.Stepped) -> None:
        if fact.kind in _NOT_SHOWN:
            return
        if fact.status == "reopened":
            self._steps.pop(fact.key, None)
            self._under_way.pop(fact.key, None)
            return
        step = self._steps.get(fact.key)
        if step is None:
            step = self._steps[fact.key] = CallStep(at, fact.key, fact.name, kind=fact.kind)
            self._runs[-1].steps.append(step)
            self._add_session(step, fact.session)
        step.input = fact.input
        step.status, step.text = _standing(fact)
        if fact.seconds is not None:
            step.at, step.seconds = at - fact.seconds, fact.seconds
        elif fact.status != "begun":
            self._count_time(fact.key, at)
        else:
            self._under_way[fact.key] = at
            if fact.kind in ("sleep", "wait"):
                step.terms = msgspec.json.decode(fact.value, type=facts.WaitTerms)

    def _suspend_steps(self, at: float, *, for_good: bool) -> None:
        """A pause is no part of a step's time, unless it is a sleep or a wait."""
        for key in list(self._under_way):
            step = self._steps[key]
            if for_good:
                step.status, step.text = "cancelled", ""
            if for_good or step.terms is None:
                self._count_time(key, at)

    def _count_time(self, key: str, at: float) -> None:
        if key in self._under_way:
            step = self._steps[key]
            step.seconds = (step.seconds or 0) + at - self._under_way.pop(key)

    def _add_session(self, step: CallStep, session: str) -> None:
        """A session that has several of the workflow's runs is shown with the first."""
        below = self._record.subagents.get(session.rpartition("/")[2])
        if below is not None and session not in self._shown_sessions:
            self._shown_sessions.add(session)
            step.id = session.rpartition("/")[2]
            step.subagent, step.delegated = timeline(below), True

    def _asked(self, at: float, fact: facts.Asked) -> None:
        self._spend.open[fact.ask] = fact
        _, slash, call_id = (fact.by or "").rpartition("/")
        if fact.by in self._shown_sessions:
            return
        if slash and call_id in self._calls:
            self._calls[call_id].delegated = True
            return
        if fact.by is None:
            self._calls = {}
        ask = self._asks[fact.ask] = AskStep(at, fact.model, fact.held, fact.by)
        self._runs[-1].steps.append(ask)

    def _settled(self, at: float, fact: facts.Settled) -> None:
        self._spend.settle(fact)
        ask = self._asks.pop(fact.ask, None)
        if ask is None:
            return
        ask.cost = fact.cost
        ask.confirmed = fact.confirmed
        ask.usage = fact.usage
        ask.seconds = at - ask.at
        ask.error = fact.error
        reply = fact.reply
        if reply is None:
            return
        ask.text = reply.text
        ask.thinking = _thinking(reply)
        ask.searches = [replace(each, replay=None) for each in reply.searches]
        ask.citations = reply.citations
        if ask.purpose is None:
            self._turns += 1
            ask.turn = self._turns
            self._add_calls(at, reply)

    def _add_calls(self, at: float, reply: Message) -> None:
        for asked in reply.calls:
            call = self._call(at, asked.id, None if asked.id in self._calls else asked)
            if asked.id in self._record.subagents:
                call.subagent = timeline(self._record.subagents[asked.id])
            self._runs[-1].steps.append(call)

    def _called(
        self, at: float, fact: facts.Paused | facts.Started | facts.Changed | facts.Finished
    ) -> None:
        match fact:
            case facts.Paused(waiting):
                call = self._call(at, waiting.id, waiting)
                call.status = "waiting"
                call.ruling = None
            case facts.Started():
                call = self._call(at, fact.call_id, fact.call)
                call.at = at
                call.status = "started"
                call.mutating = fact.mutating
            case facts.Changed(call_id, change, more=False):
                self._call(at, call_id).changed.append(change.path)
            case facts.Finished(result):
                call = self._call(at, result.call_id)
                call.seconds = at - call.at if call.status == "started" else None
                call.status = result.status
                call.text = result.text
                call.attachments = _attachments(result.media)

    def _answered(self, at: float, fact: facts.Answered) -> None:
        self._call(at, fact.call.id).ruling = Ruling(fact.at, fact.allow, fact.why, fact.by)
        said = f"{fact.call.name} ({fact.call.id}) was {'approved' if fact.allow else 'denied'}"
        if fact.by:
            said += f" by {fact.by}"
        if fact.input is not None:
            said += f", to run with {text_of(fact.input)}"
        if fact.why:
            said += f": {fact.why}"
        self._runs[-1].steps.append(EventStep(fact.at or at, "answered", said))

    def _call(self, at: float, id: str, form: ToolCall | None = None) -> CallStep:
        call = self._calls.get(id) or self._calls.setdefault(id, CallStep(at, id))
        if form is not None:
            call.name = form.name
            call.input = form.input
        return call


def _standing(fact: facts.Stepped) -> tuple[str, str]:
    """A step's status, as a call's would be, and its value or error in words."""
    value = msgspec.json.decode(fact.value or "null")
    if fact.status == "cancelled":
        return "cancelled", ""
    if fact.status == "failed":
        return "error", f"{value['classes'][0].rpartition(':')[2]}: {value['message']}"
    if fact.status == "done":
        said = value["text"] if fact.session else value
        return "ok", "" if said is None else text_of(said)
    if fact.kind not in ("sleep", "wait"):
        return "started", ""
    until = value["until"] and f"Until {datetime.fromtimestamp(value['until'], UTC):%F %T} UTC."
    return "sleeping" if fact.kind == "sleep" else "awaited", until or ""


def words(message: Message) -> str:
    """All of a message as plain text: what it says, its calls and its results."""
    calls = "\n".join([f"{each.name} {text_of(each.input)}" for each in message.calls])
    results = [each.text for each in message.results]
    return "\n\n".join(filter(None, [message.text, calls, *results]))


def _speaker(message: Message) -> str:
    if message.results:
        return "tool"
    return "norma" if message.synthetic else message.role


def _thinking(reply: Message) -> str:
    return "".join([each.text for each in reply.blocks if isinstance(each, Thinking)])


def _attachments(blocks: Sequence[ContentBlock]) -> list[str]:
    return [each.name or each.mime for each in blocks if isinstance(each, Media)]


def _describe(fact: facts.Fact) -> str | None:
    match fact:
        case facts.Rewritten(messages):
            return f"{len(messages):,} messages were shortened"
        case facts.Branched(None, turn, spent=spent):
            lost = f", and the {Money(spent)} spent after it still counts" if spent else ""
            return f"rewound to turn {turn}{lost}"
        case facts.Branched(source, turn):
            return f"forked from turn {turn} of {source}"
        case facts.Batched(ticket=ticket):
            return f"in the batch {ticket.id or ticket.label}, of {ticket.size:,} requests"
        case facts.Voided(text) | facts.HandedOver(text):
            return text
        case facts.Remembered(text) | facts.Switched(text) | facts.Dropped(text):
            return text
    return None
