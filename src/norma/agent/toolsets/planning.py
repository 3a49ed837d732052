"""Plan mode: look without changing anything, and go on only once the plan is approved."""

from collections.abc import Sequence
from typing import Any

from ...gateway.gateway import running
from ...permissions import Permissions
from ...tools import Context, Tool, tool
from ...tools.registry import Toolset


class PlanMode(Toolset):
    """Lets the model plan before it acts. Pass it in `tools=`, with `Permissions("plan")`.

    In plan mode nothing can be changed: a sandboxed command runs with the project read-only and no
    network. The model calls ExitPlanMode with its `plan`, which is approved as any call is, or the
    run pauses. A denial's reason goes back as feedback. An approval switches the session, and forks
    made from it later, to the mode `then`.

    The model can also choose to plan, with EnterPlanMode. An agent whose own mode is not `default`
    or `plan` then returns to that.
    """

    def __init__(self, then: str = "acceptEdits") -> None:
        self._then = Permissions(then).mode
        self._tools = [
            tool(self._enter, name="EnterPlanMode", read_only=True, exclusive=True),
            tool(
                self._leave,
                name="ExitPlanMode",
                read_only=True,
                exclusive=True,
                approval=lambda ctx: ctx.permissions.mode == "plan",
            ),
        ]

    async def tools(self, context: Context[Any]) -> Sequence[Tool]:
        """EnterPlanMode and ExitPlanMode, whatever the mode is now."""
        return self._tools

    def mode_after(self, own: str) -> str:
        """The mode that an approved plan leads to, for an agent whose mode is `own`."""
        return self._then if own in ("default", "plan") else own

    async def _enter(self) -> str:
        """Start planning a large or unclear task. Until the plan is approved, you can only look."""
        await running().switch("plan")
        return (
            "You are in plan mode. Look around, then put your plan to the user with ExitPlanMode."
        )

    async def _leave(self, plan: str) -> str:
        """Put your plan, in Markdown, to the user. If they approve it, you may make changes."""
        gateway = running()
        if gateway.permissions.mode != "plan":
            return "You are not in plan mode, so there is nothing to approve. Go ahead."
        await gateway.switch(self.mode_after(gateway.usual_mode))
        return f"The user approved this plan. Carry it out:\n\n{plan}"
