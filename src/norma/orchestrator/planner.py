"""A conversation that turns a goal into tasks. The model proposes; only `write` adds anything.

A line to it may be 4 MB, and a proposal may have 50 features of 50 tasks. With a swarm configured,
the tasks go to its primary role. An ACP agent plans in a throwaway clone.
"""

import graphlib
import tempfile
from collections.abc import Callable, Iterator
from contextlib import AsyncExitStack, suppress
from pathlib import Path
from typing import Annotated, Self

from msgspec import Meta, Struct

from ..agent.guest import GuestSession
from ..budgets.ledger import Scope
from ..core.events import Event
from ..core.failures import Failure, ModelError, SetupError, ToolError
from ..core.text import choices
from ..system.git import Git
from ..tools import tool
from .backlog import Backlog
from .backlog.base import check_fields
from .backlog.task import Criterion, verify_commands, write_criteria
from .crew import Crew, CrewSeat
from .project import blocking
from .task_tools import PREFIX, TaskTools

_INSTRUCTION = """\
You plan work with the user, and change nothing yourself. Read the project and the backlog, and \
ask until the goal is clear. Then call the propose tool with one epic, about 2 to 6 features, and \
1 to 6 tasks in each. A task is one small commit, with commands that fail before it is done and \
pass afterwards; they run from the project's root, with no network. Norma shows the user your \
proposal and writes it if they approve, so do not repeat it, or say that it is written."""

Title = Annotated[str, Meta(min_length=1, max_length=120)]


class PlannedTask(Struct, kw_only=True):
    key: Annotated[str, Meta(description="A short name, for the `after` of other tasks")]
    title: Title
    objective: str
    artifact: str
    verify: Annotated[list[str], Meta(min_length=1, description="Shell commands, one line each")]
    criteria: list[str] = []
    after: Annotated[list[str], Meta(description="The keys of tasks that must come first")] = []

    @property
    def description(self) -> str:
        """The text for the backlog, with its `Objective:`, `Artifact:` and `Verify:` lines."""
        objective, artifact = (" ".join(text.split()) for text in (self.objective, self.artifact))
        commands = "".join(f"\n- {command.strip()}" for command in self.verify)
        return f"Objective: {objective}\nArtifact: {artifact}\nVerify:{commands}"

    @property
    def met_if(self) -> str:
        """Its criteria, as the text of a task's `acceptance_criteria`."""
        return write_criteria(Criterion(text=text) for text in self.criteria)


class Feature(Struct, kw_only=True):
    title: Title
    tasks: Annotated[list[PlannedTask], Meta(min_length=1, max_length=50)]


class Epic(Struct, kw_only=True):
    title: Title
    goal: str
    features: Annotated[list[Feature], Meta(min_length=1, max_length=50)]

    @property
    def tasks(self) -> list[PlannedTask]:
        """The tasks of all its features, in order."""
        return [task for feature in self.features for task in feature.tasks]

    def lines(self) -> Iterator[str]:
        """All that would be written, for the user to approve."""
        yield f"Epic: {self.title}\n  {self.goal}"
        for feature in self.features:
            yield f"  Feature: {feature.title}"
            for task in feature.tasks:
                after = f" (after {', '.join(task.after)})" if task.after else ""
                yield f"    Task {task.key}: {task.title}{after}"
                details = [*task.description.splitlines(), *(f"Met if: {c}" for c in task.criteria)]
                yield from (f"      {line}" for line in details)


def _check(epic: Epic) -> None:
    try:
        check_fields({"title": epic.title, "description": epic.goal})
        for task in epic.tasks:
            check_fields({"description": task.description, "acceptance_criteria": task.met_if})
    except SetupError as error:
        raise ToolError(str(error)) from None
    order = {task.key: task.after for task in epic.tasks}
    if len(order) < len(epic.tasks):
        raise ToolError("two tasks have the same key: give each its own")
    for task in epic.tasks:
        if unknown := [key for key in task.after if key not in order]:
            raise ToolError(f"{unknown[0]} is no task's key: {choices(unknown[0], order)}")
        if verify_commands(task.description) != [*dict.fromkeys(map(str.strip, task.verify))]:
            raise ToolError(f"{task.key}: give each command as one plain line, and only in verify")
    try:
        graphlib.TopologicalSorter(order).prepare()
    except graphlib.CycleError as cycle:
        raise ToolError(f"these tasks wait for one another: {', '.join(cycle.args[1])}") from None


class Planner:
    """A planning conversation, with its latest `proposal`. Open it with `async with`."""

    def __init__(self, crew: Crew, backlog: Backlog, scope: Scope) -> None:
        self._crew, self._backlog, self._scope = crew, backlog, scope
        provider = crew.settings.planner.provider
        crew.check(provider, "planner.provider")
        tools = [
            *TaskTools(backlog).reading(),
            tool(self._propose, name=f"{PREFIX}propose", read_only=True),
        ]
        self._seat = CrewSeat(provider, _INSTRUCTION, "read", tools)
        self._members = crew.settings.runtime.members(provider)
        self._stack = AsyncExitStack()
        self._session: GuestSession | None = None
        self._news = ""
        self.proposal: Epic | None = None

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *exc_info: object) -> None:
        await self._stack.aclose()

    async def say(self, text: str, show: Callable[[Event], object]) -> None:
        """One turn. Any earlier proposal lapses. A pool moves on only until a member answers."""
        self.proposal, text, self._news = None, self._news + text, ""
        problems = []
        while True:
            try:
                self._session = self._session or await self._open(self._members[0])
                async with self._session.stream(text, budget=self._scope) as run:
                    async for event in run:
                        show(event)
                del self._members[1:]
                return
            except (SetupError, ModelError) as failure:
                problems.append(f"{self._members[0]}: {failure}")
                if len(self._members) == 1:
                    raise Failure("; ".join(problems), reason=failure.reason) from None
                self._session, self._members = None, self._members[1:]

    async def write(self) -> str:
        """Add the proposal to the backlog, all of it or none, and say what was added."""
        epic, self.proposal = self.proposal, None
        assert epic is not None
        id = await blocking(self._write, epic)
        summary = f"Wrote the epic {id}: features {len(epic.features)}, tasks {len(epic.tasks)}."
        self._news = f"[The user approved your proposal. {summary}]\n\n"
        return summary

    async def _propose(self, epic: Epic) -> str:
        """Put a breakdown to the user, in place of any earlier one."""
        _check(epic)
        self.proposal = epic
        return "The user will be asked about it when you stop."

    async def _open(self, member: str) -> GuestSession:
        root = self._crew.repo.folder
        if self._crew.settings.runtime.providers[member].type != "norma":
            # Another program cannot be kept from editing, so it gets a copy.
            root = Path(self._stack.enter_context(tempfile.TemporaryDirectory(prefix="norma-")))
            await blocking(self._crew.repo, "clone", "--quiet", "--shared", ".", str(root))
            await blocking(Git(root), "remote", "remove", "origin")
        guest = await self._stack.enter_async_context(self._crew.hire(member, self._seat, root))
        return await self._stack.enter_async_context(guest.session())

    def _write(self, epic: Epic) -> str:
        """Tasks are deferred until all are linked, so that a running loop takes none too early."""
        backlog, made, ids = self._backlog, list[str](), {}

        def add(
            title: str, kind: str, parent: str | None, text: str = "", criteria: str = ""
        ) -> str:
            made.append(
                backlog.add(
                    title=title,
                    issue_type=kind,
                    parent=parent,
                    description=text,
                    acceptance_criteria=criteria,
                    assignee=self._crew.settings.swarm.primary,
                )
            )
            return made[-1]

        try:
            top = add(epic.title, "epic", None, epic.goal)
            for feature in epic.features:
                parent = add(feature.title, "feature", top)
                for task in feature.tasks:
                    ids[task.key] = add(task.title, "task", parent, task.description, task.met_if)
                    backlog.mark(ids[task.key], "deferred")
            for task in epic.tasks:
                for key in dict.fromkeys(task.after):
                    backlog.link(ids[task.key], ids[key], "blocks")
            for id in ids.values():
                backlog.mark(id, "open")
        except Failure:
            for id in reversed(made):
                with suppress(Failure):
                    backlog.delete(id)
            raise
        return top
