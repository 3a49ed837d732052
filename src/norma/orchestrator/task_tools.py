"""The tools through which agents read and change the backlog, and what each role may do there.

An MCP client sees `tasks_add` as `norma.tasks.add`. Models' own APIs allow no dot in a name.

A result is `{ok, task_id | task | tasks}`, or `{ok: false, error: {operation, code, message}}`.

- Plan, the planner and swarm roles may read: `list`, `get`, `children`, `list_features`, `leaf` and
  `list_blocked_dependents`.
- Swarm roles may create: `add`, `add_epic`, `add_feature` and `add_follow_up`.
- A role may set its own task's status: `mark_done`, `close_with_reason`, `mark_status` and
  `update_workflow_state`.
- A role may edit its own task and those that it adds, and the primary role any: `update`,
  `set_assignee`, `set_notes`, `add_label`, `remove_label`, `add_dependency` and `add_related_link`.
  None can drop a `Verify:` command.
- Only `norma mcp tasks` serves `delete` and `set_run`.

An ACP agent gets them from a loopback server that has a new token for each step.
"""

import functools
from collections.abc import Callable, Collection, Iterable
from dataclasses import dataclass, field
from typing import Any, Literal

import msgspec

from ..core.failures import Failure, SetupError, ToolError
from ..core.messages import Json
from ..core.text import choices
from ..tools import Tool, tool
from .backlog import Backlog, Task
from .backlog.task import PHASES, UNAPPROVED, Criterion, verify_commands, write_criteria

PREFIX = "tasks_"

ToolList = list[Tool]
Criteria = tuple[Criterion, ...]
TaskState = Literal["todo", "planning", "doing", "checking", "acting", "failed", "stopped", "done"]
_STATUS = {"todo": "open", "failed": "open", "stopped": "deferred", "done": "closed"}
_STATES = {"open": "todo", "in_progress": "doing", "deferred": "stopped", "closed": "done"}
_READING = ("list", "list_features", "children", "get", "leaf", "list_blocked_dependents")
_WRITING = (
    "add",
    "add_epic",
    "add_feature",
    "add_follow_up",
    "mark_done",
    "mark_status",
    "update_workflow_state",
    "close_with_reason",
    "update",
    "set_assignee",
    "set_notes",
    "add_label",
    "remove_label",
    "add_dependency",
    "add_related_link",
)


@dataclass
class RoleTurn:
    """A swarm role's turn at one task. Norma carries out what it asks for that task afterwards."""

    task: str
    primary: bool
    assignees: Collection[str]
    state: Literal["open", "deferred", "closed"] = "open"
    assignee: str | None = None
    made: set[str] = field(default_factory=set)


class TaskTools:
    """The backlog's tools. The docstring of each tool's method is what a model is told of it.

    Without a turn, the caller is a client that the user connected, and may do anything.
    """

    def __init__(self, backlog: Backlog, turn: RoleTurn | None = None) -> None:
        self._backlog, self._turn = backlog, turn

    def reading(self) -> ToolList:
        """The tools that only read the backlog."""
        return [_tool(getattr(self, name), read_only=True) for name in _READING]

    def all(self) -> ToolList:
        """Every tool that the caller may use. A role gets neither `set_run` nor `delete`."""
        names = _WRITING if self._turn else (*_WRITING, "set_run", "delete")
        return self.reading() + [_tool(getattr(self, name), approval=False) for name in names]

    def list(self, status: TaskState | None = None) -> Json:
        """List tasks: those with this status, or all that are not done."""
        wanted = status and _STATUS.get(status, "in_progress")
        return self._where(lambda t: t.status == wanted if wanted else t.status != "closed")

    def list_features(self, epic_id: str) -> Json:
        """List an epic's features."""
        return self._where(lambda t: t.parent == epic_id and t.issue_type == "feature", epic_id)

    def children(self, parent_id: str) -> Json:
        """List the children of an epic, feature or task."""
        return self._where(lambda task: task.parent == parent_id, parent_id)

    def get(self, id: str) -> Json:
        """Read one task."""
        return {"task": _shown(self._backlog.get(id))}

    def leaf(self) -> Json:
        """List the tasks that are ready to start."""
        return _listed(self._backlog.ready())

    def list_blocked_dependents(self, id: str) -> Json:
        """List the tasks that wait for this one."""
        return self._where(lambda task: id in task.blockers, id)

    def add(self, title: str, goal: str = "", criteria: Criteria = (), run_id: str = "") -> Json:
        """Add a task with no parent. Give its goal Objective:, Artifact: and Verify: lines."""
        return self._add(None, "task", title, goal, criteria, run_id)

    def add_epic(self, title: str, goal: str = "") -> Json:
        """Add an epic."""
        return self._add(None, "epic", title, goal)

    def add_feature(self, epic_id: str, title: str, goal: str = "") -> Json:
        """Add a feature to an epic."""
        return self._add(epic_id, "feature", title, goal)

    def add_follow_up(
        self, parent_id: str, title: str, goal: str = "", criteria: Criteria = ()
    ) -> Json:
        """Add a task under a parent. Give its goal Objective:, Artifact: and Verify: lines."""
        return self._add(parent_id, "task", title, goal, criteria)

    def mark_done(self, id: str) -> Json:
        """Close a finished task."""
        return self._move(id, "closed")

    def close_with_reason(self, id: str, reason: str) -> Json:
        """Close a task, and say why."""
        return self._move(id, "closed", reason)

    def mark_status(self, id: str, status: TaskState) -> Json:
        """Set a task's status."""
        return self._move(id, _STATUS.get(status, status))

    def update_workflow_state(self, id: str, state: TaskState) -> Json:
        """Set a task's phase."""
        return self.mark_status(id, state)

    def delete(self, id: str) -> Json:
        """Delete a task for good."""
        self._backlog.delete(id)
        return {"task_id": id}

    def update(self, id: str, title: str, goal: str | None = None) -> Json:
        """Change a task's title and, if one is given, its goal."""
        task = self._editable(id)
        goal = task.description if goal is None else goal
        before, after = set(task.verify), set(verify_commands(goal))
        if self._turn and before - after and id not in self._turn.made:
            raise SetupError(f"keep its Verify: command {min(before - after)}")
        return self._edit(id, title=title, description=goal, add=[UNAPPROVED] * (before != after))

    def set_assignee(self, id: str, assignee: str) -> Json:
        """Hand a task to another role, or with an empty name to a person."""
        if (turn := self._turn) is None:
            return self._edit(id, assignee=assignee)
        if assignee and assignee not in turn.assignees:
            raise SetupError(f"{assignee} is not a role: {choices(assignee, turn.assignees)}")
        if id == turn.task:
            turn.assignee = assignee
            return {"task_id": id}
        if id not in turn.made and self._editable(id).assignee not in turn.assignees:
            raise SetupError(f"{id} belongs to no role, and only a person may give it to one")
        return self._edit(id, assignee=assignee)

    def set_run(self, id: str, run_id: str) -> Json:
        """Link a task to a run."""
        return self._edit(id, external_ref=run_id)

    def set_notes(self, id: str, notes: str) -> Json:
        """Replace a task's notes, as for whoever has it next."""
        return self._edit(id, notes=notes)

    def add_label(self, id: str, label: str) -> Json:
        """Label a task."""
        return self._edit(id, add=[_free(label)])

    def remove_label(self, id: str, label: str) -> Json:
        """Take a label off a task."""
        return self._edit(id, remove=[_free(label)])

    def add_dependency(self, task_id: str, depends_on_id: str) -> Json:
        """Make a task wait until another is closed."""
        self._backlog.depend(self._editable(task_id).id, depends_on_id)
        return {"task_id": task_id}

    def add_related_link(self, from_id: str, to_id: str) -> Json:
        """Note that two tasks are related. Neither waits for the other."""
        self._backlog.relate(self._editable(from_id).id, to_id)
        return {"task_id": from_id}

    def _where(self, wanted: Callable[[Task], bool], about: str | None = None) -> Json:
        if about is not None:
            self._backlog.get(about)
        return _listed(filter(wanted, self._backlog.all().values()))

    def _add(
        self,
        parent: str | None,
        type: str,
        title: str,
        goal: str,
        criteria: Criteria = (),
        run_id: str = "",
    ) -> Json:
        id = self._backlog.add(
            title=title,
            description=goal,
            issue_type=type,
            parent=parent,
            labels=[UNAPPROVED],
            acceptance_criteria=write_criteria(criteria),
            external_ref=run_id,
        )
        if self._turn:
            self._turn.made.add(id)
        return {"task_id": id}

    def _move(self, id: str, state: Any, reason: str = "Done.") -> Json:
        if turn := self._turn:
            if id != turn.task:
                raise SetupError(f"you may set the status only of your own task, {turn.task}")
            turn.state = "open" if state in PHASES else state
            return {"task_id": id, "note": "It takes effect when you stop, once its checks pass."}
        if state == "closed":
            self._backlog.close(id, reason)
        else:
            self._backlog.mark(id, state)
        return {"task_id": id}

    def _edit(self, id: str, **changes: Any) -> Json:
        self._backlog.update(self._editable(id).id, **changes)
        return {"task_id": id}

    def _editable(self, id: str) -> Task:
        task, turn = self._backlog.get(id), self._turn
        if turn and id != turn.task and id not in turn.made:
            if not turn.primary:
                raise SetupError(f"you may change only {turn.task}, and the tasks that you add")
            if task.status == "in_progress":
                raise SetupError(f"someone is working on {id}: leave it for now")
        return task


def _free(label: str) -> str:
    folded = label.strip().lower()
    if folded in (*PHASES, UNAPPROVED) or folded.startswith("replan-"):
        raise SetupError(f"the label {label} is Norma's own: choose another")
    return label


def _tool(method: Callable[..., Json], **options: Any) -> Tool:
    @functools.wraps(method)
    def answering(**arguments: Any) -> Json:
        try:
            return {"ok": True, **method(**arguments)}
        except Failure as failure:
            code = "validation_error" if isinstance(failure, SetupError) else "backend_error"
            error = {"operation": method.__name__, "code": code, "message": str(failure)}
            raise ToolError(msgspec.json.encode({"ok": False, "error": error}).decode()) from None

    made: Tool = tool(answering, name=PREFIX + method.__name__, **options)
    return made


def _listed(tasks: Iterable[Task]) -> Json:
    return {"tasks": [_shown(task) for task in tasks]}


def _shown(task: Task) -> Json:
    return {
        "id": task.id,
        "type": task.issue_type,
        "parent_id": task.parent,
        "title": task.title,
        "goal": task.description,
        "criteria": task.criteria,
        "status": _STATES.get(task.status, task.status),
        "run_id": task.external_ref,
        "priority": task.priority,
        "assignee": task.assignee,
        "labels": task.labels,
        "notes": task.notes,
        "depends_on": task.blockers,
        "created_at": task.created_at,
        "updated_at": task.updated_at,
    }
