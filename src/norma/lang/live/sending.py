"""Carrying one request through the gateway."""

from __future__ import annotations

import asyncio
import dataclasses
import json
import math
import sys
import time
from collections.abc import Callable, Mapping
from typing import Any

from ...budgets.bounds import Bound
from ...budgets.ledger import Funds, Hold, Scope, out_of_turns
from ...budgets.reach import enter_scope
from ...core.failures import OverBudget, PastDeadline, SetupError
from ...core.limits import Limits
from ...core.messages import Json, ToolCall, Usage
from ...core.money import Money
from ...gateway.calls import UNKNOWN, execute
from ...gateway.expense import Expense
from ...gateway.gateway import Gateway, current
from ...gateway.screening import Rejected, Unapproved, screen
from ...journal.facts import Answered, Paused
from ...models.billing import Bill
from ...system.threads import invoke
from ...tools.context import Context
from ...tools.definition import Tool
from ...tools.registry import Registry
from ..problems import checked_error, counted
from ..requests import AnyRequest, Asking, Calling, Consulting
from ..scopes import ProgramBudget
from ..syntax import ScriptEntry
from . import models
from .grants import Bindings, not_offered
from .kernel import Kernel
from .log import Landed
from .people import Approve, Decline, Question, entry_of


class Impatient(Scope):
    """One request's scope. Where the SDK would wait for siblings' money, it refuses."""

    def hold(self, size: Callable[[Funds | None], int], now: float) -> Hold:
        """Hold money only if it is free now, and otherwise raise `OverBudget`."""
        if not (hold := super().hold(size, now)).granted:
            hold.release()
            raise OverBudget(self.name, Money(0), Money(size(self.funds)), Money(0))
        return hold


class Sender:
    """Carries a program's requests through the gateway, to what stands behind their grants.

    Args:
        answers: The replies to paused requests, by their keys.
        turns: The most asks that may be made under no limit on cost or time, or None for any
            number.
    """

    def __init__(
        self, gateway: Gateway, bound: Bindings, answers: Mapping[str, Any], turns: int | None
    ) -> None:
        self.bound = bound
        self._lost: set[tuple[str, str]] = set()
        """The kernels that ran code in an earlier process, by grant and fork."""
        self._gateway, self._answers = gateway, answers
        self._turns, self._asks = turns, 0

    async def send(
        self, request: AnyRequest, budget: ProgramBudget, seconds: float, landed: Landed
    ) -> ToolCall | None:
        """Make one request, which may take `seconds`, and fill in `landed` even if cancelled.

        If the run must pause for a person, this returns the call that waits.
        """
        limits = Limits(seconds=None if seconds == math.inf else seconds)
        scope = Impatient("the request", limits, time.monotonic(), (budget.scope,))
        gateway = self._gateway.within(scope=scope)
        enter_scope(scope)
        current.set(gateway)
        timeout = asyncio.timeout(limits.seconds)
        try:
            if seconds <= 0:
                landed.sent = False
                raise scope.late()
            async with timeout:
                reply = await self._reply(gateway, request, budget, landed)
            if time.monotonic() >= scope.deadline:
                raise scope.late()
            if isinstance(reply, ToolCall):
                return reply
            landed.entry = reply
        except OverBudget as over:
            landed.limit, landed.sent = "OverBudget", False
            landed.detail = budget.refusal(over.needed.micros or 0).detail
        except (PastDeadline, TimeoutError) as late:
            if isinstance(late, TimeoutError) and not timeout.expired():
                raise
            landed.limit, landed.detail = "PastDeadline", "time ran out"
        finally:
            landed.charge = scope.spent.micros or 0
        return None

    async def _reply(
        self, gateway: Gateway, request: AnyRequest, budget: ProgramBudget, landed: Landed
    ) -> ScriptEntry | ToolCall:
        if isinstance(request, Asking):
            return await self._ask(gateway, request, budget, landed)
        if isinstance(request, Consulting):
            return await self._consult(gateway, request, landed.key)
        return await self._call(gateway, request, landed)

    async def _ask(
        self, gateway: Gateway, request: Asking, budget: ProgramBudget, landed: Landed
    ) -> ScriptEntry:
        if self._turns is not None and not budget.caps and budget.deadline == math.inf:
            if self._asks == self._turns:
                raise out_of_turns("a program with no limit on cost or time", self._turns)
            self._asks += 1
        gateway.scope.take_turn()
        model = self.bound.models[request.model.name].model_for(request.answer)
        reported = [Usage()]
        entry, landed.cut_short = await models.put(
            gateway, model, request, landed.key, reported.append
        )
        landed.tokens_in, entry.out = reported[-1].input, reported[-1].output
        return entry

    async def _consult(
        self, gateway: Gateway, request: Consulting, key: str
    ) -> ScriptEntry | ToolCall:
        name, price = request.person.name, request.person.price
        proposal = None if request.proposal is None else json.loads(request.proposal)
        question = Question(key, name, request.prompt, str(request.shape), proposal)
        expense, paid = None, 0
        if price:
            expense = await Expense.open(gateway, name, Bound.fixed(price), by=key)
        try:
            if key in self._answers:
                reply = self._answers[key]
            elif (person := self.bound.people[name]) == "pause":
                call = ToolCall(key, "consult", question._asdict())
                await gateway.record(Paused(call))
                return call
            elif person == "unattended":
                raise checked_error(f"{name} is unattended, and cannot be consulted")
            else:
                reply = await invoke(person, question)
            entry, paid = entry_of(reply), price
        finally:
            if expense is not None:
                await expense.settle(Bill(paid))
        if paused := gateway.state.turn.paused.get(key):
            await gateway.record(Answered(paused, entry.kind != "decline"))
        return entry

    async def _call(
        self, gateway: Gateway, request: Calling, landed: Landed
    ) -> ScriptEntry | ToolCall:
        grant, turn, key = request.tool, gateway.state.turn, landed.key
        host = self.bound.hosts[grant.name]
        if (tool := host.tool(request.operation)) is None:
            raise checked_error(not_offered(grant, host, request.operation))
        if key in turn.started and turn.started[key].mutating:
            self.note_replayed(request, key)
            return _entry(gateway, key, [])
        if (which := (grant.name, grant.fork)) in self._lost:
            # Not a failure, which a `retry` would catch, and then go on without the variables.
            raise SetupError(
                f"{request.at}: the kernel {grant.name} lost its variables when the run stopped, "
                "so this call was not made. Run the program anew; or, if it can do without them, "
                "resume it with --empty-kernels, or Kernel(resume_empty=True) from Python"
            )
        tool, raw = _exact(tool)
        permissions, root = host.confined(gateway.permissions, gateway.root)
        value = which if isinstance(host, Kernel) else gateway.value
        gateway = gateway.within(
            tools=Registry([tool]), permissions=permissions, root=root, value=value
        )
        current.set(gateway)
        if (paused := turn.paused.get(key)) and key in self._answers:
            reply = self._answers[key]
            why = reply.reason if isinstance(reply, Decline) else ""
            await gateway.record(Answered(paused, isinstance(reply, Approve), why))
        try:
            ready = await screen(gateway, ToolCall(key, tool.name, _input(request, tool)))
        except Rejected as rejected:
            landed.sent = False
            return ScriptEntry("error", str(rejected))
        if isinstance(ready, Unapproved):
            return ready.call
        await execute(gateway, None, ready)
        return _entry(gateway, key, raw)

    def note_replayed(self, request: Calling, key: str) -> None:
        """Note a call that ran in an earlier process, whose kernel has lost its variables."""
        grant, host = request.tool, self.bound.hosts[request.tool.name]
        if not isinstance(host, Kernel) or host.resume_empty:
            return
        if request.operation != "fork":
            self._lost.add((grant.name, grant.fork))
        elif (grant.name, grant.fork) in self._lost:
            self._lost.add((grant.name, key))


def _input(request: Calling, tool: Tool) -> Json:
    names = list(tool.schema.get("properties", ()))
    if len(request.arguments) > len(names):
        wanted = counted(len(names), "argument")
        raise checked_error(f"{request.site} takes at most {wanted}: {', '.join(names)}")
    return dict(zip(names, map(json.loads, request.arguments), strict=False))


def _exact(tool: Tool) -> tuple[Tool, list[Any]]:
    """A program needs a result as it is, even a blank or a long one."""
    raw: list[Any] = []

    async def run(context: Context[Any], arguments: Json) -> Any:
        raw.append(await tool.run(context, arguments))
        return raw[0]

    return dataclasses.replace(tool, run=run, max_output=sys.maxsize, deferred=False), raw


def _entry(gateway: Gateway, key: str, raw: list[Any]) -> ScriptEntry:
    result = gateway.state.turn.results.get(key)
    if result is None or result.status != "ok":
        return ScriptEntry("error", result.text if result else UNKNOWN)
    blank = raw and (raw[0] is None or (isinstance(raw[0], str) and not raw[0].strip()))
    return ScriptEntry("result", (raw[0] or "") if blank else result.text)
