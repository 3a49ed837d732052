"""One project as a host has it: its guest, tools and rules, and what the phases do with them."""

from __future__ import annotations

import asyncio
import dataclasses
import logging
import os
import re
import weakref
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Protocol

from ..agent.agent import Agent
from ..agent.equipment import System
from ..agent.memory import Memory
from ..agent.session import Session
from ..agent.skills import Skills
from ..budgets.budget import Budget
from ..budgets.ledger import Scope
from ..config import load_config
from ..core.failures import SetupError
from ..core.limits import OWN, Account, Limits
from ..core.messages import Json
from ..journal.store import open_journal
from ..models.model import Model
from ..permissions import Permissions
from ..permissions.paths import literal
from ..protocols.calls import Desk
from ..protocols.modelless import NoModel
from ..system.paths import Paths
from ..system.threads import in_thread, invoke
from ..tools import coding_tools
from ..tools.registry import Toolset
from . import feedforward
from .lifecycle import RunState
from .places import Places

_log = logging.getLogger("norma")


@dataclass(frozen=True)
class Seat:
    """What the host gives to a function that makes a guest."""

    settings: dict[str, Any]
    """`root`, `permissions`, `budget` and `journal`, to be passed on as they are."""
    tools: Sequence[Any]
    hooks: Mapping[str, Any]
    mcp_servers: Json
    """The host's own, if it listens. A run with narrower rules than the host's gets none."""
    model: str
    """What the run asked for, if anything."""


class Recall(Protocol):
    """A memory of your own. It may also have `ingest(state)`, for after a run that replied."""

    def assemble(self, state: RunState) -> Any:
        """Text to add to the feedforward. It may be async."""


Guest = Model | str | Callable[[Seat], Agent]


@dataclass(frozen=True)
class Settings:
    guest: Guest | None = None
    system: System = ""
    tools: Sequence[Any] | None = None
    """In place of the coding tools."""
    guest_tools: Sequence[Any] = ()
    """Further ones, which are not served over MCP."""
    permissions: Permissions | None = None
    budget: Budget | Scope | None = None
    hooks: Mapping[str, Any] = field(default_factory=dict)
    memory: Memory | Recall | bool | None = True
    skills: Skills | bool | None = True
    """True is the project's `.norma/skills` and the user's own, and likewise for `memory`."""


class Project:
    def __init__(
        self,
        places: Places,
        journal: str | os.PathLike[str] | None,
        own_tools: Sequence[Any],
        settings: Settings,
    ) -> None:
        self.places, self.root, self._own_tools = places, places.root, own_tools
        if journal == ":memory:":
            raise SetupError("a host resumes its jobs from the journal: give that a file")
        self._journal_place = str(journal or places.data / "journal.db")
        self.journal = open_journal(self._journal_place)
        self.mcp_servers: Json = {}
        self.stopped: dict[str, RunState] = {}
        """By session, its last run, if that stopped short and was no job's."""
        self._sessions: dict[str, Session] = {}
        self._locks = weakref.WeakValueDictionary[str, asyncio.Lock]()
        self.home: Project | None = None
        """While it is open as a job's workspace, the host's own project."""
        self.desk = Desk(self.equip(settings))

    async def abroad(self, root: str | Path, workspace: str) -> Project:
        """A job's workspace, with this project's guest and rules. Its own can only add to those."""
        places = Places(root, self.places.data, workspace)
        config = await in_thread(load_config, places.root)
        if config.ignored or config.trusted:
            _log.warning("Of the settings in %s, a job uses only the deny and ask rules", workspace)
        usual, added = self.settings.permissions or Permissions(), config.permissions
        rules = usual.replace(
            deny=[*usual.deny, *added.deny],
            ask=[*usual.ask, *added.ask],
            roots=usual.roots if workspace == self.places.workspace else (),
        )
        if isinstance(system := self.settings.system, str):
            system = re.sub(rf"{re.escape(str(self.root))}(?![\w-])", lambda _: str(root), system)
        settings = dataclasses.replace(self.settings, permissions=rules, system=system)
        project = Project(places, self._journal_place, self._own_tools, settings)
        project.home = self
        return project

    def equip(self, settings: Settings) -> Agent:
        """Runs under way keep what they have. It returns the agent for calls from outside."""
        memory, skills, user = settings.memory, settings.skills, Paths("norma").config
        if memory is True:
            memory = Memory(self.root / ".norma/memory", personal=user / "memory")
        if skills is True:
            lessons = memory if isinstance(memory, Memory) else None
            skills = Skills(user / "skills", self.root / ".norma/skills", memory=lessons)
        tools = [*(coding_tools() if settings.tools is None else settings.tools), *self._own_tools]
        tools += [each for each in (memory, skills) if isinstance(each, Toolset)]
        permissions = settings.permissions or Permissions()
        permissions = permissions.replace(deny=[*permissions.deny, *self._own_rules()])
        outside = Agent(
            NoModel("the host's client"), tools=tools, hooks=settings.hooks,
            **self._settings(permissions, settings.budget),
        )  # fmt: skip
        tools += settings.guest_tools
        if settings.guest is not None:  # One that cannot be made would fail every queued job.
            self._seated(settings, permissions, tools, "", {})
        self.settings, self.permissions = settings, permissions
        self._memory, self._skills, self._tools = memory, skills, tools
        self._guests: dict[object, Agent] = {}
        return outside

    def _own_rules(self) -> list[str]:
        """With the token or the socket, a command could approve its own calls."""
        folders = [self.places.queue.parent, self.places.socket.parent]
        rules = [f"Read({literal(each.as_posix())}/**)" for each in folders]
        journal = Path(self._journal_place).expanduser().resolve()
        if "://" not in self._journal_place and journal.is_relative_to(self.root):
            rules.append(f"Edit({literal(journal.as_posix())}*)")
        return rules

    def _settings(self, permissions: Permissions, budget: Budget | Scope | None) -> dict[str, Any]:
        journal = self._journal_place
        return {"root": self.root, "permissions": permissions, "budget": budget, "journal": journal}

    def guest(self, model: str = "", read_only: bool = False, deny: Sequence[str] = ()) -> Agent:
        key = (model, read_only, tuple(deny), bool(self.mcp_servers))
        if key not in self._guests:
            usual = self.permissions
            rules = usual.replace(
                deny=[*usual.deny, *deny], mode="plan" if read_only else usual.mode
            )
            servers = {} if read_only or deny else self.mcp_servers
            self._guests[key] = self._seated(self.settings, rules, self._tools, model, servers)
        return self._guests[key]

    def _seated(
        self, usual: Settings, rules: Permissions, tools: Sequence[Any], model: str, servers: Json
    ) -> Agent:
        guest, settings = usual.guest, self._settings(rules, usual.budget)
        if guest is None:
            raise SetupError("this host has no guest, so it only serves tools: give it a model")
        if isinstance(guest, Model | str):
            return Agent(
                model or guest, system=usual.system, tools=tools, hooks=usual.hooks, **settings
            )
        made = (
            guest(Seat(settings, tools, usual.hooks, servers, model)) if callable(guest) else None
        )
        if isinstance(made, Agent) and made.permissions is rules and made.journal is self.journal:
            return made
        raise SetupError(
            "a guest is a model, or a function that passes on the host's settings, as in "
            'lambda seat: AcpAgent("opencode acp", **seat.settings)'
        )

    def lock(self, session: str) -> asyncio.Lock:
        return self._locks.setdefault(session, asyncio.Lock())

    async def release(self, session: str) -> None:
        """End a session's processes."""
        if kept := self._sessions.pop(session, None):
            await kept.close()

    async def close(self) -> None:
        self.home = None
        try:
            await self.desk.close()
        finally:
            for name in list(self._sessions):
                await self.release(name)

    async def assemble_context(self, state: RunState) -> None:
        if state.resumed:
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
        job, usual = state.job, self.settings.budget
        if job is not None and job.work.origin:
            return tuple(each for each in job.work.limits.accounts if each.name.startswith(OWN))
        own = job.work.limits.cost if job else _cap(state.budget)
        cost = _cap(usual) if own is None else own
        return () if cost is None else (Account(f"{OWN}{job.id if job else state.id}", cost),)

    async def run_guest(self, state: RunState) -> None:
        guest, name = self.guest(state.model, state.read_only, state.deny), state.session
        if name not in self._sessions or self._sessions[name].agent is not guest:
            await self.release(name)
            self._sessions[name] = guest.session(self.places.session_id(name))
        session = self._sessions[name]
        options: Json = {"output": state.output, "budget": state.budget, "context": state.context}
        if not isinstance(state.budget, Scope) and (family := self.family(state)):
            options["budget"] = Budget()
            options["budget"].limits = (state.budget or Budget()).limits.over(
                Limits(accounts=family)
            )
        if state.resumed:
            run = session.stream_resume(**options)
        else:
            await feedforward.retire(self.journal, session.id)
            parts = [state.prompt, *([label(state.id)] if state.job else [])]
            parts += [feedforward.block(state.feedforward)] if state.feedforward else []
            run = session.stream(parts, **options)
        async with state.attach(run):
            self.stopped.pop(name, None)
            if state.job is None:
                self.stopped[name] = state
            async for event in run:
                state.on_event(event)
        self.stopped.pop(name, None)
        state.result, state.reply = run.result, run.result.text

    async def persist_turn(self, state: RunState) -> None:
        if state.reply and (ingest := getattr(self._memory, "ingest", None)):
            await invoke(ingest, state)


def _cap(budget: Budget | Scope | None) -> int | None:
    return budget.limits.cost if isinstance(budget, Budget) else None


async def _assemble_context(state: RunState) -> None:
    await state.project.assemble_context(state)


async def _run_guest(state: RunState) -> None:
    await state.project.run_guest(state)


async def _persist_turn(state: RunState) -> None:
    await state.project.persist_turn(state)


PHASES = {
    "begin_task": None,
    "assemble_context": _assemble_context,
    "run_guest": _run_guest,
    "persist_turn": _persist_turn,
    "end_task": None,
}
"""The first and the last are there for gates and watchers."""


def label(run: str) -> str:
    """It goes with a job's prompt, so that the run can be found in the journal after a crash."""
    return f"[run {run}]"
