"""Making a worktree ready for work, in a cycle and on trial.

Set-up runs again before the checks if the task has changed a manifest, a lock file, or a file that
one of its commands names. If it fails then, that counts as a red check, and do is told. It may
write to the caches of the package managers that it names. Only Linux can hold a command to some
hosts: on macOS set-up has the whole network, and other commands have none.
"""

from collections.abc import Awaitable, Callable
from functools import partial

from ..budgets.ledger import Scope
from ..permissions import Sandbox
from . import checks, worktrees
from .checks import CheckCommand, CheckResult
from .crew import Crew
from .project import BacklogProject, blocking
from .settings import WorkspaceSettings
from .worktrees import Worktree

RunCommand = Callable[[CheckCommand, Worktree, Sandbox], Awaitable[CheckResult]]


async def set_up(
    tree: Worktree, workspace: WorkspaceSettings, run: RunCommand
) -> CheckResult | None:
    """Copy files in, and `run` the commands of set-up. Gives the one that failed, if one did."""
    await blocking(tree.copy_in, workspace.copy)
    for line in workspace.setup:
        outcome = await run(CheckCommand(line, True), tree, checks.sandbox_for_setup(workspace))
        if not outcome.passed:
            return outcome
    if workspace.setup or workspace.copy:
        await blocking(tree.settle)
    return None


async def try_set_up(project: BacklogProject, crew: Crew, scope: Scope) -> CheckResult | None:
    """`set_up` a worktree of the last commit, and remove it. The caller holds the lock."""
    repo, folder = project.repo, project.records.folder / "trial"
    path, head = folder / "workspace", repo("rev-parse", "HEAD")

    def clear_up() -> None:
        worktrees.remove(repo, [folder], head)
        worktrees.forget_removed(repo, folder)

    await blocking(clear_up)  # A trial may have been killed.
    try:
        tree = await blocking(Worktree.add, repo, path, head)
        return await set_up(tree, crew.settings.workspace, partial(crew.run, scope=scope))
    finally:
        await blocking(clear_up)
