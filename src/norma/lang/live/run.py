"""One journalled run: its session, its scope and its gateway, from beginning to end."""

from __future__ import annotations

import math
import time
from collections.abc import AsyncIterator, Callable, Mapping
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from ...agent.scopes import open_scope
from ...budgets import budget as sdk
from ...budgets.ledger import Scope
from ...core.failures import Failure, JournalError
from ...core.limits import Limits
from ...core.money import Money
from ...core.result import Result
from ...core.text import clean, one_line
from ...gateway.gateway import Gateway
from ...journal.facts import Began, Ended
from ...journal.store import Journal
from ...journal.writer import Writer
from ...models.model import Model
from ...permissions import Permissions
from ...system.threads import run_blocking
from ..scopes import Budget
from ..syntax import Setting
from ..values import Grant
from .grants import Bound
from .log import Log
from .sending import Sender
from .world import Live

_NO_MODEL = "llamacpp:unset"
"""A gateway has a model. Each ask puts its grant's in this one's place."""


@dataclass
class Operator:
    """All that is decided by whoever runs a program, rather than by the program."""

    grants: Mapping[str, Any]
    budget: sdk.Budget | Scope | None
    journal: Journal
    permissions: Permissions
    root: Path
    echo: Callable[[str], object]
    context: Any = None
    answers: Mapping[str, Any] = field(default_factory=dict)


class Run:
    def __init__(self, operator: Operator, writer: Writer, log: Log) -> None:
        self.log, self.writer, self._operator = log, writer, operator
        self.begun, self._worlds = False, 0

    async def begin(self, grants: list[Grant], raised: sdk.Budget | Scope | None) -> None:
        operator, resumed = self._operator, self.log.opening is not None
        past = self.writer.state.run if resumed else None
        opened = open_scope(raised, operator.budget, past)
        self._elapsed = int(past.seconds * 1000) if past else 0
        if (turns := opened.limits.turns) is not None:
            opened.scope.limits = opened.scope.limits.over(Limits(turns=turns))
            opened.scope.turns = self.log.asks
        self.gateway = Gateway(
            self.writer, opened.scope, Model(_NO_MODEL), operator.permissions, operator.root,
            value=operator.context,
        )  # fmt: skip
        self._sender = Sender(
            self.gateway, self.bind(grants), operator.answers, None if turns else opened.turns
        )
        await self.writer.record(Began(opened.limits, opened.outer, None, resumed))
        self.begun = True

    def bind(self, grants: list[Grant]) -> Bound:
        operator, capped = self._operator, self.gateway.scope.capped
        return Bound(grants, operator.grants, operator.permissions, capped=capped)

    def rebind(self, grants: list[Grant]) -> None:
        self._sender.bound = self.bind(grants)

    def world(self, setting: Setting) -> Live:
        """The operator's limits cover all the worlds of a run together."""
        scope, now = self.gateway.scope, time.monotonic()
        deadline = scope.deadline - now
        deadline = deadline if deadline == math.inf else self._elapsed + int(deadline * 1000)
        cost, duration = (math.inf if x is None else x for x in (setting.cost, setting.time))
        budget = Budget(scope, deadline).within(cost, duration, 0)
        self._worlds += 1
        echo = self._operator.echo
        return Live(self._sender, self.log, budget, echo, self._elapsed, str(self._worlds))

    def blocking_world(self, setting: Setting, *, fresh: bool) -> Live:
        """For a test or the prompt. `fresh` ends the kernels of earlier evaluations."""
        if fresh:
            run_blocking(self.gateway.kit.close())
        return self.world(setting)

    def result(self, reason: str, text: str = "", output: Any = None) -> Result[Any]:
        run = self.writer.state.run
        spend = run.spend
        return Result(
            reason, text, output, spend.cost, spend.up_to, Money(spend.overrun), spend.usage,
            self.gateway.scope.turns, run.seconds, self.writer.session, [], [],
        )  # fmt: skip


@asynccontextmanager
async def opened(operator: Operator, session: str) -> AsyncIterator[Run]:
    """Claims the session. Once the run has begun, however it ends is recorded."""
    writer = await Writer.open(operator.journal, session)
    try:
        run = Run(operator, writer, Log(writer, await operator.journal.read(session, whole=True)))
        ending = Ended("completed")
        try:
            yield run
        except BaseException as error:
            reason = error.reason if isinstance(error, Failure) else "failed"
            ending = Ended(reason, one_line(clean(str(error)), 1000) or type(error).__name__)
            if isinstance(error, Failure) and run.begun:
                error.result = run.result(reason)
            raise
        finally:
            if run.begun:
                await run.gateway.kit.close()
                run.gateway.scope.close()
                await writer.record(ending)
    finally:
        with suppress(JournalError):
            await writer.close()
