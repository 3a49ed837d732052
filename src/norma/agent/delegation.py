"""Running one agent inside another's call. It has no more rights or money than the one above it."""

import copy
from collections.abc import Iterable
from typing import Annotated, Any

from ..core import events
from ..core.failures import AtLimit, Failure, JournalError, NeedsApproval, Stopped, ToolError
from ..core.messages import Message, Text, user_message
from ..core.money import show_spend
from ..gateway.gateway import Gateway, ignore, running
from ..gateway.hooks import PASSED_DOWN, Hooks, stopped
from ..journal.store import child_id
from ..tools import Context, Tool, tool
from .harness import Harness
from .run.request import RunRequest, answer_for
from .session import Session

MAX_DEPTH = 3
_SCOPE = "the subagent's budget"

TaskPrompt = Annotated[str, "The whole task. The subagent sees nothing else of this conversation."]


def agent_tool(agent: Harness, name: str, description: str) -> Tool:
    """An agent as a tool that takes a prompt."""

    async def run(context: Context[Any], prompt: TaskPrompt) -> str:
        return await delegate(context, agent, name, prompt)

    equipment = agent.equipment
    harmless = agent.model is not None and not equipment.toolsets and only_read(equipment.tools)
    return delegating_tool(
        run, name, description, lambda _: harmless or agent.permissions.mode == "plan"
    )


def delegating_tool(function: Any, name: str, description: str, overlaps: Any) -> Tool:
    """A tool that delegates. It is read-only, as each of the subagent's own calls is judged."""
    return tool(
        function,
        name=name,
        description=description,
        overlaps=overlaps,
        read_only=True,
        exclusive=True,
        resumable=True,
    )


def only_read(tools: Iterable[Tool]) -> bool:
    """Whether these tools change nothing, and start no agent that could."""
    return all(each.read_only and not each.resumable for each in tools)


async def delegate(context: Context[Any], agent: Harness, name: str, prompt: str) -> str:
    """Run an agent inside the current call, or carry on the run that this call began before."""
    parent = running()
    if len(parent.lineage) >= MAX_DEPTH:
        raise ToolError(f"subagents go only {MAX_DEPTH} deep: do this task yourself")
    session = Session(_confined(agent, parent), child_id(context.session_id, context.call_id))
    request = RunRequest(context=context.value, parent=parent, scope_name=_SCOPE)
    request.resumes = bool((await parent.writer.journal.state(session.id)).run.prompts)
    if not request.resumes:
        request.answer = answer_for(agent.output)
        request.prompt = await _briefing(parent, context, name, prompt)

    def emit(event: events.Event) -> None:
        parent.emit(events.Subagent(context.call_id, name, event))

    run = session.prepare_last(request, ignore if parent.emit is ignore else emit)
    try:
        return (await run.work(session.agent.drive)).text
    except (NeedsApproval, Stopped, JournalError):
        raise
    except Failure as failure:
        if isinstance(failure, AtLimit) and failure.scope not in ("", _SCOPE):
            raise
        done = getattr(failure, "result", None)
        so_far = ""
        if done is not None:
            spent = show_spend(done.cost, done.unconfirmed)
            so_far = f" It had spent {spent}, and last said: {done.text}"
        raise ToolError(f"The subagent ended as {failure.reason} ({failure}).{so_far}") from None


async def _briefing(parent: Gateway, context: Context[Any], name: str, prompt: str) -> Message:
    verdict = await parent.hooks.fire("SubagentStart", context, name)
    if verdict.end is not None:
        raise stopped("SubagentStart", verdict.end)
    if verdict.blocks:
        raise ToolError(f"Blocked: {verdict.blocks[0]}")
    return Message("user", (*user_message(prompt).blocks, *map(Text, verdict.notes)))


def _confined(agent: Harness, parent: Gateway) -> Harness:
    """A copy that works in its parent's project and journal, under its rules and guards."""
    above = parent.permissions
    child = copy.copy(agent)
    child.root = parent.root
    child.journal = parent.writer.journal
    child.budget_home = agent.journal if agent.journal.stored else None
    child.permissions = above
    if not agent.inherits:
        own = agent.permissions
        child.permissions = own.replace(
            deny=(*own.deny, *above.deny),
            roots=above.roots,
            mask=own.mask or above.mask,
            sandbox=above.sandbox or own.sandbox,
            env=[name for name in own.env if name in above.env],
        )
    child.equipment = copy.copy(agent.equipment)
    guards = {point: parent.hooks.at[point] for point in PASSED_DOWN if point in parent.hooks.at}
    child.equipment.hooks = Hooks(agent.equipment.hooks.at, guards)
    return child
