"""`Flow`: what a workflow's function takes its steps with."""

import dataclasses
import sys
from collections.abc import Awaitable, Callable
from datetime import timedelta
from typing import Any, TypeVar, overload

import msgspec

from ...core.durations import parse_duration
from ...core.failures import SetupError
from ...core.messages import Json, ToolResult, plain
from ...core.result import Result
from ...tools import Context, Tool, tool
from ...tools.registry import Registry
from ..run.active import ActiveRun, Driver
from .calls import CallLock, ToolStep
from .functions import ChangeMark, FunctionStep
from .identity import without_defaults
from .runs import PastRuns, RunStep
from .steps import Steps
from .waits import EventWait, Sleep

T = TypeVar("T")
Duration = str | float | timedelta


class Flow:
    """Takes a workflow's steps. Each is recorded, and gives the same again in a replay.

    Asks, agents' runs and `embed` are steps too, wherever the function makes them. Between steps it
    should only compute: the time, random numbers and all I/O belong inside one. Whatever happens
    inside a step is part of it. A replayed stream gives its whole text at once.
    """

    def __init__(self, steps: Steps) -> None:
        self._steps = steps
        self._lock = CallLock()
        self._past_runs: PastRuns = {}
        self._registries: dict[int, tuple[object, Registry]] = {}
        """By the id of each tool, which is kept so that the id stays its own."""

    @property
    def id(self) -> str:
        """The id that the workflow runs under."""
        return self._steps.gateway.writer.session

    @property
    def context(self) -> Context[Any]:
        """What its tools are given, with the run's `context=` as `value`."""
        return self._steps.gateway.context()

    @overload
    async def step(
        self, function: Callable[..., Awaitable[T]], /, *args: Any, retries: int = 0, **kwargs: Any
    ) -> T: ...
    @overload
    async def step(
        self, function: Callable[..., T], /, *args: Any, retries: int = 0, **kwargs: Any
    ) -> T: ...
    async def step(
        self, function: Callable[..., Any], /, *args: Any, retries: int = 0, **kwargs: Any
    ) -> Any:
        """Call a sync or async function, and record what it returns or raises.

        One that a crash cuts off is called again. What must never happen twice is a `call`.

        Args:
            function: Its value must be plain data, or of a type that `output=` would take. Annotate
                the type of anything nested, such as `list[Order]`.
            args: For the function, as are `kwargs`. It may not change them.
            retries: How often it is called again after an error: after 0.5, 1, 2 and so on, up to
                30 seconds.
        """
        return await self._steps.take(FunctionStep(function, args, kwargs, retries))

    async def call(self, tool: Tool | Callable[..., Any] | str, /, **input: Any) -> str:
        """Use a tool, under the workflow's rules and hooks, and give its result as text.

        A call that needs approval pauses the workflow. One that changes things never runs twice,
        and runs alone unless its tool has `exclusive=False`.

        Args:
            tool: A tool, a function, or the name of one of the workflow's `tools`.
            input: Its arguments.

        Raises:
            CallFailed: It was denied or invalid, or the tool raised.
            OutcomeUnknown: A crash cut it off.
        """
        return (await self._call(tool, input, raises=True)).text

    async def _call(self, which: Any, input: Json, *, raises: bool) -> ToolResult:
        tools = self._steps.gateway.tools if isinstance(which, str) else self._registry(which)
        name = which if isinstance(which, str) else tools.given[0]
        try:
            data, identity = _as_data([input, without_defaults(input)])
        except (TypeError, ValueError) as error:
            raise SetupError(f"the input of {name} has no JSON form: {error}") from None
        result: ToolResult = await self._steps.take(
            ToolStep(tools, name, data, identity, self._lock, raises=raises)
        )
        return result

    def _registry(self, which: Tool | Callable[..., Any]) -> Registry:
        """A program needs the whole result, however long."""
        if id(which) not in self._registries:
            made = which if isinstance(which, Tool) else tool(which)
            whole = dataclasses.replace(made, max_output=sys.maxsize, deferred=False)
            self._registries[id(which)] = which, Registry([whole])
        return self._registries[id(which)][1]

    async def sleep(self, duration: Duration) -> None:
        """Let time pass, as in "2h" or "3d". Past a second, no process need be alive meanwhile."""
        await self._steps.take(Sleep(parse_duration(duration), self._steps.inbox))

    @overload
    async def wait(self, event: str, *, timeout: Duration | None = None, output: type[T]) -> T: ...
    @overload
    async def wait(
        self, event: str, *, timeout: Duration | None = None, output: Any = None
    ) -> Any: ...
    async def wait(self, event: str, *, timeout: Duration | None = None, output: Any = None) -> Any:
        """The value of an event that is sent to the workflow, before this or after.

        Args:
            event: Its name. Each event serves one wait, the oldest first.
            timeout: How long to wait. By default, for ever.
            output: The type of its value. By default, plain data.

        Raises:
            TimeoutError: None was sent in time.
        """
        seconds = None if timeout is None else parse_duration(timeout)
        return await self._steps.take(EventWait(event, seconds, output, self._steps.inbox))

    async def has_change(self, name: str) -> bool:
        """False in a run that got past this place before the change was made, and otherwise True.

        Put changed code under `if await flow.has_change("fraud-check")`, and the old under `else`.
        """
        steps, mark = self._steps, ChangeMark(name)
        if steps.key_for(mark) not in steps.record.latest and steps.order.missing is not None:
            steps.pass_over(mark)
            return False
        return bool(await steps.take(mark))


class StepTaker:
    """How the rest of Norma makes steps of what a workflow's function asks of it."""

    def __init__(self, flow: Flow) -> None:
        self.flow = flow
        self.is_open = True
        """False once the function has ended, when a task that it left is on its own."""

    async def run(self, run: ActiveRun, driver: Driver) -> Result[Any]:
        """Work a run as a step."""
        result: Result[Any] = await self.flow._steps.take(
            RunStep(run, driver, self.flow._past_runs)
        )
        return result

    async def function(self, function: Callable[..., Any], *args: Any) -> Any:
        """Call a function as a step."""
        return await self.flow.step(function, *args)

    async def call(self, tool: str, input: Json) -> ToolResult:
        """Use one of the run's tools as a step, and give its result whatever that is."""
        return await self.flow._call(tool, input, raises=False)


def _as_data(value: Any) -> Any:
    return msgspec.json.decode(msgspec.json.encode(value, enc_hook=_as_input))


def _as_input(other: Any) -> Any:
    return plain(other) if hasattr(other, "model_dump") else str(other)
