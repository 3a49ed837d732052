"""A copy of an agent whose tools do something else than their work."""

import copy
import dataclasses
import os
import sys
import weakref
from collections.abc import Awaitable, Callable, Collection, Mapping
from typing import Any

from ..agent.agent import Agent
from ..agent.equipment import Equipment
from ..core.answers import Answer
from ..core.failures import SetupError
from ..core.messages import Json
from ..gateway.gateway import Gateway, running
from ..gateway.hooks import Hooks
from ..gateway.screening import Rejected
from ..journal.memory import MemoryJournal
from ..journal.store import Journal
from ..models.request import Setup
from ..tools.context import Context
from ..tools.definition import Displayed, Tool
from ..tools.registry import Registry
from .tape import RecordedResult


class Scratch(MemoryJournal):
    """A journal in memory that keeps every session, so that a test can read them all back."""

    def new_id(self) -> str:
        """Not one of those that are forgotten in time."""
        return os.urandom(16).hex()


class Swapped(Equipment):
    """A copy of an agent's equipment with other hooks, whose tools pass through `swap`."""

    def __init__(
        self,
        usual: Equipment,
        hooks: Mapping[str, Any],
        swap: Callable[[dict[str, Tool]], dict[str, Tool]],
    ) -> None:
        vars(self).update(vars(usual))
        self.hooks, self._swap = Hooks(hooks), swap

    def followed_by(self, other: Equipment, names: Collection[str]) -> Equipment:
        """The same swap and hooks, on the tools of whichever agent takes over."""
        following = super().followed_by(other, names)
        swapped = type(self)(following, self.hooks.at, self._swap)
        if not self.toolsets:
            swapped.toolsets = []
        return swapped

    async def prepare(self, gateway: Gateway, answer: Answer | None) -> tuple[Registry, Setup]:
        """Prepare as usual, and then swap the tools. The model is told of the usual ones."""
        registry, setup = await super().prepare(gateway, answer)
        registry = copy.copy(registry)
        registry.tools = self._swap(registry.tools)
        return registry, setup


def double(agent: Agent, journal: Journal) -> Agent:
    """A copy with sessions of its own. Its named budgets stay where they are."""
    if not isinstance(agent, Agent):
        raise SetupError(f"{agent!r} runs its own tools, so it cannot be replayed: run it live")
    twin = copy.copy(agent)
    twin.journal, twin.kits = journal, weakref.WeakValueDictionary()
    twin.budget_home = agent.budget_home or agent.journal
    return twin


def stand_in(tool: Tool, run: Callable[[Context[Any], Json], Awaitable[Any]]) -> Tool:
    """Whatever unlocks a tool, such as a skill, has not really run, so none is locked."""
    if tool.hands_over is not None:
        return tool
    return dataclasses.replace(tool, run=run, available=None, max_output=sys.maxsize)


async def returning(outcome: RecordedResult) -> object:
    """End a call as it ended before."""
    result, mode = outcome
    if mode is not None:
        await running().switch(mode)
    if result.is_error:
        raise Rejected(result.text, result.status)
    value = [result.text, *result.media] if result.media else result.text
    return value if result.display is None else Displayed(value, result.display)
