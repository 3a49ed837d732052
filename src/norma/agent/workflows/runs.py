"""A step that is an agent's run or a single ask, in a session under the workflow's."""

import copy
from typing import Any

import msgspec
from msgspec.structs import replace

from ...core.failures import Failure, NeedsApproval, SetupError
from ...core.messages import Usage
from ...core.money import Money
from ...core.result import Result
from ...core.shapes import Misfit
from ...gateway.gateway import Gateway
from ...gateway.hooks import Hooks
from ...journal.facts import Stepped
from ...journal.labelled import labelled_run
from ...journal.store import child_id
from ..harness import Harness
from ..run.active import ActiveRun, Driver
from .steps import Outcome, Step, Steps, Suspended
from .values import StoredValue

_SCOPE = "the step's budget"
_GUARDS = ("PreToolUse", "PostToolUse", "PostToolUseFailure")


class _Summary(msgspec.Struct, omit_defaults=True):
    """What a run came to. Its calls and messages are in its own session."""

    text: str
    cost: int | None
    usage: Usage
    turns: int
    seconds: float
    unconfirmed: int | None = 0
    overrun: int | None = 0


class RunStep(Step):
    """Works a run that was about to open, or gives the result that it had.

    Args:
        run: Not yet claimed.
        driver: What works it.
        workflow: The harness of the workflow, whose rules and hooks bind the run too.
    """

    def __init__(self, run: ActiveRun, driver: Driver, workflow: Harness) -> None:
        request, agent = run.request, run.harness
        self.kind = "run" if request.continues_cut_replies else "ask"
        self.name = (request.model or agent).name
        system = agent.equipment.system
        self.identity = [
            request.prompt,
            request.history,
            request.answer and request.answer.name.rpartition(":")[2],
            system if isinstance(system, str) else "",
            None if request.is_unnamed else run.session,
        ]
        self._run = run
        self._driver = driver
        self._workflow = workflow

    def _move_in(self, steps: Steps) -> str:
        """Put the run where a replay will find it, and give its session's id."""
        run, gateway = self._run, steps.gateway
        request, own = run.request, gateway.writer.session
        agent = _bound(run.harness, self._workflow, gateway)
        session = run.session
        is_kept = agent.journal.stored or agent.journal is gateway.writer.journal
        if request.is_unnamed or not is_kept:
            session = child_id(own, self.fact.key if request.is_unnamed else run.session)
            if agent.journal.stored:
                agent.budget_home = agent.budget_home or agent.journal
            agent.journal = gateway.writer.journal
        if session.startswith(child_id(own, "")):
            request.under = own
            request.inside = gateway
        request.label = self.fact.key
        request.scope_name = _SCOPE
        run.move(agent, session)
        return session

    async def perform(self, steps: Steps) -> Outcome:
        """Work the run, from wherever an earlier try left it."""
        run = self._run
        session = self._move_in(steps)
        if self.fact.key not in steps.record.begun:
            await steps.begin(self, session=session)
        self.fact = replace(self.fact, session=session)
        past, is_last = await labelled_run(run.harness.journal, session, self.fact.key, quick=True)
        if past is not None and is_last:
            run.request.resumes, run.request.prompt, run.request.history = True, None, ()
        try:
            result = await run.work(self._driver)
        except NeedsApproval as pause:
            if run.request.under:
                prefix = session.removeprefix(child_id(run.request.under, ""))
                pause.calls = [replace(each, id=f"{prefix}/{each.id}") for each in pause.calls]
                pause.advise(f"session.approve({pause.calls[0].id!r}) and then session.resume()")
            raise Suspended(pause) from None
        summary = _Summary(
            text=result.text,
            cost=result.cost.micros,
            usage=result.usage,
            turns=result.turns,
            seconds=result.seconds,
            unconfirmed=result.unconfirmed.micros,
            overrun=result.overrun.micros,
        )
        return Outcome(result, StoredValue(msgspec.json.encode(summary).decode()))

    async def recall(self, steps: Steps, ended: Stepped) -> Result[Any]:
        """Its result, with the calls and messages that its session still has."""
        self._move_in(steps)
        run = self._run
        summary = msgspec.json.decode(ended.value, type=_Summary)
        answer = run.request.answer
        try:
            output = summary.text if answer is None else answer.read(summary.text)
        except Misfit as misfit:
            raise SetupError(
                f"the answer of {self}, as recorded, no longer fits its type ({misfit}): "
                "give new fields a default"
            ) from None
        state = None
        if not run.request.wants_only_output:
            state, _ = await labelled_run(run.harness.journal, ended.session, ended.key)
        result = Result(
            reason="completed",
            text=summary.text,
            output=output,
            cost=Money(summary.cost),
            unconfirmed=Money(summary.unconfirmed),
            overrun=Money(summary.overrun),
            usage=summary.usage,
            turns=summary.turns,
            seconds=summary.seconds,
            session_id=ended.session,
            calls=state.run.calls if state else [],
            messages=state.uncleared() if state else [],
        )
        run.replayed(result)
        return result

    async def recall_error(self, steps: Steps, ended: Stepped) -> Exception:
        """Its failure, with what it had done and spent."""
        self._move_in(steps)
        error = await super().recall_error(steps, ended)
        state, _ = await labelled_run(self._run.harness.journal, ended.session, ended.key)
        if state is not None and isinstance(error, Failure):
            error.result = state.result(ended.session, error.reason, state.run.calls)
        return error


def _bound(agent: Harness, workflow: Harness, gateway: Gateway) -> Harness:
    """A copy that keeps its own rules, and gains the workflow's limits on them and its guards."""
    bound = copy.copy(agent)
    above, own = gateway.permissions, agent.permissions
    if agent.inherits and not workflow.inherits:
        bound.permissions = above
    elif above.deny or above.ask or above.mode == "plan":
        bound.permissions = own.replace(
            deny=tuple(dict.fromkeys((*own.deny, *above.deny))),
            ask=tuple(dict.fromkeys((*own.ask, *above.ask))),
            mode="plan" if above.mode == "plan" else own.mode,
        )
    hooks = agent.equipment.hooks.at
    guards = {
        point: [each for each in gateway.hooks.at[point] if each not in hooks.get(point, ())]
        for point in _GUARDS
        if point in gateway.hooks.at
    }
    if any(guards.values()):
        bound.equipment = copy.copy(agent.equipment)
        bound.equipment.hooks = Hooks(hooks, guards)
    return bound
