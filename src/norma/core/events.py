"""What a run reports while it works. Text and thinking come in pieces; the rest come whole."""

from collections.abc import Callable
from typing import Any

from msgspec import field

from .messages import (
    Citation,
    SearchCall,
    SearchResult,
    Text,
    Thinking,
    ToolCall,
    ToolResult,
    Usage,
    Value,
)
from .money import Money
from .result import Result


class Progress(Value, frozen=True, tag="progress"):
    """A running tool called `ctx.progress`."""

    call_id: str
    text: str


class Retry(Value, frozen=True, tag="retry"):
    """The text, thinking and calls of the model's last try are void, and it is asked again.

    The try broke off, or a type, a check or a hook rejected it. A rejected reply stays in the
    conversation, with `void` set.
    """

    why: str
    wait: float
    model: str
    gives_up: bool = False
    """Whether that was the last try, so that the run fails instead."""
    rejected: bool = False
    """Whether a reply that had ended is void, with any that it carried on. Else a try broke off."""


class Partial(Value, frozen=True, tag="partial"):
    """The typed answer so far, as plain data that nothing has checked yet.

    Its last text or number may be cut short. One comes each time the answer has grown by 3%.
    """

    value: Any


class Spent(Value, frozen=True, tag="usage"):
    """The run's totals so far, after each reply."""

    usage: Usage
    cost: Money
    unconfirmed: Money = field(default_factory=lambda: Money(0))
    """The part of `cost` that is an upper bound, since no usage was reported for it."""


class Done(Value, frozen=True, tag="done"):
    """The last event of every run. Unless the reason is `completed`, a `Failure` follows it.

    Even a stream that could not begin has one.
    """

    reason: str
    error: str | None
    text: str
    usage: Usage
    cost: Money
    unconfirmed: Money
    turns: int
    seconds: float
    session_id: str
    output: Any = None
    """The typed answer, if one was asked for and the run completed."""


class Subagent(Value, frozen=True, tag="subagent"):
    """An event of the subagent that a call is running."""

    call_id: str
    name: str
    event: "Event"


Event = (
    Text
    | Thinking
    | ToolCall
    | ToolResult
    | SearchCall
    | SearchResult
    | Citation
    | Progress
    | Partial
    | Retry
    | Spent
    | Subagent
    | Done
)
"""Any of the events that a stream yields."""
Emit = Callable[[Event], Any]


def done_of(result: Result[Any], error: str | None, output: object = None) -> Done:
    """The last event of a run with this result. `output` is its answer, if that is typed."""
    return Done(
        reason=result.reason,
        error=error,
        text=result.text,
        usage=result.usage,
        cost=result.cost,
        unconfirmed=result.unconfirmed,
        turns=result.turns,
        seconds=result.seconds,
        session_id=result.session_id,
        output=output,
    )
