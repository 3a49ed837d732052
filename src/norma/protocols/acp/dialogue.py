"""One run of an ACP agent: prompts go out until an answer fits."""

import time
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import msgspec
from acp import RequestError

from ...agent.run.mailbox import Mailbox
from ...core.answers import Answer
from ...core.failures import Cancelled, Failure, Invalid, OutOfTurns, Refused, SetupError
from ...core.messages import Json, Media, Message, Text, note
from ...core.shapes import Misfit
from ...core.text import keep_ends, one_line
from ...gateway.gateway import Gateway
from ...journal.facts import Said
from ..kept import Kept
from ..mcp.content import block_of
from ..messages import as_object
from .link import Incoming, Launch, Link, connect
from .reading import usage_of
from .recorder import Recorder
from .requests import Requests

CANCEL_SECONDS = 2
_MAX_HISTORY = 200_000


class Line:
    """A session's connection, which lasts from one run to the next."""

    def __init__(self) -> None:
        self._kept: Kept[Link] | None = None
        self._launch: Launch | None = None
        self.told = 0
        """How many of the session's messages the running agent knows."""

    async def link(self, launch: Launch) -> Link:
        """The open link. The agent is started anew if it has ended, or if `launch` has changed."""
        kept = self._kept
        if kept is None or kept.over or launch != self._launch or (await kept.get()).ended:
            await self.close()
            kept = self._kept = Kept(lambda: connect(launch), self)
            self._launch, self.told = launch, 0
        try:
            return await kept.get()
        except BaseException:
            await self.close()
            raise

    async def close(self) -> None:
        """End the agent's process, if one is running."""
        kept, self._kept = self._kept, None
        if kept is not None:
            await kept.close()

    async def __aenter__(self) -> None: ...

    async def __aexit__(self, *exc_info: object) -> None:
        await self.close()


@dataclass
class Dialogue:
    """The exchange with an ACP agent in one run. `answer` is the shape that its reply must have."""

    gateway: Gateway
    mailbox: Mailbox
    recorder: Recorder
    system: str
    answer: Answer | None
    tries: int

    async def run(self, launch: Launch) -> Any:
        """Prompt the agent until its reply fits, and give the run's output.

        If the run stops short, the agent is told to cancel, and is killed unless it does so in
        time.
        """
        line = self.gateway.kit.get(Line)
        link = await line.link(launch)
        try:
            return await self._converse(line, link)
        except BaseException:
            left = self.gateway.scope.deadline - time.monotonic()
            if not await link.cancel(max(0, min(left, CANCEL_SECONDS))) or left <= 0:
                link.child.process.kill()
                await line.close()
            await self.recorder.close_turn("interrupted")
            raise
        finally:
            line.told = len(self.gateway.state.messages)

    async def _converse(self, line: Line, link: Link) -> Any:
        requests = Requests(self.gateway, self.recorder, link.greeting)
        state, repairs = self.gateway.state, 0
        await self.mailbox.deliver()
        while True:
            await self._turn(link, self._prompt(link, line.told), requests)
            line.told = len(state.messages)
            if await self.mailbox.deliver(last_call=True):
                continue
            try:
                return state.run.text if self.answer is None else self.answer.read(state.run.text)
            except Misfit as misfit:
                problem, repairs = one_line(str(misfit)), repairs + 1
            gives_up = repairs >= self.tries
            await self.gateway.void("the answer did not fit its type", gives_up=gives_up)
            if gives_up:
                why = f"the answer did not fit its type in {repairs} tries ({problem})"
                raise Invalid(why, state.run.text, advice="simplify the type, or use another agent")
            again = f"That does not fit the schema: {problem}. Give only the JSON again."
            await self.gateway.record(Said(note(again)))

    async def _turn(self, link: Link, blocks: list[Json], requests: Requests) -> None:
        await self.recorder.open_turn()
        prompt = link.prompt(blocks)
        while incoming := await link.next():
            await self._take(incoming, requests)
            if self.mailbox.pace is not None:
                await self.mailbox.pace()
        response = prompt.result()
        stop = response.get("stopReason")
        await self.recorder.next_turn()
        await self.recorder.close_turn(
            "end" if stop == "end_turn" else "interrupted", usage_of(response)
        )
        if stop != "end_turn":
            raise _failure(link.name, stop, self.gateway.state.run.text)

    async def _take(self, incoming: Incoming, requests: Requests) -> None:
        method, params, answer = incoming
        if answer is None:
            return await self.recorder.update(as_object(params.get("update")))
        try:
            answer.set_result(await requests.answer(method, params))
        except RequestError as error:
            answer.set_exception(error)
        finally:
            answer.cancel()

    def _prompt(self, link: Link, told: int) -> list[Json]:
        """A process that is new to the conversation is first told how it has gone so far."""
        messages = self.gateway.state.messages
        start = len(messages)
        while (
            start > told and messages[start - 1].role == "user" and not messages[start - 1].results
        ):
            start -= 1
        parts: list[Text | Media] = [Text(self.system)] if self.system and not told else []
        if start > told:
            parts.append(Text(_retold(messages[told:start])))
        new = [block for message in messages[start:] for block in message.blocks]
        parts += [block for block in new if isinstance(block, Text | Media)] or [Text("Go on.")]
        if self.answer is not None:
            schema = msgspec.json.encode(self.answer.schema).decode()
            parts.append(
                Text(f"Your final reply must be only JSON that fits this schema: {schema}")
            )
        return [_block(link, part) for part in parts]


def _retold(messages: Sequence[Message]) -> str:
    lines = []
    for message in messages:
        lines += [f"{message.role}: {message.text}"] if message.text else []
        lines += [f"call: {each.name} {keep_ends(str(each.input), 500)}" for each in message.calls]
        lines += [f"{each.status}: {keep_ends(each.text, 500)}" for each in message.results]
    history = keep_ends("\n".join(lines), _MAX_HISTORY)
    return f"<conversation-so-far>\n{history}\n</conversation-so-far>"


def _block(link: Link, part: Text | Media) -> Json:
    if isinstance(part, Text):
        return {"type": "text", "text": part.text + "\n\n"}
    needs = "image" if part.mime.startswith("image/") else "embeddedContext"
    if part.data is not None and not link.offers("promptCapabilities", needs):
        raise SetupError(f"{link.name} takes no {part.mime} attachment: leave it out")
    return block_of(part)


def _failure(name: str, stop: object, text: str) -> Failure:
    match stop:
        case "refusal":
            return Refused(f"{name} would not answer: reword the prompt")
        case "max_turn_requests":
            return OutOfTurns(f"{name} reached its own limit on turns: prompt it to go on")
        case "cancelled":
            return Cancelled(f"{name} cancelled its turn: give a new prompt")
    return Invalid(f"{name} stopped short ({one_line(repr(stop), 60)}): prompt it to go on", text)
