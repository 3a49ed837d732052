"""Roles that hand tasks to one another by assignee.

Each ready task whose assignee is a role goes to that role, the epic's first. Roles work at once, on
one task each. Only a person gives an existing task its first role: unassigned ones are reported and
left. What follows depends on what the role did with its task:

- If it marked it done, it lands once its `Verify:` commands pass. With none it lands unchecked, and
  the report says so.
- If it assigned it to another role, that one goes on from the same branch.
- If it added children or blockers, the task comes back when those are closed.
- If it unassigned it or marked it stopped, it waits for a person.
- Otherwise it goes to the primary role or, if it was there, is reported.
"""

from collections.abc import Sequence

from ..core.failures import SetupError
from . import checks
from .backlog import Task
from .backlog.selection import awaited, is_under
from .backlog.task import CONTAINERS
from .crew import CrewSeat
from .cycle import Cycle, CycleSetting
from .ending import CycleEnding
from .project import blocking
from .task_tools import RoleTurn, TaskTools

_PROMPT = """\
You are the {role} role (assignee {task.assignee}) in a swarm that works on the epic {epic}.
Your task is {task.id}. Work in {tree}, a git worktree made for it. Norma commits for you.

Title: {task.title}

{text}

Act on the backlog through the norma.tasks tools (tasks_get and so on). Your last reply
becomes the body of the task's commit: say in a few plain sentences what changed and why.
- When the task is finished, call mark_done. Norma then runs its Verify: commands, and lands it.
- To hand it over, leave notes and call set_assignee. Its work goes with it. The roles are:
{roles}
- File further work with add_follow_up, under the right parent, and assign it to a role.
- Leave unassigned tasks alone. If you are stuck, change nothing."""


class Swarm:
    """Drives the cycles of tasks that are assigned to roles, towards one epic.

    Raises:
        SetupError: There are no roles, one of them cannot start, or `epic` is not an epic.
    """

    def __init__(self, setting: CycleSetting, epic: str) -> None:
        self._backlog, self._epic = setting.project.backlog, epic
        self._settings = settings = setting.crew.settings.swarm
        if not settings.roles:
            raise SetupError("the swarm has no roles: add swarm.roles and swarm.primary_role")
        if (kind := self._backlog.get(epic).issue_type) != "epic":
            raise SetupError(f"{epic} is a {kind}: name an epic")
        self._roles = {role.assignee: name for name, role in settings.roles.items()}
        for name, role in settings.roles.items():
            key = f"swarm.roles.{name}.provider" if role.provider else "swarm.default_provider"
            setting.crew.check(role.provider or settings.default_provider, key)

    def admits(self, task: Task, running: Sequence[Cycle]) -> bool:
        """Whether the task belongs to a role that is free. A role holds one task at a time."""
        busy = (cycle.task.assignee for cycle in running)
        return task.assignee in self._roles and task.assignee not in busy

    def left_over(self) -> list[Task]:
        """The epic's tasks that are not closed."""
        tasks = self._backlog.all()
        return [
            task
            for task in tasks.values()
            if task.status != "closed"
            and task.issue_type not in CONTAINERS
            and is_under(task, self._epic, tasks)
        ]

    async def drive(self, cycle: Cycle) -> CycleEnding:
        """Give the task's role one turn, and then land the task, hand it on or set it aside."""
        task, settings = cycle.task, self._settings
        name = self._roles[task.assignee]
        role = settings.roles[name]
        turn = RoleTurn(task.id, name == settings.primary_role, self._roles)
        provider = role.provider or settings.default_provider
        seat = CrewSeat(provider, role.instruction, "write", TaskTools(self._backlog, turn).all())
        await cycle.enter("doing")
        account = await cycle.step(name.replace("/", "-"), seat, self._prompt(cycle, name))

        tasks = await blocking(self._backlog.all)
        after = tasks.get(task.id, task)
        if after.status == "closed":  # An agent with a shell can run bd itself.
            turn.state = "closed"
            await blocking(self._backlog.mark, task.id, "doing")
        if turn.state == "closed":
            await cycle.enter("checking")
            return await cycle.land(checks.verify_of(task), account)
        assignee = after.assignee if turn.assignee is None else turn.assignee
        if turn.state == "deferred":
            return CycleEnding("stopped", f"{name} set it aside", "defer", assignee=assignee)
        if not assignee:
            return CycleEnding("stopped", f"{name} left it for a person", assignee="")
        if assignee != task.assignee:
            message = f"{name} handed it to {assignee}"
        elif awaited(after, tasks):
            message = f"{name} made it wait for other tasks"
        elif turn.primary:
            return CycleEnding("failed", f"{name} made no progress")
        else:
            message, assignee = f"{name} did not finish it, so it goes back", settings.primary
        if cycle.number >= settings.max_handoffs:
            return CycleEnding("failed", f"{message}, but it has changed hands too often")
        return CycleEnding("handed_off", message, assignee=assignee)

    def _prompt(self, cycle: Cycle, role: str) -> str:
        task = cycle.task
        parts = {
            "Description": task.description,
            "Acceptance criteria": task.acceptance_criteria,
            "Notes": task.notes,
            "How its last run ended": cycle.earlier,
        }
        text = "\n\n".join(f"{name}:\n{part}" for name, part in parts.items() if part)
        roles = "\n".join(f"  {r.assignee}: {r.instruction}" for r in self._settings.roles.values())
        tree = cycle.tree.path
        return _PROMPT.format(
            role=role, task=task, epic=self._epic, tree=tree, text=text, roles=roles
        )
