"""What a session's latest run has done and spent."""

from dataclasses import dataclass, field

from msgspec.structs import replace

from ..core.limits import Limits
from ..core.messages import Json, Message, Usage
from ..core.money import Money
from ..core.result import Call
from .facts import EDITION, Asked, Batched, ReplyEnding, RunTerms, Settled

SUMMARY = "summary"
"""The `by` of an ask that sums up the conversation."""


def is_paid_by_run(ask: Asked, *, has_ended: bool) -> bool:
    """Whether it is part of the latest run's cost. A summary between runs has its own budget."""
    return not (has_ended and ask.by == SUMMARY)


@dataclass
class Spend:
    """What one run has spent and still holds, in micro-dollars.

    `unconfirmed` is the part of `settled` that is only a worst case, and `overrun` is what asks
    cost beyond their holds. `open` has the asks that are not settled.
    """

    settled: int = 0
    unconfirmed: int = 0
    overrun: int = 0
    unpriced: bool = False
    usage: Usage = field(default_factory=Usage)
    open: dict[str, Asked] = field(default_factory=dict)

    @property
    def _asked(self) -> list[Asked]:
        """A copy, since a tool's thread may be asking too."""
        return list(self.open.values())

    @property
    def _held(self) -> int:
        return sum([asked.held or 0 for asked in self._asked])

    @property
    def counted(self) -> int:
        """What counts against a cap. A hold that was never settled counts in full."""
        return self.settled + self._held

    @property
    def cost(self) -> Money:
        """`counted` as money, which is unknown if any ask had no price."""
        unknown = self.unpriced or any(asked.held is None for asked in self._asked)
        return Money(None if unknown else self.counted)

    @property
    def up_to(self) -> Money:
        """The part of `cost` that is only a worst case: unconfirmed charges and open holds."""
        return Money(self.unconfirmed + self._held)

    def note_batch(self, fact: Batched) -> None:
        """Keep with an open ask where its reply is to be found."""
        if fact.ask in self.open:
            self.open[fact.ask] = replace(self.open[fact.ask], sent=fact)

    def settle(self, fact: Settled) -> Asked | None:
        """Charge an open ask its cost, and give that ask. One that is not open changes nothing."""
        asked = self.open.pop(fact.ask, None)
        if asked is not None:
            cost = fact.cost or 0
            self.settled += cost
            if not fact.confirmed:
                self.unconfirmed += cost
            if asked.held is not None:
                self.overrun += max(0, cost - asked.held)
            if fact.cost is None:
                self.unpriced = True
            if fact.usage is not None:
                self.usage += fact.usage
        return asked


@dataclass
class RecordedRun:
    """The session's latest run, across all its resumes."""

    limits: Limits = field(default_factory=Limits)
    outer: Limits = field(default_factory=Limits)
    output: Json | None = None
    prompts: list[Message] = field(default_factory=list)
    """What the user said in it: the task, and any steering."""
    spend: Spend = field(default_factory=Spend)
    seconds: float = 0
    """Time at work: not paused, and not dead."""
    turns: int = 0
    turns_inside: int = 0
    """Those of its subagents, which count against its limit too."""
    turn_due: bool = True
    """Whether the next ask starts a turn. One that follows a nudge does not."""
    calls: list[Call] = field(default_factory=list)
    all_calls: bool = True
    """False once a compaction has let go of the earlier `calls`."""
    text: str = ""
    """The latest reply's text, with the pieces before it if those were cut short."""
    last_ending: ReplyEnding | None = None
    reason: str | None = None
    """None while it is under way, and after a crash."""
    terms: RunTerms = field(default_factory=RunTerms)
    label: str = ""
    heard: list[str] = field(default_factory=list)
    """The keys of the messages in it that had one."""
    edition: int = EDITION

    @property
    def was_interrupted(self) -> bool:
        """Whether it was cancelled, died, or failed before its prompt had any reply."""
        if not self.prompts or self.reason == "completed":
            return False
        return self.turns == 0 or self.reason in ("aborted_streaming", "aborted_tools", "crashed")
