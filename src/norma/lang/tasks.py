"""Tasks, and the order in which they run."""

from __future__ import annotations

from .scopes import ProgramBudget
from .values import CallFrame, Function, ProgramValue


class WorkflowTask:
    """The whole evaluation, or one step of a workflow."""

    __slots__ = (
        "budget",
        "depth",
        "incoming",
        "jump",
        "key",
        "parent",
        "position",
        "sent",
        "stack",
        "waits_on",
    )

    def __init__(
        self, frame: CallFrame, budget: ProgramBudget, parent: WorkflowTask | None, position: int
    ) -> None:
        self.stack = [frame]
        """Empty once the task has ended or was cancelled."""
        self.incoming: ProgramValue = None
        """The value or `Failed` that the task goes on with."""
        self.budget, self.parent, self.position = budget, parent, position
        self.waits_on: RunningWorkflow | None = None
        self.sent = 0
        """Counts its requests and workflows, so that each has the same number in a replay."""
        self.key = ""
        self.depth: int = 0 if parent is None else parent.depth + 1
        self.jump: WorkflowTask = parent or self
        """An ancestor, so chosen that any ancestor is a logarithmic number of hops away."""
        if parent is not None:
            far = parent.jump
            if parent.depth - far.depth == far.depth - far.jump.depth:
                self.jump = far.jump

    @property
    def path(self) -> list[int]:
        """The positions of the steps that lead from the whole evaluation down to this task."""
        positions, task = [], self
        while task.parent is not None:
            positions.append(task.position)
            task = task.parent
        return positions[::-1]

    def __lt__(self, other: WorkflowTask) -> bool:
        """Whether this task runs after the other: its path sorts later."""
        mine, theirs = self._at_depth(other.depth), other._at_depth(self.depth)
        while mine.parent is not theirs.parent:
            if mine.jump is not theirs.jump:
                mine, theirs = mine.jump, theirs.jump
            else:
                mine, theirs = mine.parent or mine, theirs.parent or theirs
        return mine.position > theirs.position

    def _at_depth(self, depth: int) -> WorkflowTask:
        task = self
        while task.depth > depth and task.parent is not None:
            task = task.jump if task.jump.depth >= depth else task.parent
        return task


class TaskPlan:
    """A workflow's steps, and which wait for which."""

    def __init__(self, steps: list[Function], after: list[tuple[int, ...]]) -> None:
        self.steps, self.after = steps, after
        self.unblocks: list[list[int]] = [[] for _ in after]
        for position in reversed(range(len(after))):
            for earlier in after[position]:
                self.unblocks[earlier].append(position)


class RunningWorkflow:
    """A workflow in progress."""

    __slots__ = ("blocked", "plan", "results", "running", "steps")

    def __init__(self, plan: TaskPlan, *captures: tuple[ProgramValue, ...]) -> None:
        """Each capture is a step's position, and then the values that the step needs."""
        self.plan, self.steps = plan, plan.steps.copy()
        for position, *captured in captures:
            self.steps[position] = self.steps[position].closed(*captured)
        self.blocked = [len(earlier) for earlier in plan.after]
        self.results: list[ProgramValue] = [None] * len(self.steps)
        self.running: dict[int, WorkflowTask] = {}
