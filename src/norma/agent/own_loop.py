"""For a loop of the user's own, which holds the messages and runs the tools."""

from __future__ import annotations

import dataclasses
import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, TypedDict, Unpack

from ..budgets.budget import Budget
from ..budgets.ledger import Scope, out_of_turns
from ..core.events import Emit
from ..core.failures import Invalid, SetupError
from ..core.messages import Message, ToolCall
from ..core.result import Result
from ..core.text import choices
from ..gateway.asking import Ask
from ..gateway.calling import execute, finish
from ..gateway.gateway import Gateway, ignore
from ..gateway.screening import Cleared, Rejected, screen
from ..journal.facts import Said
from ..models.model import Model
from ..models.request import Setup
from ..tools.functions import tool
from ..tools.tool import Tool
from .agent import Agent
from .room import ask_with_room, is_prompt
from .runner import Job, Runner
from .runs import make_job
from .session import Session
from .stream import Run

if TYPE_CHECKING:
    from .compress import Compress

Messages = Iterable[Message | Mapping[str, Any]]
Offered = Tool | Callable[..., Any] | Mapping[str, Any]

_BESIDE_PARAMETERS = {"type", "name", "description", "strict"}
_MOST_ASKS = 10
"""For one response, where the model keeps pausing or compressing."""


class Options(TypedDict, total=False):
    system: str
    tools: Iterable[Offered]
    """Functions, tools, or dicts in OpenAI's format. None of them is run."""
    budget: Budget | Scope | None
    journal: str | os.PathLike[str] | None
    compaction: bool | Compress


async def respond(
    model: Model | str, messages: Messages, **options: Unpack[Options]
) -> Result[list[ToolCall]]:
    """The model's next reply. `output` has the calls that it wants you to run."""
    session, job = _start(_Responder, model, messages, options)
    return await session.runner(job).run()


def stream_respond(
    model: Model | str, messages: Messages, **options: Unpack[Options]
) -> Run[list[ToolCall]]:
    """`respond`, with its events."""
    return Run(*_start(_Responder, model, messages, options))


async def compact(
    model: Model | str, messages: Messages, *, if_full: bool = False, **options: Unpack[Options]
) -> Result[bool]:
    """`messages` has the conversation made shorter, and `output` says whether it was."""
    session, job = _start(_Tidier if if_full else _Summariser, model, messages, options)
    return await session.runner(job).run()


def _start(
    runner: type[Runner], model: Model | str, messages: Messages, options: Options
) -> tuple[Session, Job]:
    for name in options.keys() - (known := Options.__annotations__.keys()):
        raise TypeError(f"there is no option {name}: {choices(name, known)}")
    if isinstance(messages, str | Mapping | Message):
        raise SetupError('give a list of messages, as in [{"role": "user", "content": "Hello."}]')
    job = make_job(None, None, {"history": messages})
    if not any(map(is_prompt, job.history)):
        raise SetupError("no message is the user's: say what the model should do")
    settings: dict[str, Any] = {**options, "tools": list(map(_offered, options.get("tools", ())))}
    agent = Agent(model, **settings)
    agent.runner = runner
    return agent.session(), job


def _offered(given: Offered) -> Tool:
    if isinstance(given, Tool):
        return dataclasses.replace(given, deferred=False)
    if callable(given):
        return tool(given)
    described = given.get("function", given) if isinstance(given, Mapping) else None
    if not isinstance(described, Mapping) or "name" not in described or (
        "parameters" not in described and described.keys() - _BESIDE_PARAMETERS
    ):  # fmt: skip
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


class _OnMessages(Runner):
    """The user's latest words are the run's prompt, which is what a compaction never drops."""

    def __init__(self, session: Session, job: Job, emit: Emit = ignore) -> None:
        super().__init__(session, job, emit)
        given = job.history
        at = max(index for index, each in enumerate(given) if is_prompt(each))
        job.history, job.prompt, self._since = given[:at], given[at], given[at + 1 :]
        self.mailbox.closed = True

    async def _take_in(self, gateway: Gateway) -> Setup:
        assert self.job.prompt is not None
        for message in (self.job.prompt, *self._since):
            await gateway.record(Said(message))
        return await self.equip(gateway, None)


class _Summariser(_OnMessages):
    async def converse(self, gateway: Gateway, turns: int) -> bool:
        return await self.keeper(gateway, await self._take_in(gateway)).compact_now()


class _Tidier(_OnMessages):
    async def converse(self, gateway: Gateway, turns: int) -> bool:
        return await self.keeper(gateway, await self._take_in(gateway)).make_room(None)


class _Responder(_OnMessages):
    async def converse(self, gateway: Gateway, turns: int) -> list[ToolCall]:
        setup = await self._take_in(gateway)
        _require_results(gateway.state.messages)
        keeper, theirs = self.keeper(gateway, setup), {t.name for t in self.agent.equipment.tools}
        for _ in range(turns := min(turns, _MOST_ASKS)):
            gateway.scope.take_turn()
            reply, ending = await ask_with_room(gateway, Ask(setup), keeper.make_room)
            if ending == "length":
                raise Invalid("the reply was cut at the output limit: raise max_tokens", reply.text)
            for call in reply.calls:
                if call.name not in theirs and call.name in gateway.tools.tools:
                    await _make(gateway, call)
            if (turn := gateway.state.turn).open:
                if turn.results:  # The user's results will be joined to these.
                    await gateway.record(Said(Message("user", tuple(turn.results.values()))))
                return turn.open
            if ending == "end" and not reply.calls:
                return []
        raise out_of_turns(gateway.scope.name, turns)


async def _make(gateway: Gateway, call: ToolCall) -> None:
    """A call of `Compress`, which is Norma's to run."""
    try:
        ready = await screen(gateway, call)
    except Rejected as no:
        return await finish(gateway, call, str(no), no.status)
    assert isinstance(ready, Cleared)
    return await execute(gateway, call, ready)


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
