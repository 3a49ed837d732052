"""One project as a host has it: its guest, tools and rules, and what the phases do with them."""

from __future__ import annotations

import asyncio
import dataclasses
import logging
import os
import weakref
from collections.abc import Awaitable, Callable, Mapping, Sequence
from contextvars import ContextVar
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any, Protocol

from msgspec.structs import replace

from ..agent.base_agent import BaseAgent
from ..agent.equipment import System
from ..agent.harness import Harness
from ..agent.run.active import in_workflow
from ..agent.run.request import RunOptions, RunRequest
from ..agent.run.scopes import RUN
from ..agent.session import Session
from ..agent.toolsets.memory import Memory
from ..agent.toolsets.skills import Skills
from ..budgets.budget import Budget
from ..budgets.ledger import Scope
from ..config import load_config
from ..core.failures import NeedsApproval, SetupError
from ..core.limits import OWN, Account, Limits
from ..core.messages import Json, ToolResult, user_message
from ..journal.opening import open_journal
from ..permissions import Permissions
from ..permissions.anchoring import with_enclosing_rules
from ..permissions.paths import literal
from ..protocols.calls import OutsideCalls
from ..system.paths import Paths, with_root
from ..system.threads import in_thread, invoke
from ..tools import coding_tools
from ..tools.registry import Toolset
from . import feedforward
from .guests import GuestSetting, Seat, seated, takes_a_seat
from .lifecycle import Lifecycle, RunState
from .places import Places
from .stopped import StoppedRuns
from .workflows import AnyWorkflow, harness_for

_log = logging.getLogger("norma")


class Recall(Protocol):
    """A memory of your own. It may also have `ingest(state)`, for after a run that replied."""

    def assemble(self, state: RunState) -> Any:
        """Text to add to the feedforward. It may be async."""


@dataclass(frozen=True)
class HostSettings:
    """What a host's runs are given. `Host` takes these as keywords, and `Host.set` changes them."""

    guest: GuestSetting | None = None
    """A model, an async function of the `RunState`, or a function of a `Seat`.

    An async function returns the reply: text, or a value that fits `output=`. It is a workflow, so
    after a pause, a failure or a crash its calls, asks, runs and steps are replayed, and all else
    is done again. Steering does not reach it, and a `Stop` hook's `Block` ends its run.
    """
    workflows: Sequence[AnyWorkflow] = ()
    """Those that it can work as jobs."""
    system: System = ""
    """As for an `Agent`, like the rules, budget and hooks. A function's `ctx.root` is the job's."""
    tools: Sequence[Any] | None = None
    """In place of the coding tools."""
    guest_tools: Sequence[Any] = ()
    """Further ones, which are not served over MCP."""
    permissions: Permissions | None = None
    budget: Budget | Scope | None = None
    hooks: Mapping[str, Any] = field(default_factory=dict)
    clearing: bool = True
    """As for an `Agent`, where the guest is a model."""
    memory: Memory | Recall | bool | None = True
    """True is the project's `.norma/memory` and the user's own, which all sessions share.

    An object of your own needs `assemble(state)`, and may have `ingest(state)`.
    """
    skills: Skills | bool | None = True
    """True is the project's `.norma/skills` and the user's own."""

    @property
    def takes_jobs(self) -> bool:
        """Whether it has anything to work a job with."""
        return self.guest is not None or bool(self.workflows)


class HostProject:
    """One folder as a host has it open: its journal, tools, rules, guests and sessions.

    Args:
        places: The folder, and where its host keeps things.
        journal: Where the journal is, if not in the data folder.
        own_tools: The host's tools, which are added to those of the settings.
        settings: Its first settings. `equip` gives it others.

    Raises:
        SetupError: The journal is in memory, or the guest cannot be made.
    """

    def __init__(
        self,
        places: Places,
        journal: str | os.PathLike[str] | None,
        own_tools: Sequence[Any],
        settings: HostSettings,
    ) -> None:
        self.places = places
        self.root = places.root
        self._own_tools = own_tools
        if journal == ":memory:":
            raise SetupError("a host resumes its jobs from the journal: give that a file")
        self._journal_place = str(journal or places.data / "journal.db")
        self.journal = open_journal(self._journal_place)
        self.mcp_servers: Json = {}
        self.stopped = StoppedRuns(places, self.journal)
        self._sessions: dict[str, Session] = {}
        self._locks = weakref.WeakValueDictionary[str, asyncio.Lock]()
        self.home: HostProject | None = None
        """While it is open as a job's workspace, the host's own project."""
        self.queue_limits = Limits()
        """Those of a cluster's queue, which bind jobs besides the host's own."""
        self.outside = OutsideCalls(self.equip(settings))

    def job_limits(self) -> Limits:
        """The limits of a job that gives none, and the named budgets that every job draws on."""
        usual = self.settings.budget
        return (usual.limits if isinstance(usual, Budget) else Limits()).within(self.queue_limits)

    def named_budgets(self) -> tuple[Account, ...]:
        """Those of the host's own budget."""
        usual = self.settings.budget
        if isinstance(usual, Scope):
            return usual.accounts
        return usual.limits.accounts if usual else ()

    def travelling_limits(self) -> Limits:
        """The host's own limits, for other hosts to keep to.

        Named budgets go by their names alone, so that a stale copy cannot set their limits.
        """
        usual = self.settings.budget
        budgets = [
            each if each.lacks_owner else Account(each.name, place=each.place)
            for each in self.named_budgets()
        ]
        limits = usual.limits if isinstance(usual, Budget) else Limits()
        return replace(limits, accounts=tuple(budgets))

    async def abroad(self, root: str | Path, workspace: str) -> HostProject:
        """A job's workspace, with this project's guest and rules. Its own can only add to those."""
        places = Places(root, self.places.data, workspace)
        config = await in_thread(load_config, places.root)
        if config.ignored or config.trusted:
            _log.warning("Of the settings in %s, a job uses only the deny and ask rules", workspace)
        usual = self.settings.permissions or Permissions()
        added = config.permissions
        rules = usual.replace(
            deny=[*usual.deny, *added.deny],
            ask=[*usual.ask, *added.ask],
            roots=usual.roots if workspace == self.places.workspace else (),
        )
        rules = with_enclosing_rules(rules, config)
        system = self.settings.system
        if isinstance(system, str):
            system = with_root(system, self.root, root)
        settings = dataclasses.replace(self.settings, permissions=rules, system=system)
        project = HostProject(places, self._journal_place, self._own_tools, settings)
        project.home = self
        project.queue_limits = self.queue_limits
        return project

    def equip(self, settings: HostSettings) -> Harness:
        """Take on new settings, and give the harness for calls from outside.

        Runs under way keep what they have.
        """
        memory = settings.memory
        skills = settings.skills
        user = Paths("norma").config
        if memory is True:
            memory = Memory(self.root / ".norma/memory", personal=user / "memory")
        if skills is True:
            lessons = memory if isinstance(memory, Memory) else None
            skills = Skills(user / "skills", self.root / ".norma/skills", memory=lessons)
        given = coding_tools() if settings.tools is None else settings.tools
        tools = [*given, *self._own_tools]
        tools += [each for each in (memory, skills) if isinstance(each, Toolset)]
        permissions = settings.permissions or Permissions()
        permissions = permissions.replace(deny=[*permissions.deny, *self._own_rules()])
        outside = self._client(settings, tools, permissions, settings.budget)
        all_tools = [*tools, *settings.guest_tools]
        if settings.guest is not None:  # One that cannot be made would fail every queued job.
            seated(settings.guest, Seat(self._settings(settings, permissions), all_tools, {}, ""))
        self.settings = settings
        self.permissions = permissions
        self._memory = memory
        self._skills = skills
        self._served = tools
        self._tools = all_tools
        self._guests: dict[object, BaseAgent] = {}
        return outside

    def _own_rules(self) -> list[str]:
        """With the token or the socket, a command could approve its own calls.

        With the journal, it could read every session.
        """
        folders = [self.places.queue.parent, self.places.socket.parent]
        rules = [f"Read({literal(each.as_posix())}/**)" for each in folders]
        journal = Path(self._journal_place).expanduser().resolve()
        if "://" not in self._journal_place and journal.is_relative_to(self.root):
            rules += [f"{act}({literal(journal.as_posix())}*)" for act in ("Read", "Edit")]
        return rules

    def _settings(self, usual: HostSettings, rules: Permissions) -> dict[str, Any]:
        own = {"root": self.root, "journal": self._journal_place, "budget": usual.budget}
        given = {"permissions": rules, "system": usual.system, "hooks": usual.hooks}
        return own | {name: value for name, value in given.items() if value}

    def _client(
        self,
        usual: HostSettings,
        tools: list[Any],
        rules: Permissions,
        budget: Budget | Scope | None,
    ) -> Harness:
        settings: Json = self._settings(usual, rules) | {"budget": budget, "system": ""}
        return Harness("the host's client", tools=tools, **settings)

    def _rules(self, read_only: bool, deny: Sequence[str]) -> Permissions:
        usual = self.permissions
        return usual.replace(deny=[*usual.deny, *deny], mode="plan" if read_only else usual.mode)

    def guest(
        self, model: str = "", read_only: bool = False, deny: Sequence[str] = ()
    ) -> BaseAgent:
        """The agent for runs with this model and these further rules, made on first use.

        Raises:
            SetupError: The host has no guest, or it cannot be made so.
        """
        key = (model, read_only, tuple(deny), bool(self.mcp_servers))
        if key not in self._guests:
            settings = self._settings(self.settings, self._rules(read_only, deny))
            servers = {} if read_only or deny else self.mcp_servers
            seat = Seat(settings, self._tools, servers, model, clearing=self.settings.clearing)
            self._guests[key] = seated(self.settings.guest, seat)
        return self._guests[key]

    @property
    def lends_its_server(self) -> bool:
        """Whether a call over MCP may be a guest's."""
        return bool(self.mcp_servers) and takes_a_seat(self.settings.guest)

    async def call(self, state: RunState, tool: str, input: Json) -> ToolResult:
        """Use a tool for code that is part of a run, with that run's rules, context and budget."""
        workflow = in_workflow()
        if workflow is not None:
            return await workflow.call(tool, input)
        if state.scope is None:
            budgets = self._budget(state), self.settings.budget
            own, usual = (each.limits if isinstance(each, Budget) else Limits() for each in budgets)
            around = [each for each in budgets if isinstance(each, Scope)]
            state.scope = Scope(RUN, own.over(usual), state.began, around)
        # A gate may change these between two calls.
        key = (state.read_only, tuple(state.deny), id(state.context))
        outside = state.outside_calls.get(key)
        if outside is None:
            rules = self._rules(state.read_only, state.deny)
            outside = OutsideCalls(
                self._client(self.settings, self._served, rules, state.scope), state.context
            )
            state.outside_calls[key] = outside
        try:
            return await outside.call(tool, input)
        finally:
            if state.ended:  # A task has outlived its run.
                await outside.close()

    def lock(self, session: str) -> asyncio.Lock:
        """The lock that a run or job holds on a session, so that one works there at a time."""
        return self._locks.setdefault(session, asyncio.Lock())

    async def release(self, session: str) -> None:
        """End a session's processes."""
        if kept := self._sessions.pop(session, None):
            await kept.close()

    async def close(self) -> None:
        """End the processes of all its sessions, and of the calls from outside."""
        self.home = None
        try:
            await self.outside.close()
        finally:
            for name in list(self._sessions):
                await self.release(name)

    async def play(self, lifecycle: Lifecycle, state: RunState) -> None:
        """Take a run through a lifecycle, here."""
        state.root = self.root
        token = working_in.set(self)
        try:
            await lifecycle.run(state)
        finally:
            working_in.reset(token)

    async def assemble_context(self, state: RunState) -> None:
        """The phase that adds notes on the run's paths, and memory, to a new run's feedforward."""
        if state.resumed or (state.job and state.job.work.workflow):
            return
        parts = [state.feedforward]
        if state.paths:
            parts.append(await in_thread(self._on_paths, state.paths))
        if assemble := getattr(self._memory, "assemble", None):
            parts.append(await invoke(assemble, state))
        state.feedforward = "\n\n".join(filter(None, parts))

    def _on_paths(self, paths: Sequence[str]) -> str:
        lines = [f"This is about: {', '.join(paths)}"]
        if isinstance(self._skills, Skills):
            names = [each.name for each in self._skills.matching(paths) if each.automatic]
            lines += [f"The skill {name} covers that: Skill loads it." for name in names]
            if names and isinstance(self._memory, Memory):
                lines.append(self._memory.lessons(names, general=False))
        return "\n".join(filter(None, lines))

    def family(self, state: RunState) -> tuple[Account, ...]:
        """The named budget that a run or job shares with all the jobs that it leads to."""
        job = state.job
        if job is not None and job.work.origin:
            return tuple(each for each in job.work.limits.accounts if each.name.startswith(OWN))
        cost = job.work.limits.cost if job else _cap(state.budget)
        if cost is None:
            cost = self.job_limits().cost if job else _cap(self.settings.budget)
        if cost is None:
            return ()
        owner = job.id if job else state.id
        return (Account(f"{OWN}{owner}", cost),)

    def _budget(self, state: RunState) -> Budget | Scope | None:
        if isinstance(state.budget, Scope):
            return state.budget
        family = self.family(state)
        if not family:
            return state.budget
        budget = Budget()
        budget.limits = (state.budget or Budget()).limits.over(Limits(accounts=family))
        return budget

    def _worker(self, state: RunState) -> BaseAgent:
        job = state.job
        if job is None or not job.work.workflow:
            return self.guest(state.model, state.read_only, state.deny)
        settings = self._settings(self.settings, self._rules(state.read_only, state.deny))
        return harness_for(job.work, self.settings.workflows, settings, self._tools)

    async def run_guest(self, state: RunState) -> None:
        """The phase in which the guest works the run, and sets its `result` and `reply`.

        A run that stops short, and is no job's, is kept for `Host.resume`.
        """
        guest = self._worker(state)
        name = state.session
        if name not in self._sessions or self._sessions[name].agent is not guest:
            await self.release(name)
            self._sessions[name] = guest.session(self.places.session_id(name))
        session = self._sessions[name]
        budget = self._budget(state)
        prompt = None
        if not state.resumed:
            prompt = feedforward.added(user_message(state.prompt), state.feedforward)
        request = RunRequest.of(
            prompt, state.output, RunOptions(budget=budget, context=state.context)
        )
        request.label = state.id
        request.project = self.places.workspace
        request.is_followed = state.job is not None
        run = session.watch(request)
        async with state.attach(run):
            if not state.resumed:
                self.stopped.forget(name)
            try:
                async for event in run:
                    state.on_event(event)
            except BaseException as error:
                if state.job is None:
                    _in_the_hosts_words(error, name)
                    await self.stopped.keep(state)
                raise
        self.stopped.forget(name)
        state.result = run.result
        state.reply = run.result.text

    async def persist_turn(self, state: RunState) -> None:
        """The phase that gives a run which replied to the memory's `ingest`, if it has one."""
        ingest = getattr(self._memory, "ingest", None)
        if state.reply and ingest:
            await invoke(ingest, state)


def _in_the_hosts_words(error: BaseException, session: str) -> None:
    if isinstance(error, NeedsApproval) and error.calls:
        reply = ", reply" if error.is_question else ""
        answer = f"host.answer({session!r}, {error.calls[0].id!r}, True{reply})"
        error.advise(f"{answer} and then host.resume({session!r})")


def _cap(budget: Budget | Scope | None) -> int | None:
    return budget.limits.cost if isinstance(budget, Budget) else None


working_in: ContextVar[HostProject | None] = ContextVar("norma_host_project", default=None)
"""The project of the run that this code is part of."""


async def _in_its_project(
    phase: Callable[[HostProject, RunState], Awaitable[None]], state: RunState
) -> None:
    project = working_in.get()
    assert project is not None
    await phase(project, state)


PHASES = {
    "begin_task": None,
    "assemble_context": partial(_in_its_project, HostProject.assemble_context),
    "run_guest": partial(_in_its_project, HostProject.run_guest),
    "persist_turn": partial(_in_its_project, HostProject.persist_turn),
    "end_task": None,
}
"""The first and the last are there for gates and watchers."""
