"""Which ready task comes next.

A task is ready when it is open, is no epic or feature, has no unfinished child, and neither it nor
an ancestor waits for another. Those under `--active-feature` come first, and then those under
`--active-epic`. Next come those with `Objective:`, `Artifact:` and `Verify:`. Ties go by priority,
having `Verify:`, and age.
"""

from collections.abc import Mapping, Sequence

from .base import ancestors
from .task import Task


def choose(
    ready: Sequence[Task], tasks: Mapping[str, Task], preferred: Sequence[str] = ()
) -> tuple[Task, str]:
    """The winner, and why. The first of `preferred` that has a ready descendant is preferred."""
    why = []
    for ancestor in preferred:
        if inside := [task for task in ready if is_under(task, ancestor, tasks)]:
            ready = inside
            why.append(f"under {ancestor}")
            break
    best = min(ready, key=_rank)
    why += ["has Objective, Artifact and Verify"] * (not _rank(best)[0])
    return best, ", ".join([*why, f"priority {best.priority}", f"first of {len(ready)}"])


def is_under(task: Task, ancestor: str, tasks: Mapping[str, Task]) -> bool:
    """Whether the task is below the one with the id `ancestor`, at any depth."""
    return any(above.id == ancestor for above in ancestors(task, tasks))


def awaited(task: Task, tasks: Mapping[str, Task]) -> Task | None:
    """A child or a blocker of it that is not closed."""
    blockers = set(task.blockers)
    unfinished = (each for each in tasks.values() if each.status != "closed")
    return next((t for t in unfinished if t.parent == task.id or t.id in blockers), None)


def _rank(task: Task) -> tuple[bool, int, bool, str, str]:
    text = task.description.lower()
    verified = "verify:" in text
    complete = verified and "objective:" in text and "artifact:" in text
    return not complete, task.priority, not verified, task.created_at, task.id
