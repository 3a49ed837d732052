"""Working a job. Each of its runs is looked for in the journal first, so none is done twice."""

import asyncio
from collections.abc import Awaitable, Callable, Sequence
from typing import Any, NamedTuple

from msgspec.structs import replace

from ..budgets.budget import Budget
from ..core.failures import OverBudget, PastDeadline, SessionBusy
from ..core.limits import Limits
from ..core.money import Money
from ..core.result import Call
from ..journal.run_state import RecordedRun as Recorded
from ..journal.state import State
from .jobs import Job, Ticket, WaitsForMoney
from .lifecycle import RunState
from .money import shortfall
from .project import HostProject

_RETRY = (
    "This is attempt {attempt} at this work. The last one stopped: {error}\n"
    "Some of it may be done, so look at the files before you change them."
)


class RunSummary(NamedTuple):
    """What a job needs to know of one of its runs, whether just worked or read from the journal."""

    text: str
    cost: Money
    seconds: float
    calls: Sequence[Call]
    up_to: Money = Money(0)


class JobAttempt:
    """One go at one job, from wherever the last one left it."""

    def __init__(
        self, project: HostProject, ticket: Ticket, play: Callable[[RunState], Awaitable[None]]
    ) -> None:
        self.project = project
        self._ticket = ticket
        self._play = play
        self._catching_up = ticket.job.starts > 1
        """Whether an earlier start may have begun the next run."""

    @property
    def job(self) -> Job:
        """The job as its ticket has it now."""
        return self._ticket.job

    async def work(self, how: Callable[["JobAttempt"], Awaitable[None]]) -> None:
        """Run `how` while holding the job's session, and then end the session's processes.

        Raises:
            SessionBusy: The session is in another run.
        """
        name = self.job.session
        lock = self.project.lock(name)
        if lock.locked():
            raise SessionBusy(f"session {name!r} is in a run")
        async with lock:
            try:
                await how(self)
            finally:
                await self.project.release(name)

    async def save(self, **changes: Any) -> None:
        """Store the job's progress, with these fields of `JobProgress` changed."""
        await self._ticket.save(replace(self.job.progress, **changes))

    async def book(self, run: RunSummary, **changes: Any) -> None:
        """Count a run as over, together with what follows from it."""
        so_far = self.job.progress
        await self.save(
            runs=so_far.runs + 1,
            spent=(Money(so_far.spent) + run.cost).micros,
            spent_up_to=so_far.spent_up_to + (run.up_to.micros or 0),
            spending=0,
            spending_up_to=0,
            seconds=so_far.seconds + run.seconds,
            **changes,
        )

    def left(self) -> Limits:
        """What the runs that are over have left. A resumed run counts its own part again."""
        so_far = self.job.progress
        asked = self.job.work.limits
        # What the host says of a named budget goes over the bare name that came with the job.
        given = tuple(each for each in asked.accounts if each.cost is not None)
        limits = replace(asked, accounts=given).over(self.project.job_limits()).over(asked)
        cost = limits.cost
        if cost:
            cost = max(0, cost - (so_far.spent or 0))
        seconds = None if limits.seconds is None else limits.seconds - so_far.seconds
        if seconds is not None and seconds <= 0:
            raise PastDeadline("the job's time is used up: retry it with a higher limit")
        return Limits(cost, seconds, limits.turns, limits.accounts)

    async def run(self, prompt: str, **options: Any) -> RunSummary:
        """The job's next run, to be booked. `options` are those of `RunState`."""
        job = self.job
        work = job.work
        usual: dict[str, Any] = {
            "session": job.session,
            "feedforward": work.feedforward,
            "model": work.model,
            "read_only": work.read_only,
            "deny": work.deny,
        }
        id = job.run_label(job.progress.runs + 1)
        state = RunState(prompt, **usual | options, id=id, job=job)
        past = None
        if self._catching_up:
            past, state.resumed = await self._find(state)
        self._catching_up = past is not None
        if past is not None:
            await self._take_stock(past)
            if not state.resumed:  # Somebody has gone on in the session since.
                spend = past.spend
                outcome = RunSummary(past.text, spend.cost, past.seconds, past.calls, spend.up_to)
                if past.reason == "completed":
                    return outcome
                await self.book(outcome)
                return await self.run(prompt, **options)
        state.budget = Budget()
        state.budget.limits = self.left()
        if state.resumed:
            await self._note_posts(state)
        try:
            await self._steered(state)
        except OverBudget as failure:
            await self._wait_for_money(state, failure)
            raise
        result = state.result
        if result is None:
            return RunSummary(state.reply, Money(0), 0, ())
        return RunSummary(
            state.reply, result.cost, result.seconds, result.calls, result.unconfirmed
        )

    async def _note_posts(self, state: RunState) -> None:
        """Should the run end by waiting, only a later post wakes it."""
        notes = await self.project.journal.inbox(self.project.places.session_id(state.session))
        if notes:
            await self.save(seen_post=notes[-1][0])

    async def _wait_for_money(self, state: RunState, failure: OverBudget) -> None:
        """Raise `WaitsForMoney` if a named budget stopped the run, and the job's own did not."""
        run, _ = await self._find(state)
        if run is None:
            return
        own = self.left().cost
        if own is not None and own - run.spend.counted < (failure.needed.micros or 0):
            return
        budgets = run.limits.over(run.outer).accounts
        lacking = await shortfall(self.project.journal, budgets, failure)
        if lacking is not None:
            waits = WaitsForMoney(f"it waits for money: {failure}", lacking)
            if hasattr(failure, "result"):
                waits.result = failure.result
            raise waits from failure

    async def _steered(self, state: RunState) -> None:
        job = self.job
        own = state.session == job.session
        if own and job.starts > 1 and job.retries > job.progress.told:
            state.steer(_RETRY.format(attempt=job.retries + 1, error=job.error[:240]))
            await self.save(told=job.retries)
        relay = asyncio.create_task(self._relay(state)) if own else None
        try:
            await asyncio.sleep(0)  # Steering that waits must be there for the first ask.
            await self._play(state)
        finally:
            if relay:
                relay.cancel()
            if state.result is None or self.job.unheard:
                past, _ = await self._find(state)
                if past is not None:
                    await self._take_stock(past)

    async def _relay(self, state: RunState) -> None:
        passed = self.job.progress.heard
        while True:
            for text in self.job.steering[passed:]:
                state.steer(text, key=self._steering_key(passed))
                passed += 1
            await self._ticket.steered()

    async def _take_stock(self, run: Recorded) -> None:
        heard = self.job.progress.heard
        while self._steering_key(heard) in run.heard:
            heard += 1
        spend = run.spend
        await self.save(heard=heard, spending=spend.cost.micros, spending_up_to=spend.up_to.micros)

    def _steering_key(self, number: int) -> str:
        return f"{self.job.id}/{number}"

    async def _find(self, state: RunState) -> tuple[Recorded | None, bool]:
        """This run as the journal has it, and whether it is still its session's last."""
        journal = self.project.journal
        session = self.project.places.session_id(state.session)
        last = (await journal.state(session)).run
        if last.prompts and last.label == state.id:
            return last, True
        if last.prompts and last.label == self.job.run_label(self.job.progress.runs):
            return None, False  # The session ends with the job's run before this one.
        replayed = State(keep_calls=True)
        found = None
        for entry in await journal.read(session, whole=True):
            replayed.apply(entry)
            if replayed.run.prompts and replayed.run.label == state.id:
                found = replayed.run
        return found, found is replayed.run


async def take_steps(attempt: JobAttempt) -> None:
    """Work each step that is not yet over as a run, in order."""
    steps = attempt.job.work.steps
    for number in range(attempt.job.progress.steps, len(steps)):
        step = steps[number]
        run = await attempt.run(step.prompt, paths=[step.path] if step.path else [])
        await attempt.book(run, steps=number + 1, text=run.text)
