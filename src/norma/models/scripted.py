"""A model that follows a script, for tests and demonstrations."""

import asyncio
import inspect
from collections import deque
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any, Unpack

import msgspec

from ..core.failures import SetupError
from ..core.messages import Text, Thinking, ToolCall, Usage, text_of
from .custom import Ending, Piece, add
from .draft import Draft
from .model import Model
from .request import Request
from .settings import Guards, ModelOptions

Cue = Piece | BaseException | asyncio.Event
ScriptedStep = Cue | Sequence[Cue] | Callable[[Request], Any]


def say(text: Any) -> Text:
    """Text. Anything that is not a string is said as JSON."""
    return Text(text_of(text))


def think(text: str) -> Thinking:
    """A piece of a scripted reply in which the model thinks this."""
    return Thinking(text)


def call(tool: str, /, **input: Any) -> ToolCall:
    """A piece of a scripted reply that calls a tool with these arguments."""
    return ToolCall("", tool, input)


class Scripted(Model):
    """A model that plays a script, one step for each ask.

    A step is a piece of a reply, a list of pieces, or a function of the request that returns those.
    A piece is text, or is made by `say`, `think` or `call`. An `asyncio.Event` is waited for, and
    an exception is raised. `requests` has what the model was sent, and `price=` gives it a cost.
    """

    has_server = False

    def __init__(self, *steps: ScriptedStep, **options: Unpack[ModelOptions]) -> None:
        options.setdefault("guards", Guards(truncation=False))  # Scripted usage is made up.
        super().__init__("llamacpp:scripted", **options)
        self.name = "scripted"
        self.steps = deque(steps)
        self.requests: list[Request] = []

    @property
    def last_request(self) -> Request:
        """The latest request that it was sent. Raises `IndexError` before the first."""
        return self.requests[-1]

    async def send(
        self, request: Request, items: list[msgspec.Raw], max_tokens: int, draft: Draft
    ) -> None:
        """Keep the request, and play the next step. Raises `SetupError` if none is left."""
        request = replace(request, messages=list(request.messages))
        self.requests.append(request)
        if not self.steps:
            raise SetupError(f"the script has no step for ask {len(self.requests)}: add one")
        step: Any = self.steps.popleft()
        if callable(step):
            step = await made if inspect.isawaitable(made := step(request)) else made
        ending = Ending()
        for piece in step if isinstance(step, list | tuple) else [step]:
            if isinstance(piece, BaseException):
                raise piece
            draft.sent = True
            if isinstance(piece, Ending):
                ending = piece
            else:
                await _play(piece, draft)
        draft.stop = ending.stop
        if isinstance(ending.usage, Usage):
            draft.usage = ending.usage
        elif ending.usage:
            sent = len(msgspec.json.encode(self.body(request, items, max_tokens)))
            draft.usage = Usage(input=sent // 4, output=min(max_tokens, draft.size // 4 + 1))


async def _play(cue: object, draft: Draft) -> None:
    if isinstance(cue, asyncio.Event):
        await cue.wait()
    else:
        add(draft, cue)
    await asyncio.sleep(0)
