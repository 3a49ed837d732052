"""What each PDCA role is told, may do, and must answer."""

from typing import Literal, NamedTuple, get_args

from msgspec import Struct

from .crew import Rights

StopReason = Literal["budget_exceeded", "dependency_blocked", "verify_missing", "replan_required"]
STOP_REASONS = get_args(StopReason)
MAX_PLANNED = 200


class RoleAnswer(Struct, kw_only=True):
    status: Literal["ok", "stop", "error"] = "ok"
    stop_reason: StopReason | None = None
    summary: str = ""

    def _needs(self, name: str) -> None:
        if self.status == "ok" and not getattr(self, name):
            raise ValueError(f"{name} is needed when the status is ok")


class PlannedCheck(Struct, kw_only=True):
    id: str = ""
    cmd: str
    expect_exit_codes: list[int] = []


class PlannedCriterion(Struct, kw_only=True):
    id: str
    text: str
    checks: list[PlannedCheck] = []


class DoStep(Struct, kw_only=True):
    id: str
    text: str
    targets_ac_ids: list[str] = []


class Plan(RoleAnswer, kw_only=True):
    acceptance_criteria: list[PlannedCriterion] = []
    do_steps: list[DoStep] = []

    def __post_init__(self) -> None:
        self._needs("do_steps")
        criteria = self.acceptance_criteria
        checks = sum(len(each.checks) for each in criteria)
        if max(len(self.do_steps), len(criteria), checks) > MAX_PLANNED:
            raise ValueError(f"give at most {MAX_PLANNED} each of steps, criteria and checks")


class DoReport(RoleAnswer, kw_only=True):
    executed_step_ids: list[str] = []


class Assessment(Struct, kw_only=True):
    ac_id: str
    result: Literal["pass", "fail"]
    notes: str = ""


class Check(RoleAnswer, kw_only=True):
    acceptance_results: list[Assessment] = []
    verdict: Literal["pass", "fail"] | None = None

    def __post_init__(self) -> None:
        self._needs("verdict")


class Act(RoleAnswer, kw_only=True):
    decision: Literal["close", "continue", "replan"] | None = None

    def __post_init__(self) -> None:
        self._needs("decision")


class Contract(NamedTuple):
    """A role's terms: the phase that it works in, its rights, its answer's type and its rules."""

    phase: str
    rights: Rights
    answer: type[RoleAnswer]
    rules: str


COMMON = """\
You are the {role} role of a Plan, Do, Check, Act cycle, in a git worktree made for one task. \
The message is your input, as JSON. Nobody can answer a question. Give the status ok if you did \
your role's job, even when tests are red; stop, with a stop_reason, if the task cannot go on; \
error if you could not do your job.
{rules}"""

CONTRACTS = {
    "plan": Contract(
        "planning",
        "read",
        Plan,
        "Read the project, and change nothing. Give the steps that will do the task, and the "
        "criteria by which it is done. Keep each of the task's own criteria, under its id. Norma "
        "runs the task's verify commands and your checks itself, from the worktree's root and "
        "in the sandbox. If the task has no verify command, give at least one check. If there "
        "is a last_failure, plan to mend it: the earlier work is still in the tree.",
    ),
    "do": Contract(
        "doing",
        "write",
        DoReport,
        "Carry out the planned steps, and nothing else, by editing files in the worktree. Its "
        "dependencies are installed. Add a new one to the manifest and any lock file, since set-up "
        "runs again from those. Do not commit, or change branches: Norma does that, and leaves out "
        "what set-up made. Never weaken a test to make it pass. List the steps that you carried "
        "out. Your summary becomes the body of the task's one commit: say in a few plain "
        "sentences what the whole task changed and why.",
    ),
    "check": Contract(
        "checking",
        "read",
        Check,
        "Change nothing. Norma has run the checks, and gives you their results and the diff. "
        "Do not run them again, and read a file only if the diff leaves you in doubt. "
        "Judge every criterion, by its id. The verdict is fail if a check or a criterion fails, if "
        "the work does less than the task asks or departs from the plan, or if a test was weakened "
        "to make it pass.",
    ),
    "act": Contract(
        "acting",
        "none",
        Act,
        "Use no tool. After the verdict pass, decide close. After fail, decide continue to try "
        "again, or replan if the approach cannot work and the task should start afresh.",
    ),
}
