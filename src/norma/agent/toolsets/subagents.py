"""Agents that an agent sets to work. None has more rights or money than the one above it."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass
from typing import Any

from ...budgets.budget import Budget
from ...core.failures import (
    SetupError,
    ToolError,
)
from ...core.messages import Json
from ...core.text import choices
from ...gateway.gateway import Gateway, running
from ...models.model import Model
from ...tools import Context, Tool
from ...tools.registry import Toolset
from ..agent import Agent
from ..batches import Item
from ..delegation import TaskPrompt, delegate, delegating_tool, only_read

_NOT_PASSED_DOWN = ("EnterPlanMode", "ExitPlanMode")


@dataclass(frozen=True)
class Subagent:
    """A kind of subagent. What is left out is as its parent has it, but for the system prompt.

    It works in its parent's root, and records in its parent's journal. At a limit of its own it
    returns an error. At one of its parent's, or of a named budget or open scope, which others may
    share, the whole run ends, and `resume` carries both on. A call that needs approval goes to its
    parent's callback, or pauses the whole run. Its events reach the parent's stream inside
    `events.Subagent`. Subagents nest three deep.
    """

    description: str
    _: KW_ONLY
    system: str = ""
    tools: Sequence[str] = ()
    """Names from among its parent's."""
    mode: str | None = None
    model: Model | str | None = None
    budget: Budget | None = None
    parallel: bool = False
    """Whether several may work at once although they change things. Those that only read may."""


EXPLORER = Subagent(
    "Reads and searches the project to answer one question. It changes nothing.",
    system="Answer the question from the project's files. Be brief, and cite paths and lines.",
    tools=("Read", "LS", "Glob", "Grep"),
)


class Subagents(Toolset):
    """The Agent tool, which gives a task to one of several kinds of subagent."""

    def __init__(self, kinds: Mapping[str, Subagent]) -> None:
        if not kinds or not all(isinstance(kind, Subagent) for kind in kinds.values()):
            raise SetupError(
                'Subagents takes a dict, as in {"reviewer": Subagent("Reviews code.")}'
            )
        self._kinds = {name: kinds[name] for name in sorted(kinds)}
        listed = "".join(f"\n- {name}: {kind.description}" for name, kind in self._kinds.items())
        description = f"Give a task to a subagent, and get its final report. The types:{listed}"
        self._tool = delegating_tool(self._run, "Agent", description, self._overlaps)

    async def tools(self, context: Context[Any]) -> Sequence[Tool]:
        """The one Agent tool, whose description lists the kinds."""
        return [self._tool]

    def _overlaps(self, input: Json) -> bool:
        kind = self._kinds.get(str(input.get("agent_type")))
        if kind is None or kind.parallel or kind.mode == "plan":
            return True
        return only_read(_inherited(running(), kind))

    async def _run(self, context: Context[Any], agent_type: str, prompt: TaskPrompt) -> str:
        kind = self._kinds.get(agent_type)
        if kind is None:
            raise ToolError(f"there is no type {agent_type!r}: {choices(agent_type, self._kinds)}")
        parent = running()
        if missing := [name for name in kind.tools if name not in parent.tools.tools]:
            raise ToolError(f"{agent_type} needs the tool {missing[0]}, which its parent lacks")
        model = kind.model or parent.model
        tools = _inherited(parent, kind)
        agent = Agent(model, system=kind.system, budget=kind.budget, tools=tools)
        if kind.mode is not None:
            agent.permissions = parent.permissions.replace(mode=kind.mode)
            agent.inherits = False
        return await delegate(context, agent, agent_type, prompt)


class Coordinator(Subagents):
    """Makes an agent split its task among workers, which run side by side."""

    def __init__(self, worker: Subagent | None = None) -> None:
        usual = Subagent(
            "Does one self-contained part of the task.",
            system="Do exactly the part that you are given, and report what you did and found.",
            mode="acceptEdits",
            parallel=True,
        )
        super().__init__({"worker": worker or usual})

    async def instructions(self, context: Context[Any]) -> str:
        """Tell the model to split the task, hand out the parts and merge the reports."""
        return (
            "You coordinate. Split the task into parts that touch different files, and give each "
            "to a worker with the Agent tool, several in one reply. Workers have your tools, but "
            "know only what you tell them. Check their reports, and merge them into one answer."
        )


async def run_parallel(
    agent: Agent[Any, Any], tasks: Iterable[str], concurrency: int = 4
) -> list[Item]:
    """A run for each task, in the order given. One that fails does not stop the others.

    By default four go at a time. For more than a few tasks, use `Agent.map`.
    """
    items = [item async for item in agent.map(tasks, concurrency=concurrency)]
    return sorted(items, key=lambda item: item.index)


def _inherited(parent: Gateway, kind: Subagent) -> list[Tool]:
    wanted = kind.tools or [name for name in parent.tools.given if name not in _NOT_PASSED_DOWN]
    return [parent.tools.tools[name] for name in wanted if name in parent.tools.tools]
