"""For a loop of the user's own, which holds the messages and runs the tools."""

from __future__ import annotations

import dataclasses
import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, TypedDict, TypeGuard, Unpack

from ..budgets.budget import Budget
from ..budgets.ledger import Scope, out_of_turns
from ..core.events import Emit
from ..core.failures import Invalid, SetupError
from ..core.messages import Message, ToolCall
from ..core.result import Result
from ..core.text import choices
from ..gateway.asks import AskRequest
from ..gateway.calls import make_call
from ..gateway.gateway import ignore
from ..journal.facts import Said
from ..models.model import Model
from ..models.request import Setup
from ..tools.definition import Tool
from ..tools.functions import tool
from .agent import Agent
from .context.window import Keeper, Strategy, ask_with_room, is_prompt
from .run.active import ActiveRun
from .run.preparing import equip
from .run.request import RunRequest
from .run.stream import Run

GivenMessages = Iterable[Message | Mapping[str, Any]]
Offered = Tool | Callable[..., Any] | Mapping[str, Any]

_BESIDE_PARAMETERS = {"type", "name", "description", "strict"}
_MOST_ASKS = 10
"""For one response, where the model keeps pausing or compressing."""


class LoopOptions(TypedDict, total=False):
    """What can be given to `respond` and `compact`. But for `tools`, each is as `Agent`'s."""

    system: str
    tools: Iterable[Offered]
    """Functions, tools, or dicts in OpenAI's format. None of them is run."""
    budget: Budget | Scope | None
    journal: str | os.PathLike[str] | None
    compaction: bool | Strategy


async def respond(
    model: Model | str, messages: GivenMessages, **options: Unpack[LoopOptions]
) -> Result[list[ToolCall]]:
    """The model's next reply, for a loop of your own. `output` has the calls that it wants run.

    No type, hook or permission has checked the calls' names and input. `fault` says why one's
    arguments could not be read. Go on from `result.messages`, which has the model's thinking, and
    is compacted if the window filled. With `compaction=Compress(...)` the model's `Compress` calls
    are run for you. Their refs and blocks are in the messages, so store those as they are, and not
    through `to_openai`.

    Each response is one turn of an open `Budget`, so that bounds the whole loop. `budget=` bounds
    only one response. Each is a session of its own, so a journal stores the whole list each time.
    `LoopOptions` has the options.
    """
    given = _Given(model, messages, options)
    return await given.prepare().work(given.respond)


def stream_respond(
    model: Model | str, messages: GivenMessages, **options: Unpack[LoopOptions]
) -> Run[list[ToolCall]]:
    """`respond`, with its events.

    It is opened like `Agent.stream`, and cannot be steered. Take the calls from
    `run.result.output`, since a `Retry` voids those that were streamed before it.
    """
    given = _Given(model, messages, options)
    return Run(given.prepare, given.respond)


async def compact(
    model: Model | str,
    messages: GivenMessages,
    *,
    if_full: bool = False,
    **options: Unpack[LoopOptions],
) -> Result[bool]:
    """Sum up a list of messages. `messages` has the new list, and `output` says whether it changed.

    With `if_full`, it does as an agent would, and only if the window is nearly full. The user's
    latest message counts as the run's prompt. It takes `LoopOptions`: give it your `system` and
    `tools`, since they take room too.
    """
    given = _Given(model, messages, options)

    async def shorten(run: ActiveRun) -> bool:
        _, keeper = await given.take_in(run)
        return await (keeper.make_room(None) if if_full else keeper.compact_now())

    return await given.prepare().work(shorten)


class _Given:
    """The user's latest words are the run's prompt, which is what a compaction never drops."""

    def __init__(self, model: Model | str, messages: GivenMessages, options: LoopOptions) -> None:
        known = LoopOptions.__annotations__.keys()
        for name in options.keys() - known:
            raise TypeError(f"there is no option {name}: {choices(name, known)}")
        if isinstance(messages, str | Mapping | Message):
            raise SetupError(
                'give a list of messages, as in [{"role": "user", "content": "Hello."}]'
            )
        history = RunRequest.of(None, None, {"history": messages}).history
        prompts = [index for index, each in enumerate(history) if is_prompt(each)]
        if not prompts:
            raise SetupError("no message is the user's: say what the model should do")
        self._request = RunRequest(history=history[: prompts[-1]], prompt=history[prompts[-1]])
        self._latest = history[prompts[-1] :]
        tools = list(map(_offered, options.get("tools", ())))
        settings: dict[str, Any] = {**options, "tools": tools}
        self._agent = Agent(model, **settings)

    def prepare(self, emit: Emit = ignore) -> ActiveRun:
        run = self._agent.session().prepare(self._request, emit)
        run.mailbox.closed = True
        return run

    async def take_in(self, run: ActiveRun) -> tuple[Setup, Keeper]:
        for message in self._latest:
            await run.gateway.record(Said(message))
        setup = await equip(run, None)
        return setup, self._agent.loop.keeper(run.gateway, setup)

    async def respond(self, run: ActiveRun) -> list[ToolCall]:
        gateway = run.gateway
        setup, keeper = await self.take_in(run)
        _require_results(gateway.state.messages)
        theirs = {each.name for each in self._agent.equipment.tools}
        for _ in range(_MOST_ASKS):
            gateway.take_turn()
            reply, ending = await ask_with_room(gateway, AskRequest(setup), keeper.make_room)
            if ending == "length":
                raise Invalid("the reply was cut at the output limit: raise max_tokens", reply.text)
            for call in reply.calls:
                if call.name not in theirs and call.name in gateway.tools.tools:
                    await make_call(gateway, call)  # Of `Compress`, which is Norma's to run.
            turn = gateway.state.turn
            if turn.open:
                if turn.results:  # The user's results will be joined to these.
                    await gateway.record(Said(Message("user", tuple(turn.results.values()))))
                return turn.open
            if ending == "end" and not reply.calls:
                return []
        raise out_of_turns(gateway.scope.name, _MOST_ASKS)


def _is_described(tool: object) -> TypeGuard[Mapping[str, Any]]:
    if not isinstance(tool, Mapping) or "name" not in tool:
        return False
    return "parameters" in tool or tool.keys() <= _BESIDE_PARAMETERS


def _offered(given: Offered) -> Tool:
    if isinstance(given, Tool):
        return dataclasses.replace(given, deferred=False)
    if callable(given):
        return tool(given)
    described = given.get("function", given) if isinstance(given, Mapping) else None
    if not _is_described(described):
        raise SetupError(
            "tools= here takes functions, and dicts with a name, a description and parameters; "
            "a toolset needs an Agent to run it"
        )
    return tool(
        lambda: None,
        name=described["name"],
        description=described.get("description") or "",
        schema=described.get("parameters") or {"type": "object", "properties": {}},
    )


def _require_results(messages: Sequence[Message]) -> None:
    """History repair would hide a loop's mistake, and the model would be paid to guess."""
    answered: set[str] = set()
    for message in reversed(messages):
        if message.role == "assistant":
            if lacking := [each for each in message.calls if each.id not in answered]:
                raise SetupError(
                    f"the call {lacking[0].id} of {lacking[0].name} has no result: add "
                    '{"role": "tool", "tool_call_id": call.id, "content": text} for each call'
                )
            if message is messages[-1]:
                raise SetupError("the last message is the model's own: add the user's next one")
            return
        answered.update(each.call_id for each in message.results)
