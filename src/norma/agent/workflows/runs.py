"""A step that is an agent's run or a single ask, in a session under the workflow's."""

import copy
import dataclasses
from typing import Any

import msgspec
from msgspec.structs import replace

from ...core.failures import Failure, NeedsApproval, SetupError
from ...core.messages import Usage
from ...core.money import Money
from ...core.result import Result
from ...core.shapes import Misfit
from ...journal.facts import Stepped
from ...journal.labelled import labelled_runs
from ...journal.store import child_id
from ..run.active import ActiveRun, Driver
from .calls import OutcomeUnknown
from .steps import Step, StepOutcome, Steps, Suspended
from .values import StoredValue

_SCOPE = "the step's budget"
PastRuns = dict[str, dict[str, Result[Any]]]
"""By session and label: the runs that a replay has read, and has yet to give."""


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
        past: The workflow's.
    """

    def __init__(self, run: ActiveRun, driver: Driver, past: PastRuns) -> None:
        request, agent = run.request, run.harness
        self.kind = "run" if request.continues_cut_replies else "ask"
        self.name = (request.model or agent).name
        system = agent.equipment.system
        self.identity = [
            request.prompt,
            request.history,
            request.answer and request.answer.name.rpartition(":")[2],
            system if isinstance(system, str) else "",
            request.session_name,
        ]
        self._run = run
        self._driver = driver
        self._past = past

    def _move_in(self, steps: Steps) -> str:
        """Put the run where a replay will find it, and give its session's id."""
        run, gateway = self._run, steps.gateway
        request, own = run.request, gateway.writer.session
        agent = copy.copy(run.harness)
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

    async def perform(self, steps: Steps) -> StepOutcome:
        """Work the run, from wherever an earlier try left it."""
        run = self._run
        session = self._move_in(steps)
        key, record = self.fact.key, steps.record
        may_have_begun = key in record.begun or key in record.reopened
        is_here = run.harness.journal is steps.gateway.writer.journal
        prefix = session.removeprefix(child_id(steps.gateway.writer.session, "")) + "/"
        if may_have_begun:
            await steps.follow_answer(self, prefix)
        await steps.begin(self, is_here, session)
        result = await self._earlier_try(session) if may_have_begun else None
        try:
            result = result or await run.work(self._driver)
        except NeedsApproval as pause:
            if is_here:
                pause.calls = [replace(each, id=prefix + each.id) for each in pause.calls]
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
        return StepOutcome(result, StoredValue(msgspec.json.encode(summary).decode()))

    async def _earlier_try(self, session: str) -> Result[Any] | None:
        """Have the run resume it, or give its result if the session has moved on since."""
        request = self._run.request
        runs = await labelled_runs(self._run.harness.journal, session)
        found = runs.get(self.fact.key)
        if found is None:
            return None
        if found is next(reversed(runs.values())):
            request.resumes, request.prompt, request.history = True, None, ()
            return None
        if found.reason != "completed":
            self.can_be_reopened = False
            raise OutcomeUnknown(f"{self}, whose session {session!r} has moved on,")
        result = dataclasses.replace(found, output=self._output(found.text))
        self._run.replayed(result)
        return result

    def _output(self, text: str) -> Any:
        answer = self._run.request.answer
        try:
            return text if answer is None else answer.read(text)
        except Misfit as misfit:
            raise SetupError(
                f"the answer of {self}, as recorded, no longer fits its type ({misfit}): "
                "give new fields a default"
            ) from None

    async def _recorded(self, ended: Stepped) -> Result[Any] | None:
        if ended.session not in self._past:
            self._past[ended.session] = await labelled_runs(
                self._run.harness.journal, ended.session
            )
        return self._past[ended.session].pop(ended.key, None)

    async def recall(self, steps: Steps, ended: Stepped) -> Result[Any]:
        """Its result, with the calls and messages that its session still has."""
        self._move_in(steps)
        run = self._run
        summary = msgspec.json.decode(ended.value, type=_Summary)
        whole = None if run.request.wants_only_output else await self._recorded(ended)
        result = Result(
            reason="completed",
            text=summary.text,
            output=self._output(summary.text),
            cost=Money(summary.cost),
            unconfirmed=Money(summary.unconfirmed),
            overrun=Money(summary.overrun),
            usage=summary.usage,
            turns=summary.turns,
            seconds=summary.seconds,
            session_id=ended.session,
            calls=whole.calls if whole else [],
            messages=whole.messages if whole else [],
        )
        run.replayed(result)
        return result

    async def recall_error(self, steps: Steps, ended: Stepped) -> Exception:
        """Its failure, with what it had done and spent."""
        self._move_in(steps)
        error = await super().recall_error(steps, ended)
        self.can_be_reopened = not isinstance(error, OutcomeUnknown)
        if isinstance(error, Failure) and (result := await self._recorded(ended)):
            error.result = result
        return error
