"""Plan, Do, Check, Act. The models advise; the checks and the decision table decide.

Plan can add criteria, and cannot drop the task's. It may give 200 each of steps, criteria and
checks. A red command, or a criterion that is unmet or not judged, makes the verdict `fail`. A step
that is not asked is recorded all the same. Only do is told how to change code, and act gets neither
tools nor the project's instructions.

- `pass` and `close`: the task lands and is closed, with any feature or epic that this finishes.
- `fail` and `continue`: plan goes again, and is told what failed. Once the iterations are used, the
  task stays open.
- `fail` and `replan`: the task is closed. `Replan: <title>` starts afresh, and what waited waits
  for that.
- Any other pair, a step's error, or an edit by plan, check or act: nothing lands, and the task
  stays open.
- A step's `stop`, no command to check with, or a spent task budget: nothing lands, and the task is
  deferred.
"""

import re
from typing import Any

from ..core.messages import Json
from ..core.text import keep_ends, one_line
from . import checks
from .checks import CheckCommand, CheckResult
from .contracts import (
    COMMON,
    CONTRACTS,
    STOP_REASONS,
    Act,
    Check,
    DoReport,
    DoStep,
    Plan,
    PlannedCriterion,
    RoleAnswer,
)
from .crew import Crew, CrewSeat
from .cycle import Cycle
from .ending import CycleEnded, CycleEnding, replan_depth
from .manifests import LOCK_FILES
from .project import blocking
from .step_files import as_json
from .task_tools import TaskTools

_MAX_DIFF = 60_000
_MAX_LOCK_DIFF = 2000
_PLAIN_PLAN = Plan(
    summary="Not asked: the task says what is wanted, and how that is checked.",
    do_steps=[DoStep(id="1", text="Do what the task asks, so that its verify commands pass.")],
)
_CLOSE = Act(summary="Not asked: the verdict is pass.", decision="close")


def check_providers(crew: Crew) -> None:
    """Raise `SetupError` unless each of the four roles has a provider that could start."""
    for role in CONTRACTS:
        crew.check(getattr(crew.settings.cli.pdca, role), f"cli.pdca.{role}")


async def drive(cycle: Cycle) -> CycleEnding:
    """Repeat plan, do, check and act until the task lands, is given up or runs out of tries."""
    budgets, records = cycle.settings.cli.budgets, cycle.setting.project.records
    failure: Json | None = {"summary": cycle.earlier} if cycle.earlier else None
    for iteration in range(1, budgets.max_iterations + 1):
        await blocking(records.change, cycle.run, iteration=iteration)
        known = _PLAIN_PLAN if iteration == 1 and cycle.task.verify else None
        plan: Plan = await _ask(cycle, "plan", {"last_failure": failure}, known)
        criteria, commands = _criteria(cycle, plan), _commands(cycle, plan)
        work = {"do_steps": plan.do_steps, "acceptance_criteria": criteria}
        done: DoReport = await _ask(cycle, "do", {**work, "last_failure": failure})

        await cycle.enter("checking")
        outcomes = await cycle.verify(commands)
        evidence = {"checks": outcomes, "diff": await blocking(_diff, cycle)}
        executed = {"executed_step_ids": done.executed_step_ids}
        check: Check = await _ask(cycle, "check", work | executed | evidence)
        fault = _fault(outcomes, criteria, check)
        verdict = "fail" if fault else "pass"
        await blocking(records.change, cycle.run, verdict=verdict)

        failure = {
            "verdict": verdict,
            "summary": fault,
            "acceptance_results": check.acceptance_results,
            "failed_checks": [each for each in outcomes if not each.passed],
        }
        act: Act = await _ask(cycle, "act", failure, None if fault else _CLOSE)
        match verdict, act.decision:
            case "pass", "close":
                return await cycle.land(commands, done.summary)
            case "fail", "replan":
                return _replan(cycle, f"{fault} {act.summary}".strip())
            case "fail", "continue":
                continue
        why = f"act broke its contract: it decided {act.decision} on a {verdict}"
        return CycleEnding("failed", f"{why}, where {fault}" if fault else why, "retry")
    return CycleEnding("failed", f"after iteration {budgets.max_iterations}, {fault}", "retry")


async def _ask(cycle: Cycle, role: str, given: Json, known: RoleAnswer | None = None) -> Any:
    """A role's answer. One that is `known` is only recorded, unless every role is to be asked."""
    contract, task = CONTRACTS[role], cycle.task
    if cycle.phase != contract.phase:
        await cycle.enter(contract.phase)
    prompt = {
        "run": {"id": cycle.run.run_id, "iteration": cycle.run.iteration},
        "task": {
            "id": task.id,
            "title": task.title,
            "description": task.description,
            "notes": task.notes,
            "acceptance_criteria": task.criteria,
            "verify": task.verify,
        },
        "step": {"index": cycle.steps + 1, "name": role},
        "paths": {"workspace_dir": str(cycle.tree.path), "run_dir": str(cycle.folder)},
        "budgets": {"max_iterations": cycle.settings.cli.budgets.max_iterations},
        "stop_reasons_allowed": STOP_REASONS,
        f"{role}_input": given,
    }
    if known is not None and not cycle.settings.cli.pdca.ask_every_role:
        await cycle.record_step(role, as_json(prompt), known)
        return known
    seat = CrewSeat(
        getattr(cycle.settings.cli.pdca, role),
        COMMON.format(role=role, rules=contract.rules),
        contract.rights,
        TaskTools(cycle.setting.project.backlog).reading() if role == "plan" else (),
    )
    answer = await cycle.step(role, seat, as_json(prompt, indent=0), contract.answer)
    said = one_line(": ".join(filter(None, [answer.stop_reason, answer.summary])))
    if answer.status == "stop":
        raise CycleEnded(CycleEnding("stopped", f"{role} stopped. {said}", "defer"))
    if answer.status == "error":
        raise CycleEnded(CycleEnding("failed", f"{role} failed. {said}", "retry"))
    return answer


def _criteria(cycle: Cycle, plan: Plan) -> list[PlannedCriterion]:
    """The task's own, in its own words, and then those that the plan adds."""
    own = {each.id: each.text for each in cycle.task.criteria}
    merged = {id: PlannedCriterion(id=id, text=text) for id, text in own.items()}
    for each in plan.acceptance_criteria:
        merged.setdefault(each.id, PlannedCriterion(id=each.id, text=each.text))
        merged[each.id].checks += each.checks
    return list(merged.values())


def _commands(cycle: Cycle, plan: Plan) -> list[CheckCommand]:
    verify = checks.verify_of(cycle.task)
    planned = [
        CheckCommand(check.cmd, False, tuple(check.expect_exit_codes) or (0,))
        for criterion in plan.acceptance_criteria
        for check in criterion.checks
        if check.cmd not in cycle.task.verify
    ]
    if not (verify or planned):
        why = "verify_missing: nothing could check this task. Give it a Verify: command"
        raise CycleEnded(CycleEnding("stopped", why, "defer"))
    return list(dict.fromkeys(verify + planned))


def _diff(cycle: Cycle) -> str:
    """The task's changes. A lock file has a small share, so that it cannot crowd out the code."""
    options = "--no-ext-diff", "--no-textconv", "--no-color", "--stat", "--patch"
    diff = cycle.tree.git("diff", *options, cycle.run.start, cycle.tree.head)
    files = re.split(r"^(?=diff --git )", diff, flags=re.M)
    shown = "".join(map(_short_if_lock_file, files))
    return keep_ends(shown, _MAX_DIFF).encode(errors="replace").decode()


def _short_if_lock_file(patch: str) -> str:
    heading = patch.partition("\n")[0]
    name = heading.rpartition("/")[2]
    return keep_ends(patch, _MAX_LOCK_DIFF) if name in LOCK_FILES.split() else patch


def _fault(
    outcomes: list[CheckResult], criteria: list[PlannedCriterion], check: Check
) -> str | None:
    """Why the verdict is fail, whatever the model says."""
    if red := checks.first_red(outcomes):
        return red
    for each in check.acceptance_results:
        if each.result == "fail":
            return one_line(f"{each.ac_id} is not met. {each.notes}")
    judged = {each.ac_id for each in check.acceptance_results}
    if missed := [each.id for each in criteria if each.id not in judged]:
        return one_line(f"check did not judge {', '.join(missed)}")
    return None if check.verdict == "pass" else one_line(f"check said fail. {check.summary}")


def _replan(cycle: Cycle, why: str) -> CycleEnding:
    if replan_depth(cycle.task) >= cycle.settings.cli.budgets.max_replans:
        return CycleEnding("stopped", f"it may not be replanned again: {why}", "defer")
    return CycleEnding("failed", one_line(why, 1000), "replan")
