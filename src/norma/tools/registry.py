"""The tools of one run, by name, and what the model is shown of them."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Annotated, Any, TypeVar

import msgspec

from ..core.failures import SetupError, ToolError
from ..core.mending import Mender
from ..core.messages import Json, Message, ToolCall
from ..system.threads import invoke
from .context import Context
from .definition import Tool
from .functions import tool

T = TypeVar("T")

EXECUTE = "ExecuteExtraTool"
_FOUND = 10
_AN_OBJECT = Mender({"type": "object"})


class Toolset:
    """Tools that are known only once a run starts, with what goes with them. Pass it as a tool.

    To write one, subclass it and give any of these methods, and `hooks` as an agent's.
    """

    hooks: Mapping[str, Any] = {}

    async def tools(self, context: Context[Any]) -> Sequence[Tool]:
        """The tools that it adds to a run. It is asked once as each run starts or resumes."""
        return ()

    async def instructions(self, context: Context[Any]) -> str:
        """Text for the end of the system prompt. Keep it steady, for the cache's sake."""
        return ""

    async def notes(self, context: Context[Any], messages: Sequence[Message]) -> Sequence[str]:
        """What the model should be told now, given the conversation so far.

        It is asked before a prompt and before each turn. Each note joins the conversation at its
        end, so that the cache holds. Give only those that `messages` lacks.
        """
        return ()

    def absent(self) -> Iterable[str]:
        """Names that a permission rule may rightly use, although no tool has them just now."""
        return ()

    def within(self, kind: type[T]) -> list[T]:
        """Those of this kind among it and the toolsets that it holds."""
        return [self] if isinstance(self, kind) else []


class Registry:
    """One run's tools by name. Deferred ones are left out of what the model is shown.

    If there are any, it adds the two tools with which the model finds them and calls them.

    Raises:
        SetupError: Two tools have the same name.
    """

    def __init__(self, tools: Iterable[Tool]) -> None:
        self.tools: dict[str, Tool] = {}
        for each in tools:
            if self.tools.setdefault(each.name, each) is not each:
                raise SetupError(f"two tools are named {each.name}: give one another name=")
        self.given = list(self.tools)
        self.has_provider_tool = any(each.by_provider for each in self.tools.values())
        self._deferred = sorted(name for name, each in self.tools.items() if each.deferred)
        shown = [each for each in self.tools.values() if not each.deferred]
        if self._deferred:
            search = tool(self._search, name="SearchExtraTools", read_only=True)
            self.tools[search.name] = search
            shown += [search, tool(_execute, name=EXECUTE)]
        # Sorted, so that the prompt's bytes do not depend on the order in which tools arrive.
        self.definitions = tuple(map(_definition, sorted(shown, key=lambda each: each.name)))

    @property
    def instructions(self) -> str:
        """The names of the deferred tools, for the system prompt. Empty if none is."""
        names = "\n".join(self._deferred)
        return names and f"<available-deferred-tools>\n{names}\n</available-deferred-tools>"

    def target(self, call: ToolCall) -> ToolCall:
        """The call that is really meant, which is what hooks, rules and approvers judge.

        A deferred tool has its own name in it, and a value that came as JSON text is decoded.
        """
        if call.name == EXECUTE and self._deferred and not call.fault:
            name = call.input.get("tool_name")
            params = _AN_OBJECT.decode_json_text(call.input.get("params") or {})
            if not (isinstance(name, str) and isinstance(params, dict)):
                fault = "Give a tool_name, and its params as an object."
                return ToolCall(call.id, call.name, {}, fault)
            call = ToolCall(call.id, name, params)
        meant = self.tools.get(call.name)
        if meant is None or meant.raw_input:
            return call
        input = meant.mend(call.input)
        return call if input is call.input else msgspec.structs.replace(call, input=input)

    async def _search(
        self, context: Context[Any], query: Annotated[str, msgspec.Meta(max_length=2000)]
    ) -> str:
        """Get the schemas of deferred tools: by words, or by name with "select:A,B"."""
        tools = [self.tools[name] for name in self._deferred]
        tools = [
            each for each in tools if not each.available or await invoke(each.available, context)
        ]
        if query.startswith("select:"):
            found = []
            for name in filter(None, map(str.strip, query.removeprefix("select:").split(","))):
                exact = [each for each in tools if each.name == name]
                found += exact or [each for each in tools if name.lower() in each.name.lower()]
        else:
            words = query.lower().replace("__", " ").split()
            texts = [f"{each.name.replace('__', ' ')} {each.description}".lower() for each in tools]
            found = [
                t for t, text in zip(tools, texts, strict=True) if all(w in text for w in words)
            ]
        if not found:
            raise ToolError("no deferred tool matches: try fewer words, or select: with a name")
        shown = msgspec.json.encode([_definition(each) for each in found[:_FOUND]]).decode()
        more = ", ".join(each.name for each in found[_FOUND:])
        return f"{shown}\nThese match too: {more}" if more else shown


def _execute(tool_name: str, params: dict[str, Any] | None = None) -> None:
    """Call a deferred tool, once SearchExtraTools has given you its schema."""


def _definition(tool: Tool) -> Json:
    shown = {"name": tool.name, "description": tool.description, "schema": tool.schema}
    if tool.by_provider is not None:
        shown["by_provider"] = tool.by_provider.to_dict()
    return shown
