"""What one run's asks and calls have in common."""

from __future__ import annotations

import asyncio
import contextlib
import copy
import sys
import threading
import time
from collections.abc import Callable, Iterator
from contextvars import ContextVar
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any

from msgspec.structs import replace

from ..budgets.ledger import Scope, out_of_turns
from ..core.changes import Change
from ..core.events import Emit, Event, Progress, Retry
from ..core.failures import Cancelled, Failure, SetupError
from ..core.text import clean
from ..journal import pieces
from ..journal.facts import Asked, Settled, Switched, Voided
from ..journal.writer import Writer
from ..models.model import Model
from ..models.transcript import Transcript
from ..permissions import Permissions
from ..permissions.masking import Secrets
from ..system.inheritance import inherited
from ..tools.context import Context, Kit
from ..tools.registry import Registry
from .hooks import Hooks

current: ContextVar[Gateway | None] = inherited("norma_gateway")
"""The gateway of the run that this code is part of."""


def ignore(event: object) -> None:
    """The `Emit` of a run that nobody watches."""


def cancellation(*, using_tools: bool) -> Cancelled:
    """The failure of a cancelled run. Its reason says whether calls or an ask were under way."""
    return Cancelled(
        "the run was cancelled: resume it, or give a new prompt",
        reason="aborted_tools" if using_tools else "aborted_streaming",
    )


@dataclass(kw_only=True)
class Gateway:
    """One run's way to the world. `ActiveRun` makes it, and only its own methods change it."""

    writer: Writer
    scope: Scope
    name: str
    """Of whoever acts in the run."""
    permissions: Permissions
    root: Path
    own_model: Model | None = None
    usual_mode: str = "default"
    """The permission mode that the session had before any switch."""
    emit: Emit = ignore
    hooks: Hooks = field(default_factory=Hooks)
    kit: Kit = field(default_factory=Kit)
    transcripts: dict[str, Transcript] = field(default_factory=dict)
    """By model: the conversation as it has been encoded so far."""
    value: Any = None
    """The run's `context=`."""
    outer: Gateway | None = field(default_factory=current.get)
    """That of the run whose tool or hook started this one."""
    parent: Gateway | None = None
    """That of the run whose subagent this is. Whatever it would not allow is not allowed here."""
    inherits: bool = False
    """Whether it has no permissions of its own, beyond its parent's."""
    narrow: Callable[[Permissions], Permissions] | None = None
    """What the permissions of those above it come to for this run's calls."""
    can_pause: bool = True
    """Whether a call may wait for an approval, or must be denied."""
    is_last_run: bool = False
    """Whether nothing will follow this run in its session."""
    is_lone: bool = False
    """Whether its agent was made for this run alone."""
    batched: bool = False
    """Whether its turns are asked through the provider's batch API."""
    binds: Callable[[Any], Any] | None = None
    """For a workflow: what the harness of any run that starts inside it becomes."""
    step: str = ""
    """The key of the workflow's step that this part of the run pays for."""
    turn_limit: int = sys.maxsize
    turns_inside: int = 0
    """The turns that its subagents have taken."""

    def __post_init__(self) -> None:
        self.state = self.writer.state
        self.record = self.writer.record
        self.tools = Registry(())
        self.is_using_tools = False
        self.lineage: tuple[Gateway, ...] = (
            () if self.parent is None else (*self.parent.lineage, self.parent)
        )
        """Those of the runs whose subagent this is, from the top down."""
        self._cancelled = asyncio.Event()  # One for all its parts.
        self._loop = asyncio.get_running_loop()
        self._thread = threading.get_ident()
        self.scope.move_in(self.writer.journal)

    @property
    def model(self) -> Model:
        """The run's model, or the one that it has fallen back on. Raises if it has none."""
        if self.own_model is None:
            raise SetupError(f"{self.name} has no model to ask: name one")
        return self.own_model

    def fall_back(self, failed: Model) -> None:
        """Once a run's own model has failed, the run stays with that one's fallback."""
        if failed is self.own_model:
            self.own_model = failed.fallback

    def model_awaited(self, model: Model) -> Model:
        """The model to ask: this one, unless a resumed run has a batch out with its fallback."""
        awaited = self.state.awaited
        each: Model | None = model
        while awaited is not None and each is not None and each.name != awaited.model:
            each = each.fallback
        return each or model

    def hand_over(self, model: Model | None, hooks: Hooks) -> None:
        """Go on with another agent's model and hooks."""
        self.own_model = model
        self.name = model.name if model else self.name
        self.hooks = hooks

    def equip(self, tools: Registry) -> None:
        """Make these the tools that calls may name."""
        self.tools = tools

    def within(self, **changes: Any) -> Gateway:
        """A gateway for one part of the same run, with its own scope, tools, rules or root."""
        part = copy.copy(self)
        vars(part).update(changes)
        return part

    @contextlib.contextmanager
    def watched_by(self, watch: Emit) -> Iterator[None]:
        """During a block, `watch` is told of each event first."""
        usual = self.emit

        def emit(event: Event) -> None:
            watch(event)
            usual(event)

        self.emit = emit
        try:
            yield
        finally:
            self.emit = usual

    @contextlib.contextmanager
    def using_tools(self) -> Iterator[None]:
        """A block of calls, during which the run leaves its share of the money to others.

        If the block fails, the run is still marked as using tools, which says how it ended.
        """
        self.is_using_tools = True
        self.scope.set_asking(False)
        yield
        self.scope.set_asking(self.own_model is not None)
        self.is_using_tools = False

    @property
    def turns_taken(self) -> int:
        """The number of turns that the run and its subagents have taken."""
        return self.state.run.turns + self.turns_inside

    def lift_usual_turn_limit(self) -> None:
        """For a program, which does not run away as a model can. Its scope's limit stays."""
        self.turn_limit = sys.maxsize

    def take_turn(self) -> None:
        """Count a turn here, in the runs whose subagent this is, and in the scopes around.

        Raises:
            OutOfTurns: One of them has none left.
        """
        for each in (self, *self.lineage):
            if each.turns_taken >= each.turn_limit:
                raise out_of_turns(each.scope.name, each.turn_limit)
        self.scope.take_turn()
        for each in self.lineage:
            each.turns_inside += 1

    def cancel(self) -> None:
        """Let nothing more start."""
        self._cancelled.set()

    def context(self, call_id: str = "") -> Context[Any]:
        """What a tool or a hook is given."""
        answer = self.state.turn.answers.get(call_id)
        return Context(
            self.value,
            call_id,
            self.writer.session,
            self.root,
            self.permissions,
            self.kit,
            partial(self._progress, call_id),
            partial(self._changing, call_id),
            None if answer is None else answer.why,
        )

    def halt(self) -> Failure | None:
        """Why nothing more may start. A task's cancellation can lag, or be swallowed."""
        if self._cancelled.is_set():
            return cancellation(using_tools=True)
        if time.monotonic() >= self.scope.deadline:
            return self.scope.late()
        return None if self.parent is None else self.parent.halt()

    async def switch(self, mode: str) -> None:
        """Change the permission mode for this session alone, from its next call on."""
        self.permissions = self.permissions.replace(mode=mode)
        await self.record(Switched(mode))

    async def void(self, why: str, *, gives_up: bool = False) -> None:
        """Tell the journal, and any reader, that the latest reply is not the answer."""
        await self.record(Voided(why, gives_up))
        self.emit(Retry(why, 0, self.name, gives_up, rejected=True))

    async def account(self, fact: Asked | Settled) -> None:
        """Record money here and in each run around this one, whose cost it is part of."""
        if isinstance(fact, Asked) and fact.step != self.step:
            fact = replace(fact, step=self.step)
        outer = self.outer
        while outer is not None and outer.scope.closed:
            outer = outer.outer
        if outer is None:
            return await self.record(fact)
        if isinstance(fact, Asked):
            await self.record(fact)
            return await outer.account(replace(fact, by=self.writer.session))
        turns = self.state.run.turns
        await self.record(fact)
        is_turn = outer is self.parent and (fact.turn or self.state.run.turns > turns)
        return await outer.account(replace(fact, reply=None, ending=None, turn=is_turn))

    async def _changing(self, call_id: str, change: Change) -> None:
        for piece in pieces.split(call_id, change):
            await self.record(piece)
            await asyncio.sleep(0)  # SQLite is written on the loop, and a call may have thousands.

    def _progress(self, call_id: str, text: str) -> None:
        event = Progress(call_id, clean(self.kit.get(Secrets).mask(str(text))))
        if threading.get_ident() == self._thread:
            self.emit(event)
        else:
            with contextlib.suppress(RuntimeError):  # The run, and its loop, ended first.
                self._loop.call_soon_threadsafe(self.emit, event)


def running() -> Gateway:
    """The gateway of the run whose tool or hook is calling."""
    gateway = current.get()
    if gateway is None:
        raise SetupError("this works only inside a run: pass it to an Agent in tools=[...]")
    return gateway
