"""A session's timeline, with what only the inspector shows: holds, limits, files and images."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

from ..core.changes import Change
from ..core.limits import Limits
from ..core.messages import Media
from ..journal import facts
from ..journal.pieces import Joiner
from ..journal.records import SessionRecord
from ..journal.run_state import Spend
from ..journal.timeline import (
    AskStep,
    CallStep,
    ReplyStep,
    SaidStep,
    Timeline,
    TimelineStep,
    timeline,
)


class Sending(NamedTuple):
    """An ask as it was recorded, with the setup in force and whether it is the first to use it."""

    asked: facts.Asked
    entry: int
    """How many entries came before it."""
    setup: facts.Prepared | None
    new_setup: bool


class SessionReading:
    """A session's record as one list of steps. A step's index in that list is called its place.

    Args:
        line: The record's timeline, if that has already been made.
    """

    def __init__(self, record: SessionRecord, line: Timeline | None = None) -> None:
        self.record, self.id = record, record.id
        self.runs = (line or timeline(record)).runs
        self.steps: list[TimelineStep] = [step for run in self.runs for step in run.steps]
        self.spend = Spend()
        """With that of its subagents."""
        self.sendings: dict[int, Sending] = {}
        """By the place of each ask among the steps."""
        self.changes: defaultdict[str, list[Change]] = defaultdict(list)
        self.branches: list[facts.Branched] = []
        self.is_program = False
        """Whether a workflow or a µNorman program drives it, and so it has steps and no turns."""
        self._call_media: dict[str, Sequence[Media]] = {}
        self._said_media: dict[int, Sequence[Media]] = {}
        self._limits: list[Limits] = []
        self._read()

    def _read(self) -> None:
        asks = ((n, step) for n, step in enumerate(self.steps) if type(step) is AskStep)
        said = (n for n, step in enumerate(self.steps) if type(step) is SaidStep)
        upcoming, setup, fresh, joiner = next(asks, None), None, False, Joiner()
        for entry, (_, _, (at, fact)) in enumerate(self.record.stored):
            match fact:
                case facts.Asked():
                    self.spend.open[fact.ask] = fact
                    # A subagent's asks are among the entries, and not among the steps.
                    if upcoming and (upcoming[1].at, upcoming[1].purpose) == (at, fact.by):
                        own = fact.by is None
                        self.sendings[upcoming[0]] = Sending(fact, entry, setup, fresh and own)
                        upcoming, fresh = next(asks, None), fresh and not own
                case facts.Settled():
                    self.spend.settle(fact)
                case facts.Finished(result):
                    if result.media:
                        self._call_media[result.call_id] = result.media
                case facts.Said(message):
                    media = [each for each in message.blocks if isinstance(each, Media)]
                    self._said_media[next(said)] = media
                case facts.Stepped():
                    self.is_program = True
                case facts.Branched():
                    self.branches.append(fact)
                case facts.Prepared():
                    setup, fresh = fact, True
                case facts.Changed(call_id) if change := joiner.add(fact):
                    self.changes[call_id].append(change)
                case facts.Began():
                    kept = len(self._limits) - fact.resumed
                    self._limits[kept:] = [fact.limits.over(fact.outer)]

    def limits(self, run: int) -> Limits:
        """Give the limits of the run with this index, as last resumed and with its outer ones."""
        return self._limits[run] if run < len(self._limits) else Limits()

    def media(self, place: int) -> Sequence[Media]:
        """What was attached to the message, or to the call's result, at this place."""
        step = self.steps[place] if place < len(self.steps) else None
        if isinstance(step, CallStep):
            return self._call_media.get(step.id, ())
        return self._said_media.get(place, ())

    def subagent(self, call: CallStep) -> SessionReading | None:
        """Read the session of the subagent that a call started, or give None if it started none."""
        return (
            SessionReading(self.record.subagents[call.id], call.subagent) if call.subagent else None
        )

    def place_of(self, turn: int) -> int:
        """That of a turn's ask among the steps; past the last turn, that of the last step."""
        steps = enumerate(self.steps)
        asks = (
            n for n, step in steps if isinstance(step, AskStep | ReplyStep) and step.turn == turn
        )
        return next(asks, len(self.steps) - 1 if turn > 0 else 0)

    def steps_by(self, moment: float) -> int:
        """How many steps lead up to the last ask made by then. Later ones never change that."""
        for place in reversed(self.sendings):
            if self.steps[place].at <= moment:
                return place + 1
        return 0


def work_in(step: AskStep | CallStep) -> float:
    """The seconds of work in a step. A workflow's sleep or wait has none."""
    return 0 if type(step) is CallStep and step.terms else step.seconds or 0


class Clock:
    """Places steps on a line from which the pauses between them are cut out."""

    def __init__(self, steps: list[TimelineStep]) -> None:
        self.seconds, end = 0.0, 0.0
        self._starts: dict[float, float] = {}
        timed = [(s.at, work_in(s)) for s in steps if isinstance(s, AskStep | CallStep)]
        for at, seconds in sorted(timed):
            self._starts[at] = start = self.seconds - max(0.0, end - at)
            self.seconds, end = max(self.seconds, start + seconds), max(end, at + seconds)

    def start(self, step: AskStep | CallStep) -> float:
        """Give the seconds along the line at which one of its steps starts."""
        return self._starts[step.at]
