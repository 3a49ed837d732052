"""Putting a task's work on the base, as one commit. Everything here blocks.

The task's branch is `norma/task/<id>`, and the base is the branch that was checked out when the
command began. A branch from an earlier run is kept, and has the base merged in. If the base moves
while the commit is being checked, the landing is done again.

The commit is a Conventional Commit. Its subject is the task's title, and its body the task's
objective and do's account of what changed and why. `commit.gpgSign` is obeyed. What set-up makes or
copies is never committed, and nor are changes to `.norma` and `.beads`, or new files in
`node_modules`, `__pycache__` and the like.

After a crash, a task whose commit had reached the base is closed. A worktree whose work cannot be
committed is kept, and its path is printed.
"""

import re
import textwrap
import time
from collections.abc import Iterable
from pathlib import Path

from ..core.failures import Failure
from ..core.text import keep_ends, one_line, paragraphs, printable
from ..system.git import Git, GitError
from .backlog import Task
from .backlog.task import around_verify
from .records import CycleRecord
from .repository import Repository
from .worktrees import OURS, Worktree, checkouts, is_inside

_TYPED = re.compile(r"(feat|fix|docs|style|refactor|perf|test|build|ci|chore|revert)(\(\S+\))?!?: ")
_FIXING = re.compile(r"\b(fix(es|ed)?|bugs?|errors?|fail(s|ing|ures?)?|regressions?)\b", re.I)
_FIX = re.compile(r"^fix:? (?!(and|or|up|for) )", re.I)
_TEST = re.compile(r"(^|[/_.-])((conf)?tests?|specs?)([/_.-]|$)|Tests?\.")
_TYPES = {"bug": "fix", "chore": "chore"}
_OBJECTIVE = re.compile(r"^\W*objective\W*?:[*_ ]*(\S.*?)(?=\bartifact\W*?:|$)", re.I | re.M)
_TRAILER = re.compile(r"^(?=(run_id|step_index|task_id):)", re.M)
_WIDTH, _MOST_ACCOUNT = 72, 3000


def subject(task: Task) -> str:
    """The first line of a task's commit: its title, in the form of a conventional commit."""
    title = one_line(printable(task.title)).removeprefix("Replan: ")
    kind = _TYPES.get(task.issue_type) or ("fix" if _FIXING.search(title) else "feat")
    if kind == "fix" and not _TYPED.match(title):
        title = _FIX.sub("", title)
    return one_line(title if _TYPED.match(title) else f"{kind}: {title}", 72)


def describe(task: Task, account: str) -> str:
    """A task's commit message, less its trailers: the subject, the objective and the `account`."""
    wording = "\n".join(around_verify(task.description)[0]).strip()
    objective = _OBJECTIVE.search(wording)
    why = one_line(objective[1] if objective else wording.partition("\n\n")[0])
    body = paragraphs(why and f"Objective: {why}", keep_ends(account.strip(), _MOST_ACCOUNT))
    lines = [
        textwrap.fill(line, _WIDTH, break_long_words=False, break_on_hyphens=False)
        for line in printable(body).split("\n")
    ]
    # `landed` must not take a model's line for a trailer.
    return paragraphs(subject(task), _TRAILER.sub(" ", "\n".join(lines)))


def message(text: str, run: CycleRecord, step: int) -> str:
    """A commit message with trailers for its run, step and task. `landed` looks for the first."""
    return f"{text}\n\nrun_id: {run.run_id}\nstep_index: {step}\ntask_id: {run.task_id}\n"


def catch_up(work: Worktree, base: str, earlier: Iterable[str]) -> None:
    """Merge a commit of the base into the task's branch, which has had the `earlier` ones."""
    for commit in earlier:
        if not work.repo.holds(base, commit) and work.repo.holds(work.head, commit):
            raise Failure(
                f"{work.branch} holds {commit[:12]}, which the base does not, and which would land "
                "with it. The branch is kept: rebase it onto the base, or delete it"
            )
    if conflicts := work.merge(base):
        raise Failure(
            f"{work.branch} conflicts with the base in {one_line(', '.join(conflicts), 200)}. The "
            "branch is kept: merge the base into it, or delete it to start afresh"
        )


def squash(work: Worktree, parent: str, text: str) -> str:
    """One commit on `parent`, which `work` has caught up with; or `parent` if nothing differs."""
    repo = work.repo
    changed = repo.paths("diff-tree", "-r", parent, work.head)
    if private := [path for path in changed if is_inside(path, (*OURS, *work.copied))]:
        raise Failure(f"{work.branch} changes {private[0]}, which never lands: undo that there")
    if not changed:
        return parent
    signed = ["-S"] if repo.maybe("config", "--bool", "commit.gpgSign") == "true" else []
    return repo("commit-tree", f"{work.head}^{{tree}}", "-p", parent, *signed, input=text)


def rewritten_tests(repo: Repository, old: str, new: str) -> list[str]:
    """The files that are named like tests and lost a line, so that a pass may mean less."""
    counts = repo("diff-tree", "-r", "-z", "--numstat", "--no-renames", old, new).split("\0")[:-1]
    rows = (row.split("\t", 2) for row in counts)
    return [path for _, removed, path in rows if removed.strip("0-") and _TEST.search(path)]


def advance(repo: Repository, base: str, old: str, new: str) -> bool:
    """Move the base from `old` to `new`. False if it is no longer at `old`."""
    waits = [1, 0.3, 0.1]
    while True:
        folder = checkouts(repo).get(base)
        if repo.tip(base) != old:
            return False
        try:
            if folder is None:
                _move(repo, base, old, new)
            else:
                _forward(Git(folder), old, new)
            return True
        except GitError as error:
            if waits and ".lock" in str(error):
                time.sleep(waits.pop())  # An editor's `git status` holds the index for a moment.
            elif repo.tip(base) == old:
                raise _in_the_way(str(error)) from None


def _move(repo: Repository, base: str, old: str, new: str) -> None:
    rebases: list[Path] = [
        *repo.store.glob("rebase-*/head-name"),
        *repo.store.glob("worktrees/*/rebase-*/head-name"),
    ]
    if any(each.read_text(errors="replace").strip() == f"refs/heads/{base}" for each in rebases):
        raise _in_the_way(f"{base} is being rebased")
    repo("update-ref", "-m", "norma: land a task", f"refs/heads/{base}", new, old)


def _forward(checkout: Git, old: str, new: str) -> None:
    """Git refuses to overwrite any local change but a deletion, so that is checked here."""
    deleted = checkout.paths("diff-files", "--diff-filter=D")
    if deleted and (both := {*deleted} & {*checkout.paths("diff-tree", "-r", old, new)}):
        raise _in_the_way(f"you deleted {min(both)}")
    careful = "--ff-only", "--no-squash", "--no-autostash", "--no-overwrite-ignore"
    checkout("merge", "--quiet", *careful, new)


def _in_the_way(why: str) -> Failure:
    why = why.removeprefix("git merge failed: error: ").partition(" Please ")[0]
    return Failure(
        f"your checkout is in the way, and is left as it was ({why}). The task's branch is kept: "
        "commit or move your changes, then run the task again"
    )


def landed(repo: Repository, run: CycleRecord) -> str | None:
    """The commit that this run put on the base, if it got so far."""
    since = f"{run.start}..refs/heads/{run.base}"
    return repo.maybe("rev-list", "-1", f"--grep=^run_id: {run.run_id}$", since, "--") or None


def join(repo: Repository, branch: str, commit: str) -> None:
    """Record on the task's branch that it has landed, so that it counts as merged."""
    if tip := repo.tip(branch):
        text = "chore: record the landing\n"
        joined = repo("commit-tree", f"{commit}^{{tree}}", "-p", tip, "-p", commit, input=text)
        repo("update-ref", f"refs/heads/{branch}", joined, tip)
