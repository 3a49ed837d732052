"""An agent's tools, hooks and system prompt, as they are made ready for a run."""

import copy
import inspect
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from functools import partial
from typing import Any, Protocol

import msgspec

from ..core.answers import Answer
from ..core.failures import SetupError
from ..core.messages import Message, Text, within_limit
from ..core.text import clean
from ..core.typevars import ContextT
from ..gateway.gateway import Gateway
from ..gateway.hooks import Hooks
from ..gateway.searching import as_permitted
from ..models.request import Setup
from ..permissions import Permissions
from ..system.threads import invoke
from ..tools.context import Context
from ..tools.definition import Tool
from ..tools.functions import tool
from ..tools.registry import Registry, Toolset


class PlainFunction(Protocol):
    """A plain function or class. A `Tool` is not one, so a type checker sees what it needs."""

    @property
    def __name__(self) -> str: ...

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        """Do the tool's work."""


System = str | Sequence[str] | Callable[[Context[ContextT]], Any] | Callable[[], Any]
Tools = Iterable[Tool[ContextT] | Toolset | PlainFunction | partial[Any]]


class Equipment:
    """An agent's system prompt, tools, toolsets and hooks, checked once for all its runs.

    Raises:
        SetupError: One of them cannot be used, or a permission rule does not fit the tools.
    """

    def __init__(
        self, system: System, tools: Tools, hooks: Mapping[str, Any], permissions: Permissions
    ) -> None:
        if isinstance(system, list | tuple) and all(isinstance(each, str) for each in system):
            system = "\n\n".join(system)
        if not isinstance(system, str) and not callable(system):
            raise SetupError(f"system= takes text or a function, not {type(system).__name__}")
        if not isinstance(tools, Iterable) or isinstance(tools, str | Mapping):
            raise SetupError("tools= takes a list, as in tools=[weather, *coding_tools()]")
        given = [each for item in tools for each in (item if isinstance(item, list) else [item])]
        self.system: str | Callable[..., Any] = system
        if callable(system) and not inspect.signature(system).parameters:
            self.system = lambda context: system()  # type: ignore[call-arg]
        self.toolsets = [each for each in given if isinstance(each, Toolset)]
        self.tools = [
            each if isinstance(each, Tool) else tool(each)
            for each in given
            if not isinstance(each, Toolset)
        ]
        self.hooks = Hooks(hooks, *(each.hooks for each in self.toolsets))
        self._fixed = Registry(self.tools)
        self._last: Setup | None = None
        self._elsewhere: Collection[str] = ()
        if not self.toolsets and not any(each.hands_over for each in self.tools):
            _check_rules(permissions, self._fixed)

    def followed_by(self, other: "Equipment", names: Collection[str]) -> "Equipment":
        """What the agent in charge works with, in a session that was opened on this equipment.

        Args:
            other: That agent's own.
            names: Of the tools of all the agents that the session may pass to.
        """
        following = copy.copy(other)
        following._elsewhere = names
        if other is not self:
            following.hooks = Hooks(other.hooks.at, self.hooks.at)
        return following

    async def system_text(self, context: Context[Any]) -> str:
        """The user's system prompt. Raises `SetupError` if its function gives no text."""
        system = self.system if isinstance(self.system, str) else await invoke(self.system, context)
        if not isinstance(system, str):
            raise SetupError(f"the system= function returned {type(system).__name__}, not text")
        within_limit(Message("system", (Text(system),)))
        return system

    async def registry(self, context: Context[Any]) -> Registry:
        """Its own tools, and those that its toolsets offer just now."""
        if not self.toolsets:
            return self._fixed
        more = [each for toolset in self.toolsets for each in await toolset.tools(context)]
        return Registry([*self.tools, *more])

    async def prepare(self, gateway: Gateway, answer: Answer | None) -> tuple[Registry, Setup]:
        """One run's tools, and the setup that its model is sent.

        The system prompt is joined with the conversation's system messages, the instructions of the
        toolsets and tools, and the schema of the `answer`.
        """
        context = gateway.context()
        system = await self.system_text(context)
        parts = [system, *(each.text for each in gateway.state.messages if each.role == "system")]
        registry = await self.registry(context)
        if (self.toolsets or self._elsewhere) and gateway.parent is None:
            absent = [name for toolset in self.toolsets for name in toolset.absent()]
            _check_rules(gateway.permissions, registry, [*absent, *self._elsewhere])
        registry = as_permitted(gateway, registry)
        parts += [await toolset.instructions(context) for toolset in self.toolsets]
        parts.append(registry.instructions)
        if answer is not None:
            schema = msgspec.json.encode(answer.schema).decode()
            parts.append(f"Your final reply must be only JSON that fits this schema: {schema}")
        text = clean("\n\n".join(dict.fromkeys(part for part in parts if part.strip())))
        last = self._last
        if last is None or last.system != text or last.tools != registry.definitions:
            last = self._last = Setup.of(text, registry.definitions)
        return registry, last


def _check_rules(permissions: Permissions, registry: Registry, absent: Iterable[str] = ()) -> None:
    present = {name: each.touches is not None for name, each in registry.tools.items()}
    permissions.check(dict.fromkeys(absent, False) | present)
