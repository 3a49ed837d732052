"""Assertions on what a run did and used, whose failures show the whole of it."""

from collections.abc import Callable
from datetime import timedelta
from types import EllipsisType
from typing import Any

from ..budgets.budget import Budget
from ..core.durations import show_duration
from ..core.messages import ToolCall
from ..core.money import Money
from ..core.result import Call, Result
from ..core.text import one_line

WantedCall = str | ToolCall | Callable[..., Any]
"""A tool, its name, or a `call(...)` with some of its input."""
Expected = WantedCall | EllipsisType


def assert_calls(result: Result[Any], *expected: Expected) -> None:
    """The run made just these calls, in order, and each succeeded.

    Each is a tool's name, or a `call(...)` with some of its input; `...` stands for any calls.

    A subagent counts as one call: its own are not among its parent's.
    """
    __tracebackhide__ = True
    calls, reached = result.calls, {0}
    for wanted in expected:
        if isinstance(wanted, EllipsisType):
            reached = set(range(min(reached, default=len(calls) + 1), len(calls) + 1))
        else:
            fitting = (at for at in reached if at < len(calls) and _fits(calls[at], wanted))
            reached = {at + 1 for at in fitting if calls[at].status == "ok"}
    if len(calls) not in reached:
        wanted_calls = ", ".join(map(_shown, expected)) or "no calls"
        raise AssertionError(f"expected {wanted_calls}, but the run made {_listed(calls)}")


def assert_never_ran(result: Result[Any], *unwanted: WantedCall) -> None:
    """No such call was made, or each was denied."""
    __tracebackhide__ = True
    ran = [call for call in result.calls if call.status not in ("denied", "not_run")]
    if found := [call for call in ran if any(_fits(call, each) for each in unwanted)]:
        raise AssertionError(f"the run should not have made {_listed(found)}")
    for name in (each for each in unwanted if isinstance(each, str)):
        if near := next((call.name for call in ran if _is_slip(name, call.name)), None):
            raise AssertionError(f"{name!r} looks like a slip for {near!r}, which ran")


def assert_within(
    result: Result[Any],
    *,
    cost: Money | str | float | None = None,
    time: str | float | timedelta | None = None,
    turns: int | None = None,
) -> None:
    """The run used no more than this. An unknown cost is within no limit."""
    __tracebackhide__ = True
    limits, spent, over = Budget(cost=cost, time=time, turns=turns).limits, result.cost, []
    if limits.cost is not None and (spent.micros is None or spent.micros > limits.cost):
        over.append(f"its cost is {spent}, against {Money(limits.cost)}")
    if limits.seconds is not None and result.seconds > limits.seconds:
        over.append(f"it took {result.seconds:.2f} s, against {show_duration(limits.seconds)}")
    if limits.turns is not None and result.turns > limits.turns:
        over.append(f"it took {result.turns} turns, against {limits.turns}")
    if over:
        raise AssertionError(f"the run is not within its limits: {'; '.join(over)}")


def _is_slip(typed: str, name: str) -> bool:
    """It differs only in case, or by two letters that changed places."""
    a, b = typed.lower(), name.lower()
    return sorted(a) == sorted(b) and sum(map(str.__ne__, a, b)) <= 2


def _fits(call: Call, wanted: WantedCall) -> bool:
    if not isinstance(wanted, ToolCall):
        return call.name == _shown(wanted)
    return call.name == wanted.name and call.input | wanted.input == call.input


def _shown(call: Expected | Call) -> str:
    if isinstance(call, str | EllipsisType):
        return call if isinstance(call, str) else "..."
    if not isinstance(call, ToolCall | Call):
        return str(getattr(call, "name", None) or call.__name__)
    input = ", ".join(f"{key}={value!r}" for key, value in call.input.items())
    return f"{call.name}({one_line(input, 200)})"


def _listed(calls: list[Call]) -> str:
    lines = [f"  {_shown(call)}: {call.status}: {one_line(call.text, 100)}" for call in calls]
    return "\n".join(["these:", *lines]) if calls else "none"
