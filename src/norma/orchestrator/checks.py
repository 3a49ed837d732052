"""The commands that Norma runs itself in a worktree: set-up, and the checks of the work.

A task's `Verify:` commands run in the sandbox with no allow rule. A plan's checks may do only what
a command of do's may, as may the commands of a task labelled `norma-unapproved`. Agents' tasks
carry that label until `norma tasks approve`, or `norma tasks edit --verify`.

A `Verify:` command whose program cannot be run ends the cycle after set-up, before any model is
asked, and the task stays open. That is not so if the task may provide the program: if it is a
relative path, or the title, criteria or the rest of the description name it. Only the programs that
start the line, or follow `&&` or `;`, are looked for.
"""

import re
import shlex
import sys
import time
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path

from msgspec import Struct

from ..agent.toolsets.verify import check
from ..budgets.ledger import Scope
from ..core.text import one_line
from ..permissions import Action, Decision, Permissions, Sandbox, Touches
from ..tools.context import Context, Kit
from ..tools.hosts import HostAccess
from .backlog.task import UNAPPROVED, Task, around_verify
from .settings import WorkspaceSettings

_CACHES = {
    "npm": "~/.npm",
    "pnpm": "~/.local/share/pnpm/store ~/.cache/pnpm",
    "yarn": "~/.cache/yarn ~/.yarn/berry/cache",
    "bun": "~/.bun/install/cache",
    "pip": "~/.cache/pip",
    "uv": "~/.cache/uv",
    "poetry": "~/.cache/pypoetry",
    "go": "~/go/pkg ~/.cache/go-build",
    "cargo": "~/.cargo/registry ~/.cargo/git",
    "bundle": "~/.bundle/cache",
    "composer": "~/.cache/composer",
    "mvn": "~/.m2/repository",
}
_EXIT = re.compile(r"^\[Exit code (\d+)\..*\]$", re.M)


class CheckCommand(Struct, frozen=True):
    """A line of shell to run in a worktree. It passes if it exits with one of `codes`."""

    line: str
    vouched: bool
    """Whether a person wrote or approved it, so that it needs no allow rule."""
    codes: tuple[int, ...] = (0,)


class CheckResult(Struct, frozen=True):
    """How a command went, and what it printed."""

    command: str
    passed: bool
    exit_code: int | None
    """None if it was denied, did not start or ran out of time."""
    output: str


def verify_of(task: Task) -> list[CheckCommand]:
    """The task's `Verify:` commands. They are vouched for unless it is labelled unapproved."""
    return [CheckCommand(line, UNAPPROVED not in task.labels) for line in task.verify]


def wording_of(task: Task) -> str:
    """What it says, apart from its checks."""
    before, after = around_verify(task.description)
    return " ".join([task.title, task.acceptance_criteria, *before, *after])


def sandbox_for_setup(workspace: WorkspaceSettings) -> Sandbox:
    """With the caches of the package managers that set-up names.

    Only on Linux can a command be held to the registries, so elsewhere it has the whole network.
    """
    words = set(re.findall(r"[a-z]+", " ".join(workspace.setup)))
    caches = [cache for word in words & _CACHES.keys() for cache in _CACHES[word].split()]
    for cache in caches:
        Path(cache).expanduser().mkdir(parents=True, exist_ok=True)
    return Sandbox(network=sys.platform != "linux", writable=caches, readable=workspace.readable)


def refusal(command: CheckCommand, root: Path, permissions: Permissions) -> str | None:
    """Why the command may not run, or None. One that is vouched for need only not be forbidden."""
    action = Action("Bash", False, touches=Touches(command=command.line))
    if not command.line.strip() or "\0" in command.line:
        return "it is empty, or holds a NUL character"
    if command.vouched:
        return permissions.forbids(action, root)
    decision = permissions.judge(action, root)
    return None if decision.verdict == "allow" else decision.why


async def run(
    command: CheckCommand,
    root: Path,
    permissions: Permissions,
    scope: Scope,
    seconds: float,
    env: Mapping[str, str],
) -> CheckResult:
    """Run a command in the worktree at `root`, for at most `seconds`, if the rules let it.

    Whatever it leaves running is ended. Raises `PastDeadline` once the scope's time is up.
    """
    if why := refusal(command, root, permissions):
        return CheckResult(command.line, False, None, f"Denied: {why}.")
    context = Context(None, "", "", root, permissions, Kit())
    try:
        left = max(0, scope.deadline - time.monotonic())
        checked = await check(context, command.line, min(seconds, left), env)
        refused = context.kit.get(HostAccess).take_refused()
    finally:
        await context.kit.close()
    if time.monotonic() >= scope.deadline:
        raise scope.late()
    code = checked.exit_code
    output = checked.output + _about_hosts(refused.values())
    return CheckResult(command.line, code in command.codes, code, output)


def _about_hosts(refusals: Iterable[Decision]) -> str:
    notes = []
    for each in refusals:
        if each.verdict == "ask" and each.rules:
            notes.append(f"it needs --allow {shlex.quote(each.rules[0])}, or --network")
        else:
            notes.append(each.why)
    return "".join(f"\n[The sandbox refused a host: {note}.]" for note in dict.fromkeys(notes))


def first_red(outcomes: Sequence[CheckResult]) -> str | None:
    """One line on the first command that failed, or None if all passed."""
    for each in outcomes:
        if not each.passed:
            end = _EXIT.sub(r"[Exit code \1.]", each.output)[-300:]
            return f"`{one_line(each.command, 200)}` failed: {one_line(end)}"
    return None
