"""One go at a task: its worktree, steps, checks and landing. PDCA and the swarm both drive one."""

import asyncio
import dataclasses
import re
import time
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from ..agent.toolsets.verify import CANNOT_RUN, seems_mistyped
from ..budgets.ledger import Scope
from ..core import events
from ..core.failures import Failure, Invalid, OverBudget, SetupError
from ..core.messages import ToolResult
from ..core.money import Money, show_spend
from ..core.result import Result
from ..core.text import one_line
from ..gateway.hosts import NETWORK
from ..gateway.screening import Approval
from ..permissions import Sandbox
from . import checks, landing
from .backlog import Task
from .checks import CheckCommand, CheckResult
from .contracts import RoleAnswer
from .crew import Crew, CrewSeat
from .ending import MERGED, WORKSPACE, CycleEnded, CycleEnding, Then, finish
from .manifests import affects_setup
from .project import BacklogProject, blocking
from .records import CycleRecord
from .setting_up import set_up
from .step_files import StepFiles, as_json
from .unlanded import Untracked
from .worktrees import BRANCHES, Worktree

_RUN_ID = re.compile(r"\d{8}-\d{6}-[0-9a-f]{6}")
_LANDINGS = 5
"""Tries at landing on a base that keeps moving."""
_TARGETS = {
    "Write": "file_path",
    "Edit": "file_path",
    "MultiEdit": "file_path",
    "Move": "destination",
    "Copy": "destination",
}
"""The parameter that names what each file tool writes."""


@dataclass
class CycleSetting:
    """What the cycles of one command share."""

    project: BacklogProject
    crew: Crew
    base: str
    scope: Scope
    changed: Callable[["Cycle"], None] = lambda cycle: None
    landing: asyncio.Lock = field(default_factory=asyncio.Lock)


class Cycle:
    """One go at a task. `work` runs it, and its driver uses `enter`, `step`, `verify` and `land`.

    Args:
        setting: What it shares with the command's other cycles.
        task: The task, as it was when it was chosen.
        scope: The task's budget.
        number: How many cycles of this task came before it, in this command.
    """

    tree: Worktree
    run: CycleRecord

    def __init__(self, setting: CycleSetting, task: Task, scope: Scope, number: int) -> None:
        self.setting, self.task, self.scope = setting, task, scope
        self.number = number
        """How many cycles of this task came before it, in this command."""
        self.settings = setting.crew.settings
        self.phase = "setup"
        self.began = time.monotonic()
        self.ended: float | None = None
        self.ending: CycleEnding | None = None
        self.claimed = False
        self.steps = 0
        self.denied: list[str] = []
        self.earlier = ""
        """How the task's last run ended, if it had one."""
        self._project, self._records = setting.project, setting.project.records
        self._before, self._unconfirmed_before = scope.spent, scope.unconfirmed

    @property
    def folder(self) -> Path:
        """The folder under `.norma/runs` that has its worktree and the files of its steps."""
        return self._project.folder(self.run)

    @property
    def cost(self) -> Money:
        """What this cycle has spent, apart from the task's earlier ones."""
        return self.scope.spent - self._before

    @property
    def shown_cost(self) -> str:
        """`cost`, with any part that is only a worst case shown apart."""
        return show_spend(self.cost, self._unconfirmed)

    @property
    def _unconfirmed(self) -> Money:
        return self.scope.unconfirmed - self._unconfirmed_before

    def _record_cost(self, **more: str) -> None:
        self._records.change(
            self.run,
            cost_micros=self.cost.micros,
            unconfirmed_micros=self._unconfirmed.micros or 0,
            **more,
        )

    async def work(self, driver: Callable[["Cycle"], Awaitable[CycleEnding]]) -> None:
        """Claim the task, make its worktree, and have the driver work it.

        However the driver ends, the work is saved and the task is left in a true state.
        """
        ending = CycleEnding("stopped", "it was interrupted", reason="aborted_tools")
        try:
            await blocking(self._claim)
            self.setting.changed(self)
            await self._prepare()
            ending = await driver(self)
        except CycleEnded as ended:
            ending = ended.ending
        except Failure as failure:
            ending = self._limit(failure) or CycleEnding(
                "failed", str(failure), reason=failure.reason
            )
        except OSError as error:
            ending = CycleEnding("failed", str(error))
        finally:
            try:
                await blocking(self._finish, ending)
            finally:
                self.ended = time.monotonic()
                self.setting.changed(self)

    def _finish(self, ending: CycleEnding) -> None:
        self.ending = ending
        if self.claimed:
            try:
                self._record_cost()
                self.ending = finish(self._project, self.run, ending)
            except Failure as failure:
                why = f"{ending.message}; then {failure}. The next run will mend that"
                self.ending = CycleEnding("failed", why)

    def _limit(self, failure: Failure) -> CycleEnding | None:
        """A task that used up its own budget is set aside. The loop's is not its fault."""
        loop = self.setting.scope
        for scope in (loop, self.scope):
            late = failure.reason == "timeout" and time.monotonic() >= scope.deadline
            if late or (isinstance(failure, OverBudget) and failure.scope == scope.name):
                then: Then = "reopen" if scope is loop else "defer"
                return CycleEnding("stopped", str(failure), then, failure.reason)
        return None

    def _claim(self) -> None:
        task, base = self.task, self.setting.base
        if (start := self._project.repo.tip(base)) is None:
            raise SetupError(f"the branch {base} is gone: check out another, and start again")
        if (current := self._project.backlog.get(task.id)).status != task.status:
            raise CycleEnded(CycleEnding("stopped", f"someone has made it {current.status}"))
        self.earlier = "".join(run.message for run in self._records.runs(task_id=task.id)[:1])
        self.run = self._records.begin(task, base, start)
        self.claimed = True
        theirs = task.external_ref and not _RUN_ID.fullmatch(task.external_ref)
        reference = task.external_ref if theirs else self.run.run_id
        self._project.backlog.mark(task.id, "planning", external_ref=reference)

    async def _prepare(self) -> None:
        branch, start = BRANCHES + self.task.id, self.run.start
        path = self.folder / WORKSPACE
        self.tree = await blocking(Worktree.add, self._project.repo, path, start, branch)
        if self.tree.head != start:
            await blocking(self._catch_up, start)
        if red := checks.first_red(await self._set_up(self.tree)):
            raise Failure(f"set-up {red}")
        self._set_up_at = self.tree.head
        self._untracked = Untracked(self.tree)
        await blocking(self._untracked.disown, work=set())
        for command in checks.verify_of(self.task):
            await self._check_found(command)

    async def _check_found(self, command: CheckCommand) -> None:
        async def passes(line: str) -> bool:
            crew = self.setting.crew
            return (await crew.run(CheckCommand(line, True), self.tree, scope=self.scope)).passed

        wording = checks.wording_of(self.task)
        if not (command.vouched and await seems_mistyped(command.line, wording, passes)):
            return
        if (outcomes := await self.verify([command]))[0].exit_code in CANNOT_RUN:
            raise Failure(
                f"before any work, {checks.first_red(outcomes)} Install the program, or mend it "
                f"with `norma tasks edit {self.task.id} --verify COMMAND`. If the task is to "
                "provide the program, name it in the description"
            )

    def _catch_up(self, tip: str) -> None:
        earlier = {run.start for run in self._records.runs(task_id=self.task.id)}
        landing.catch_up(self.tree, tip, earlier - {tip})
        self._records.change(self.run, start=tip)

    async def _set_up(self, tree: Worktree) -> list[CheckResult]:
        """Gives the command that failed, or none."""
        failed = await set_up(tree, self.settings.workspace, self._run)
        return [] if failed is None else [failed]

    async def _set_up_again(self) -> list[CheckResult]:
        """`_set_up`, if the task's work has changed what that installs."""
        tree, setup = self.tree, self.settings.workspace.setup
        if not setup:
            return []
        changed = await blocking(tree.repo.paths, "diff-tree", "-r", self._set_up_at, tree.head)
        failed = await self._set_up(tree) if affects_setup(changed, setup) else []
        if not failed:
            self._set_up_at = tree.head
        return failed

    async def enter(self, phase: str, label: str | None = None) -> None:
        """Record that the cycle is in a new phase, and label the task so, or with `label`.

        A person who closes or defers the task meanwhile stops the cycle here.
        """

        def record() -> None:
            backlog = self._project.backlog
            if (status := backlog.get(self.task.id).status) != "in_progress":
                raise CycleEnded(CycleEnding("stopped", f"someone has made it {status}"))
            backlog.mark(self.task.id, label or phase)
            self._record_cost(phase=phase)

        await blocking(record)
        self.phase = phase
        self.setting.changed(self)

    async def verify(self, commands: Sequence[CheckCommand]) -> list[CheckResult]:
        """Run checks in the task's worktree, and undo whatever they changed.

        If the work has changed a manifest, set-up runs first. If that fails, it is the one result.
        """
        changed = await blocking(self._untracked.work)
        outcomes = await self._set_up_again()
        work = await blocking(self._untracked.left_of, changed)
        if not outcomes:
            outcomes = [await self._run(command, self.tree) for command in commands]
        await blocking(self.tree.restore)
        await blocking(self._untracked.disown, work)
        return outcomes

    async def _run(
        self, command: CheckCommand, tree: Worktree, sandbox: Sandbox | None = None
    ) -> CheckResult:
        outcome = await self.setting.crew.run(command, tree, sandbox, scope=self.scope)
        kind = "setup" if sandbox else "check"
        said = f"{tree.path.name}$ {command.line}\n{outcome.output}"
        await blocking(self._records.note, self.run, kind, said)
        return outcome

    async def step(self, role: str, seat: CrewSeat, prompt: str, output: Any = None) -> Any:
        """One role's turn. A writer's changes are committed, and anyone else's end the cycle."""
        files = await self._begin_step(role, prompt, typed=output is not None)
        result = await self._try_members(role, seat, prompt, output, files)
        files.save(result.text if output is None else as_json(result.output))
        if seat.rights == "write":
            await blocking(self._untracked.note_written, _written(result))
            text = landing.message(f"chore: {role} step of {self.task.id}", self.run, self.steps)
            await blocking(self.tree.checkpoint, text)
        elif self.setting.crew.could_have_written(seat, result.calls) and (
            changed := await blocking(self.tree.restore)
        ):
            why = f"{role} may change nothing, yet changed {one_line(', '.join(changed), 200)}"
            raise CycleEnded(CycleEnding("failed", why, "retry"))
        status = getattr(result.output, "status", "ok")
        summary = one_line(getattr(result.output, "summary", result.text))
        await blocking(self._records.end_step, self.run, self.steps, status, summary)
        return result.output

    async def record_step(self, role: str, prompt: str, answer: RoleAnswer) -> None:
        """Record a role's turn that no agent is asked for, since its answer is known."""
        files = await self._begin_step(role, prompt, typed=True)
        files.save(as_json(answer))
        await blocking(self._records.end_step, self.run, self.steps, answer.status, answer.summary)

    async def _begin_step(self, role: str, prompt: str, *, typed: bool) -> StepFiles:
        self.steps += 1
        await blocking(self._records.begin_step, self.run, self.steps, role)
        return StepFiles(self.folder / "steps" / f"{self.steps:03}-{role}", prompt, typed=typed)

    async def _try_members(
        self, role: str, seat: CrewSeat, prompt: str, output: Any, files: StepFiles
    ) -> Result[Any]:
        members, failures = self.settings.runtime.members(seat.provider), list[Failure]()
        for member in members:
            if failures:
                await blocking(self.tree.restore)
            session = f"{self.run.run_id}-{files.folder.name}" + f"-{member}" * bool(failures)
            try:
                return await self._converse(member, seat, session, prompt, output, files)
            except Failure as failure:
                if self._limit(failure):
                    raise
                if isinstance(failure, Invalid) and failure.advice:  # The type is not the user's.
                    failure.advice = "use a stronger model"
                failures.append(failure)
        said = "; ".join(f"{name}: {why}" for name, why in zip(members, failures, strict=True))
        if members != [seat.provider]:
            said = f"the pool {seat.provider} made {len(members)} attempts: {said}"
        then: Then = "reopen" if all(isinstance(each, SetupError) for each in failures) else "retry"
        raise CycleEnded(CycleEnding("failed", f"{role} failed. {said}", then, failures[-1].reason))

    async def _converse(
        self, member: str, seat: CrewSeat, id: str, prompt: str, output: Any, files: StepFiles
    ) -> Result[Any]:
        seat = dataclasses.replace(seat, on_denied=self._note_hosts)
        with files.logged(self.task.id) as write:
            async with (
                self.setting.crew.hire(member, seat, self.tree.path, files.errors) as guest,
                guest.session(id) as session,
                session.stream(prompt, output=output, budget=self.scope) as run,
            ):
                async for event in run:
                    write(event)
                    await self._notice(event)
            return run.result

    def _note_hosts(self, approval: Approval) -> None:
        """A command that is refused a host has run all the same, so its result is no denial."""
        if approval.name == NETWORK:
            self.denied += approval.rules

    async def _notice(self, event: events.Event) -> None:
        if isinstance(event, ToolResult) and event.status == "denied":
            self.denied.append(event.name)
            await blocking(self._records.note, self.run, "denied", f"{event.name}: {event.text}")
        elif isinstance(event, events.Spent):
            await blocking(self._record_cost)

    async def land(self, commands: Sequence[CheckCommand], account: str) -> CycleEnding:
        """Put the task's work on the base.

        One task at a time, and only once `commands` pass on the very commit that lands.
        `account` is the worker's own of what changed and why, for that commit's message.
        """
        await self.enter("landing", "acting")
        text = landing.message(landing.describe(self.task, account), self.run, self.steps)
        async with self.setting.landing:
            for number in range(1, _LANDINGS + 1):
                path = self.folder / f"{MERGED}-{number}"
                if message := await self._land_once(commands, path, text):
                    return CycleEnding(
                        "passed", message + ", with no check" * (not commands), "close"
                    )
        raise Failure(f"{self.setting.base} kept moving, so nothing landed: run the task again")

    async def _land_once(
        self, commands: Sequence[CheckCommand], path: Path, text: str
    ) -> str | None:
        repo, base = self._project.repo, self.setting.base
        if (tip := await blocking(repo.tip, base)) is None:
            raise Failure(f"the branch {base} is gone, so nothing landed")
        if tip != self.run.start:
            await blocking(self._catch_up, tip)
        commit = await blocking(landing.squash, self.tree, tip, text)
        merged = await blocking(Worktree.add, repo, path, commit)
        red = checks.first_red(await self._set_up(merged))
        for command in commands:
            red = red or checks.first_red([await self._run(command, merged)])
        if red:
            raise CycleEnded(CycleEnding("failed", f"once merged with {base}, {red}", "retry"))
        if commit == tip:
            return "it needed no change"
        tests = one_line(", ".join(await blocking(landing.rewritten_tests, repo, tip, commit)), 200)
        if await blocking(landing.advance, repo, base, tip, commit):
            remark = f", and changed existing tests ({tests})" if tests else ""
            return f"landed on {base} as {commit[:12]}{remark}"
        return None


def _written(result: Result[Any]) -> list[str]:
    calls = [call for call in result.calls if call.status == "ok" and call.name in _TARGETS]
    paths = [call.input.get(_TARGETS[call.name]) for call in calls]
    return [path for path in paths if isinstance(path, str)]
