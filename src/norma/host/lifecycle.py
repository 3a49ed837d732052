"""The phases of a run on a host, and the gates and watchers between them."""

from __future__ import annotations

import logging
import os
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from contextvars import ContextVar
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, NamedTuple

from ..agent.run.stream import Run
from ..budgets.budget import Budget
from ..budgets.ledger import Scope
from ..core.events import Emit
from ..core.failures import SetupError
from ..core.result import Result
from ..core.text import choices
from ..gateway.gateway import ignore
from ..gateway.hooks import Block, stopped
from ..system.threads import invoke
from .jobs import Job

if TYPE_CHECKING:
    from ..agent.workflows.flow import Flow
    from ..protocols.calls import OutsideCalls

Moment = Literal["before", "after"]

_log = logging.getLogger("norma")


@dataclass
class RunState:
    """All about one run. Phases, gates and watchers share it and may change it."""

    prompt: str
    session: str = "main"
    feedforward: str = ""
    """Context for this run alone. Later runs do not see it."""
    paths: Sequence[str] = ()
    """Files that it is about. They bring in the skills that cover them."""
    model: str = ""
    read_only: bool = False
    deny: Sequence[str] = ()
    """Rules on top of the host's."""
    budget: Budget | Scope | None = None
    output: Any = None
    context: Any = None
    on_event: Emit = ignore
    values: dict[str, Any] = field(default_factory=dict)
    """Yours, for passing things from one gate, watcher or phase to the next."""
    id: str = field(default_factory=lambda: os.urandom(6).hex())
    root: Path = field(init=False, repr=False)
    """The folder of the project or workspace that it works in."""
    flow: Flow = field(init=False, repr=False, compare=False)
    """For a guest that is a function, what it takes its steps with."""
    job: Job | None = None
    resumed: bool = False
    """Whether it passes the phases again, after a pause, a failure or a crash."""
    reply: str = ""
    """A gate that changes it changes what is returned. A `Reply` hook changes the record too."""
    result: Result[Any] | None = None

    def __post_init__(self) -> None:
        if isinstance(self.deny, str):
            self.deny = [self.deny]
        if isinstance(self.paths, str):
            self.paths = [self.paths]
        self._exits: list[Callable[[BaseException | None], Any]] = []
        self._steering: list[tuple[str, str]] = []
        self._run: Run[Any] | None = None
        self.began = time.monotonic()
        self.scope: Scope | None = None
        self.outside_calls: dict[object, OutsideCalls] = {}
        """With `scope`, for the calls that are made beside the guest's."""
        self.ended = False

    def on_exit(self, teardown: Callable[[BaseException | None], Any]) -> None:
        """Have `teardown` called once, with the error or None, however the run ends.

        The last that was added is called first.
        """
        self._exits.append(teardown)

    def steer(self, text: str, *, key: str = "") -> None:
        """Say something to the model before its next turn, if it has one."""
        if self._run is None:
            self._steering.append((text, key))
        else:
            with suppress(SetupError):
                self._run.steer(text, key=key)

    def attach(self, run: Run[Any]) -> Run[Any]:
        """Send steering to the guest's run from now on, starting with any that came early."""
        self._run = run
        while self._steering:
            text, key = self._steering.pop(0)
            run.steer(text, key=key)
        return run


running: ContextVar[RunState | None] = ContextVar("norma_host_run", default=None)
"""The run that this code is part of. It is None in a call from outside, as over MCP."""


class Boundary(NamedTuple):
    """The moment before or after a phase of a run, as gates and watchers are given it."""

    phase: str
    moment: Moment
    state: RunState


PhaseBody = Callable[[RunState], Any]
Handler = Callable[[Boundary], Any]


class Lifecycle:
    """The phases of a run, in order, with the gates and watchers between them.

    Bodies, gates and watchers may be sync or async. A method that is given an unknown phase raises
    `SetupError`.
    """

    def __init__(self, phases: Mapping[str, PhaseBody | None]) -> None:
        self.phases = dict(phases)
        self._gates: list[tuple[str, Moment, Handler]] = []
        self._watchers: list[tuple[str, Moment, Handler]] = []

    def on(self, moment: Moment, phase: str, gate: Handler) -> None:
        """Add a gate before or after a phase.

        It ends the run by returning a `Block`, or raising.
        """
        self._gates.append(self._subscription(phase, moment, gate))

    def watch(self, moment: Moment, phase: str, watcher: Handler) -> None:
        """Add a watcher, which is called after all gates. What it raises is only logged."""
        self._watchers.append(self._subscription(phase, moment, watcher))

    def replace(self, phase: str, body: PhaseBody) -> None:
        """Give a phase another body. Its gates and watchers stay."""
        self.phases[self._known(phase)] = body

    def insert(self, phase: str, body: PhaseBody, *, after: str) -> None:
        """Add a phase just after another. Raises `SetupError` if its name is taken."""
        if phase in self.phases:
            raise SetupError(f"there is a phase {phase!r} already: give this one another name")
        phases = list(self.phases.items())
        place = list(self.phases).index(self._known(after)) + 1
        phases.insert(place, (phase, body))
        self.phases = dict(phases)

    def clone(self) -> Lifecycle:
        """A copy with the same phases, gates and watchers, which can be changed by itself."""
        copy = Lifecycle(self.phases)
        copy._gates = list(self._gates)
        copy._watchers = list(self._watchers)
        return copy

    async def run(self, state: RunState) -> None:
        """Take a run through each phase, then call its `on_exit` functions however it ended."""
        token = running.set(state)
        error = None
        try:
            for phase, body in list(self.phases.items()):
                await self._cross(Boundary(phase, "before", state))
                if body is not None:
                    await invoke(body, state)
                await self._cross(Boundary(phase, "after", state))
        except BaseException as raised:
            error = raised
            raise
        finally:
            try:
                while state._exits:
                    await _regardless(state._exits.pop(), error)
            finally:
                state.ended = True
                running.reset(token)
                for outside in list(state.outside_calls.values()):
                    await outside.close()

    async def _cross(self, boundary: Boundary) -> None:
        here = boundary[:2]
        for gate in [each[2] for each in self._gates if each[:2] == here]:
            said = await invoke(gate, boundary)
            if isinstance(said, Block):
                raise stopped(f"{boundary.moment} {boundary.phase}", said.why)
            if said is not None:
                raise SetupError(f"a gate returns None or Block(why), not {type(said).__name__}")
        for watcher in [each[2] for each in self._watchers if each[:2] == here]:
            await _regardless(watcher, boundary)

    def _subscription(
        self, phase: str, moment: Moment, handler: Handler
    ) -> tuple[str, Moment, Handler]:
        if moment not in ("before", "after"):
            raise SetupError(f"{moment!r} is not a moment: give before or after, then the phase")
        return self._known(phase), moment, handler

    def _known(self, phase: str) -> str:
        if phase not in self.phases:
            raise SetupError(f"{phase!r} is not a phase: {choices(str(phase), self.phases)}")
        return phase


async def _regardless(function: Callable[[Any], Any], subject: object) -> None:
    try:
        await invoke(function, subject)
    except Exception:
        _log.warning("%r raised", function, exc_info=True)
