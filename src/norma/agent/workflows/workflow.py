"""`@workflow`: an async function whose progress is journalled."""

from __future__ import annotations

import asyncio
import functools
import inspect
import os
from collections.abc import Awaitable, Callable, Coroutine, Mapping
from typing import Any, Generic, Protocol, TypedDict, TypeVar, TypeVarTuple, Unpack, overload

from ...budgets.budget import Budget
from ...budgets.ledger import Scope
from ...core.failures import NeedsApproval, SessionBusy, SetupError, Waiting
from ...core.result import Result
from ...core.text import choices
from ...journal.opening import open_journal
from ...journal.store import Journal
from ...permissions import Permissions
from ...system.threads import run_blocking
from ..equipment import Tools
from ..run.active import in_workflow
from ..session import Session
from . import staying
from .flow import Flow
from .harness import WorkflowHarness, stored_arguments
from .values import StoredValue

_BUSY_SECONDS = 0.25
T = TypeVar("T")
Args = TypeVarTuple("Args")


class WorkflowSettings(TypedDict, total=False):
    """What a workflow works under. Each is as an `Agent`'s."""

    journal: str | os.PathLike[str] | Journal | None
    """Left out, its runs are kept in this process's memory."""
    budget: Budget | Scope | None
    """For all of a run's steps, across restarts. Time spent waiting does not count.

    The limit of one agent, or of a `with Budget` in the function, is a step's error like any other.
    """
    permissions: Permissions | None
    """For its calls. Its deny and ask rules bind the agents in it too."""
    hooks: Mapping[str, Any] | None
    """Those on prompts, replies, tools and subagents guard the asks and agents in it too."""
    root: str | os.PathLike[str]
    tools: Tools
    """For `flow.call` to find by name. Given these, the rules are checked against them."""


class WorkflowOptions(WorkflowSettings, total=False):
    """What can be given to one run of a workflow."""

    id: str | None
    """Its session in the journal. Run again under the same one, it goes on."""
    context: Any
    """For its tools and hooks. It is not stored, so give it each time."""
    owner: str | None
    labels: Mapping[str, str] | None
    wait: bool
    """Whether to stay until it ends, through its sleeps, events and approvals."""


class Workflow(Generic[T, *Args]):
    """Made by `workflow`. It holds settings only, so it can serve any number of runs at once.

    To use it inside another workflow, call it with that one's flow: `await refund(flow, 7)`.
    """

    def __init__(
        self,
        function: Callable[[Flow, *Args], Awaitable[T]],
        name: str | None,
        settings: WorkflowSettings,
    ) -> None:
        if not inspect.iscoroutinefunction(function) or not inspect.signature(function).parameters:
            raise SetupError("a workflow is an async function whose first parameter is a Flow")
        _require_known(settings, WorkflowSettings)
        functools.update_wrapper(self, function)
        self.function: Callable[..., Awaitable[Any]] = function
        self.name = name or function.__name__
        self._settings = settings
        self._memory = open_journal(None)

    def __repr__(self) -> str:
        return f"<Workflow {self.name}>"

    async def __call__(self, flow: Flow, *arguments: *Args) -> T:
        """Take its steps as part of another workflow."""
        value: T = await self.function(flow, *arguments)
        return value

    async def run(self, *arguments: *Args, **options: Unpack[WorkflowOptions]) -> Result[T]:
        """Begin it, or replay what it has done under this `id` and go on from there.

        Once it has completed, this gives the same result and runs nothing.

        Args:
            arguments: For the function, after its `Flow`. They are stored.
            options: Such as `id`, `journal`, `budget` and `wait`: see `WorkflowOptions`.

        Raises:
            Waiting: It sleeps, or waits for an event. Run it again, or give `wait=True`.
            NeedsApproval: A call waits to be answered through `session`.
            WorkflowChanged: Its code no longer takes the steps that were recorded.
            Failure: Such as `OverBudget`; or `SetupError`, if the id has other arguments.
            Exception: Whatever the function raises. Other steps that are under way get 10 seconds
                to end, and the next run tries the failed one again.
        """
        if in_workflow():
            raise SetupError(f"inside a workflow, write `await {self.name}(flow, ...)`")
        _require_known(options, WorkflowOptions)
        stored = stored_arguments(self.function, arguments)
        given: dict[str, Any] = dict(options)
        wait = given.pop("wait", False)
        for_the_run = {name: given.pop(name, None) for name in ("budget", "context")}
        handle = {name: given.pop(name, None) for name in ("id", "owner", "labels")}
        harness = self.harness(stored, **given)
        session = harness.session(**handle)
        journal = harness.journal
        stop: Waiting | NeedsApproval | None = None
        while True:
            seen = {id for id, _ in await journal.inbox(session.id)}
            try:
                run = session.prepare_last(harness.request(**for_the_run))
                return await run.work(harness.drive)
            except SessionBusy:
                if stop is None and not wait:  # Otherwise another caller has got in first.
                    raise
                await asyncio.sleep(_BUSY_SECONDS)
                continue
            except (Waiting, NeedsApproval) as raised:
                if not wait and not await staying.can_go_on(journal, session.id, raised, seen):
                    raise
                stop = raised.with_traceback(None)
            del run
            await staying.until_it_can_go_on(journal, session.id, stop, seen)

    def run_sync(self, *arguments: *Args, **options: Unpack[WorkflowOptions]) -> Result[T]:
        """`run`, for blocking code."""
        return run_blocking(self.run(*arguments, **options))

    def session(
        self, id: str, *, owner: str | None = None, **settings: Unpack[WorkflowSettings]
    ) -> Session[Any, T]:
        """A handle on one of its runs, to `send` it events, `approve` its calls or `resume` it."""
        _require_known(settings, WorkflowSettings)
        return self.harness(None, **settings).session(id, owner=owner)

    def harness(self, arguments: list[StoredValue] | None, **settings: Any) -> WorkflowHarness:
        """What works a run with these arguments, under its own settings and then the given ones."""
        merged: dict[str, Any] = {**self._settings, **settings}
        merged["journal"] = merged.get("journal") or self._memory
        merged.setdefault("checks_rules", bool(merged.get("tools")))
        return WorkflowHarness(self.function, self.name, arguments, **merged)

    @property
    def settings(self) -> WorkflowSettings:
        """Those that it was declared with."""
        return self._settings


class _Decorator(Protocol):
    def __call__(
        self, function: Callable[[Flow, *Args], Coroutine[Any, Any, T]], /
    ) -> Workflow[T, *Args]: ...


@overload
def workflow(
    function: Callable[[Flow, *Args], Coroutine[Any, Any, T]], /
) -> Workflow[T, *Args]: ...
@overload
def workflow(*, name: str | None = None, **settings: Unpack[WorkflowSettings]) -> _Decorator: ...
def workflow(
    function: Any = None, /, *, name: str | None = None, **settings: Unpack[WorkflowSettings]
) -> Any:
    """Make an async function durable: its steps are recorded, and replayed when it is run again.

    Args:
        function: Takes a `Flow`, and then the workflow's own arguments.
        name: What the journal and hosts know it by. By default, the function's.
        settings: Its usual `journal`, `budget` and so on: see `WorkflowSettings`.

    Raises:
        SetupError: The function is not async, or takes no `Flow`.
    """
    if function is None:
        return lambda function: Workflow(function, name, settings)
    return Workflow(function, name, settings)


def _require_known(given: Mapping[str, Any], known: Any) -> None:
    for name in given.keys() - known.__annotations__.keys():
        options = choices(name, known.__annotations__)
        raise TypeError(f"a workflow has no option {name}, and takes arguments by place: {options}")
