"""Passing a conversation to another agent, within the same session, rules and limits."""

from __future__ import annotations

import copy
from collections.abc import Callable
from dataclasses import replace

from ..core.failures import SetupError, ToolError
from ..gateway.gateway import running
from ..journal.facts import HandedOver
from ..tools import Tool, tool
from ..tools.definition import Displayed
from .harness import Harness

_TAKE_OVER = "The conversation is now yours, with other instructions and tools. Carry on with it."


def handoff(agent: Harness | Callable[[], Harness], name: str, description: str) -> Tool[object]:
    """A tool that passes the conversation to another agent, for this run and the later ones.

    That agent brings its model, system prompt, tools and hooks. The session keeps the permissions,
    budget, journal, hooks and type of answer of the agent that it was opened on, so always open it
    on the first agent. To get an answer back instead, use a subagent.

    Args:
        agent: Who takes over. Give a function, as in `lambda: triage`, for one not made yet.
        name: The tool's name. The journal knows the agent by it, so keep it the same.
        description: Tells the model when to hand over.

    Raises:
        SetupError: When a run starts, if the agent has limits or an answer's type of its own.
    """

    async def hand_over() -> Displayed:
        gateway = running()
        if gateway.state.turn.handoff not in (None, name):
            raise ToolError("this reply has handed the conversation over already")
        await gateway.record(HandedOver(name))
        return Displayed(_TAKE_OVER, display="The conversation was handed over.")

    made = tool(hand_over, name=name, description=description, read_only=True, exclusive=True)
    return replace(made, hands_over=(lambda: agent) if isinstance(agent, Harness) else agent)


def agent_in_charge(first: Harness, name: str | None) -> Harness:
    """The agent that a handoff of this name leads to, with the first one's hooks too.

    Raises:
        SetupError: None can be reached by that name, or one has settings that could not be kept.
    """
    agents = reachable(first)
    if name is not None and name not in agents:
        raise SetupError(
            f"this conversation was handed over by {name}, a handoff that this agent does not "
            "lead to: open the session on the agent that began it"
        )
    if not agents:
        return first
    agent = copy.copy(first if name is None else agents[name])
    everyone = (first, *agents.values())
    names = {each.name for one in everyone for each in one.equipment.tools}
    agent.equipment = first.equipment.followed_by(agent.equipment, names)
    return agent


def reachable(first: Harness) -> dict[str, Harness]:
    """The agents that a session of this one can pass to, by the names of their handoffs."""
    found: dict[str, Harness] = {}
    unvisited = [first]
    while unvisited:
        for each in unvisited.pop().equipment.tools:
            if each.hands_over is None:
                continue
            agent = each.hands_over()
            if not isinstance(agent, Harness) or agent.model is None:
                raise SetupError(f"the handoff {each.name} must lead to an Agent, not {agent!r}")
            if agent.equipment.tools is first.equipment.tools:  # The first may be a copy of it.
                agent = first
            if each.name not in found:
                _require_no_limits(agent, first, each.name)
                unvisited.append(agent)
            if found.setdefault(each.name, agent) is not agent:
                raise SetupError(f"two handoffs named {each.name} lead to different agents")
    return found


def _require_no_limits(agent: Harness, first: Harness, name: str) -> None:
    settings = {"permissions": "given_permissions"}
    for setting in ("permissions", "budget", "output", "check"):
        own, usual = (getattr(each, settings.get(setting, setting)) for each in (agent, first))
        if own is not None and own != usual:
            raise SetupError(
                f"the agent behind the handoff {name} has its own {setting}=, which cannot hold "
                "in another's session: give that to the first agent, or use as_tool"
            )
