"""A step that is a plain function, and the mark of a change in a workflow's code."""

import asyncio
import functools
import inspect
import time
import typing
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from msgspec.structs import replace

from ...core.failures import JournalError, SetupError
from ...core.shapes import shape_of
from ...journal.facts import Stepped
from ...system.threads import invoke
from ...tools.definition import Tool
from .arguments import ShownArguments
from .errors import StoredError
from .identity import SIMPLE, digest, words_of_lambda
from .steps import Step, StepOutcome, Steps
from .values import StoredValue, Unstorable, restore, round_trip

FIRST_WAIT = 0.5
LONGEST_WAIT = 30


def hints_of(function: Callable[..., Any]) -> Mapping[str, Any]:
    """A function's annotations. None, if they name what is not there when it runs."""
    while isinstance(function, functools.partial):
        function = function.func
    function = getattr(function, "__func__", function)
    return _hints(function) if inspect.isfunction(function) else {}


@functools.lru_cache(maxsize=1024)
def _hints(function: Callable[..., Any]) -> Mapping[str, Any]:
    try:
        return typing.get_type_hints(function)
    except NameError:
        return {}


class FunctionStep(Step):
    """Calls a function, and records what it returns or raises."""

    kind = "step"

    def __init__(
        self,
        function: Callable[..., Any],
        args: Sequence[Any],
        kwargs: Mapping[str, Any],
        retries: int,
    ) -> None:
        if isinstance(function, Tool):
            raise SetupError(f"{function.name} is a tool, which has rules to meet: use flow.call")
        if not callable(function):
            raise SetupError("flow.step takes a function and its arguments: flow.step(load, id)")
        if type(retries) is not int or retries < 0:
            raise SetupError(f"retries={retries!r} cannot be used: give 0 or more")
        named = function.func if isinstance(function, functools.partial) else function
        self.name = getattr(named, "__name__", type(named).__name__)
        bound = None if named is function else function
        self.identity = args, kwargs, bound, words_of_lambda(named)
        self._given = function, args, kwargs
        self._parts = (function, *args, *kwargs.values())
        self._call = functools.partial(invoke, function, *args, **kwargs)
        self._annotation = hints_of(function).get("return", Any)
        self._retries = retries

    def is_same_as(self, other: Step) -> bool:
        """Not if they are two closures, or differ in what is not data."""
        assert isinstance(other, FunctionStep)
        return all(map(_is_same, self._parts, other._parts))

    def error_for_workflow(self, error: Exception, stored: StoredError) -> Exception:
        """The copy that a replay would give, so that what handles it now will then too."""
        return stored.rebuilt()

    async def perform(self, steps: Steps) -> StepOutcome:
        """Call it. The workflow gets a copy of the value, just as it will in a replay."""
        self._require_storable_type()
        may_change = any(type(each) not in SIMPLE for each in self._parts[1:])
        before = may_change and digest(self.identity)
        input = ShownArguments(steps.gateway).of(*self._given)
        began = time.monotonic()
        try:
            value = await self._call_with_retries(steps)
        finally:
            self.fact = replace(self.fact, input=input, seconds=round(time.monotonic() - began, 4))
        what = f"the value of {self}"
        if may_change and digest(self.identity) != before:
            why = "its arguments changed as it ran, which they would not in a replay"
            way_out = "return what is new, or reach what it changes through a method or closure"
            raise Unstorable(what, value, why, way_out)
        return StepOutcome(*round_trip(value, self._annotation, what))

    async def _call_with_retries(self, steps: Steps) -> Any:
        for tried in range(self._retries):
            try:
                return await self._call()
            except Exception as error:
                if steps.suspends(error) or isinstance(error, SetupError | JournalError):
                    raise
            await asyncio.sleep(min(FIRST_WAIT * 2 ** min(tried, 10), LONGEST_WAIT))
        return await self._call()

    def _require_storable_type(self) -> None:
        if self._annotation in (Any, object, type(None), str, int, bool, float, dict, list):
            return
        try:
            shape_of(self._annotation)
        except SetupError as error:
            raise SetupError(
                f"{self} did not run, as its value cannot be stored: {error}"
            ) from None

    async def recall(self, steps: Steps, ended: Stepped) -> Any:
        """Read it as the function's annotation says, or else as the class that it had."""
        stored = StoredValue(ended.value, ended.shape)
        return restore(stored, self._annotation, f"the value of {self}")


def _is_same(one: Any, other: Any) -> bool:
    if isinstance(one, functools.partial) and isinstance(other, functools.partial):
        return (one.func, one.args, one.keywords) == (other.func, other.args, other.keywords)
    return one is other or (one == other) is True


class ChangeMark(Step):
    """Says that the run took the newer path at this place."""

    kind = "change"

    def __init__(self, name: str) -> None:
        self.name = str(name)

    async def perform(self, steps: Steps) -> StepOutcome:
        """There is nothing to do but record it."""
        return StepOutcome(True)

    async def recall(self, steps: Steps, ended: Stepped) -> Any:
        """It is only recorded where it was true."""
        return True
