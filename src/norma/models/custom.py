"""A model that is a function: for an API that no route speaks, or a model in this process."""

import contextlib
import inspect
from collections.abc import AsyncGenerator, Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Unpack, get_args

import msgspec
from msgspec.structs import astuple

from ..core.failures import SetupError
from ..core.messages import SearchCall, SearchResult, Text, Thinking, ToolCall, Usage
from ..core.text import clean_json
from .draft import Draft
from .model import Model
from .request import Request, Stop
from .settings import ModelOptions
from .terms import ModelTerms


@dataclass(frozen=True)
class Ending:
    """How a reply ends."""

    stop: Stop = "end"
    usage: Usage | bool = True
    """False: none is known. True: the same, but in a script a token for each four characters."""

    def __post_init__(self) -> None:
        if self.stop not in get_args(Stop):
            raise SetupError(f"a reply cannot stop with {self.stop!r}: use one of {get_args(Stop)}")
        counts = astuple(self.usage) if isinstance(self.usage, Usage) else [self.usage]
        if not all(isinstance(each, int) and each >= 0 for each in counts):
            raise SetupError(f"usage={self.usage!r} is not a Usage of whole numbers of tokens")


Piece = str | Text | Thinking | ToolCall | SearchCall | SearchResult | Ending
ReplyFunction = Callable[[Request, int], AsyncGenerator[Piece, None]]


class CustomModel(Model):
    """A model for an API that no route speaks. `reply` yields the pieces of one reply.

    ```python
    async def shout(request, max_tokens):  # It has system, messages, setup.tools and output.
        yield request.messages[-1].text.upper()  # Or events.Thinking, or events.ToolCall.
        yield Ending(usage=Usage(input=12, output=3))  # stop="length" if max_tokens cut it.

    model = CustomModel("shouter", shout, price=Price(input=1, output=2), window=8000)
    ```

    Budgets, retries, the journal and the guards on content apply as to any model. The guards'
    timers do not, so give the run a limit on time. A cap holds only if `reply` keeps to
    `max_tokens`. An ask that fails, or gives no usage, counts at its worst case. Raise
    `ModelError(why, "server")` to have it tried again, or `Overflow(why)` to compact.
    """

    has_server = False

    def __init__(self, name: str, reply: ReplyFunction, /, **options: Unpack[ModelOptions]) -> None:
        if inspect.iscoroutinefunction(reply) or inspect.isgeneratorfunction(reply):
            raise SetupError("a model's function is an async generator: `async def`, with `yield`")
        super().__init__(f"llamacpp:{name}", **options)  # Its requests are sized as Chat's are.
        self.name, self._reply = name, reply

    @cached_property
    def terms(self) -> ModelTerms:
        """Only the price that was given: no table is looked up."""
        return ModelTerms(self.settings.price)

    async def count(self, request: Request, items: list[msgspec.Raw]) -> None:
        """There is no server to ask, here or below."""

    async def ask_window(self) -> None:
        """Do nothing, since there is no server to ask."""

    async def probe(self) -> None:
        """Do nothing, since there is no server to reach."""

    async def send(
        self, request: Request, items: list[msgspec.Raw], max_tokens: int, draft: Draft
    ) -> None:
        """Call the function, and write what it yields into the draft."""
        draft.sent, draft.limit, ending = True, max_tokens, Ending()
        request = replace(request, messages=list(request.messages))
        async with contextlib.aclosing(self._reply(request, max_tokens)) as pieces:
            async for piece in pieces:
                if isinstance(piece, Ending):
                    ending = piece
                else:
                    add(draft, piece)
        draft.stop = ending.stop
        draft.usage = ending.usage if isinstance(ending.usage, Usage) else None


def add(draft: Draft, piece: object) -> None:
    """Write text, thinking or a whole call into a draft. Raises `SetupError` for anything else."""
    match piece:
        case Text(text, citations=citations) if citations:
            part = draft.open("text")
            draft.text(text)
            for citation in citations:
                draft.cite(part, citation)
            draft.end_block()
        case SearchCall() | SearchResult():
            draft.add_search(piece)
        case str(text) | Text(text):
            draft.text(text)
        case Thinking(text, replay):
            draft.thinking(text).replay = replay
        case ToolCall(id, name, input):
            part = draft.open("call", id, name)
            try:
                arguments = msgspec.json.encode(input)
            except UnicodeEncodeError:  # Half a surrogate pair is replaced, as on the wire.
                arguments = msgspec.json.encode(clean_json(input))
            draft.add(part, arguments.decode())
            draft.close(part)
        case _:
            raise SetupError(f"{piece!r} is not part of a reply: give text, thinking or a call")
