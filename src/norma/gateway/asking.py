"""An ask, with its retries and its fallback. Each try is held, recorded and paid for."""

import asyncio
import logging
import random
import re
import time
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass

from ..core.events import Retry
from ..core.failures import ModelError, Overflow
from ..core.messages import Json, Media, Message, Thinking, ToolCall, ToolResult, note
from ..journal.facts import Dropped, Ending
from ..models.model import Model
from ..models.request import Request, Setup
from .attempt import Attempt, TooShort
from .gateway import Gateway
from .sizing import MOST_OUTPUT

FIRST_WAIT = 0.5
MAX_WAIT = 60
"""A provider that asks for more seconds than this is not waited for."""

_log = logging.getLogger("norma")

_PASSING = ("rate_limit", "server", "timeout", "reset", "closed", "cut", "malformed", "stall")
_NOT_CONNECTED = ("dns", "refused", "unreachable")
_NO_RESPONSE = (*_NOT_CONNECTED, "tls", "timeout", "reset", "closed")
_NUDGES = {
    "empty": "Your last reply was empty. Give your answer, or call a tool.",
    "repetition": "Your last reply was stopped, because it repeated one passage. Answer afresh.",
    "reasoning_budget": "You thought for too long. Think briefly, then answer.",
}
_LEAST_ROOM = 256
_BAD_THINKING = re.compile(
    r"signature|thinking.{0,3} block|encrypted|reasoning(?!_content)|\brs_", re.I
)
_BAD_SCHEMA = re.compile(
    r"response_?format|schema|output_?config|text\.format|grammar|mime.?type|structured", re.I
)
_BAD_LIMIT = re.compile(r"max(imum)?[_ ]?(completion|output|new)?[_ ]?tokens", re.I)
_WITH_OUTPUT = re.compile(rf"{_BAD_LIMIT.pattern}|output tokens", re.I)


@dataclass
class Ask:
    setup: Setup
    output: Json | None = None
    """The answer's schema, for a provider that can enforce it."""
    may_call: bool = True
    aside: tuple[str, Sequence[Message]] | None = None
    """What it is for and what it sends, if it is not the conversation's next turn."""
    on_call: Callable[[ToolCall], object] | None = None
    """Told of each whole call while the reply still streams."""
    on_void: Callable[[], Awaitable[object]] | None = None
    """Awaited when a try has come to nothing, before the next."""


async def ask(gateway: Gateway, what: Ask) -> tuple[Message, Ending]:
    """The reply, which is in the journal by now, and why it stops where it does."""
    return await _Tries(gateway, what).run()


class _Tries:
    def __init__(self, gateway: Gateway, what: Ask) -> None:
        self._gateway, self._what = gateway, what
        self._failures = 0
        self._output: int | None = None
        self._nudge: str | None = None
        self._mended: set[str] = set()

    async def run(self) -> tuple[Message, Ending]:
        gateway, what = self._gateway, self._what
        purpose = what.aside and what.aside[0]
        while True:
            model = gateway.model
            attempt = Attempt(
                gateway, model, self._request(model), purpose, self._output, what.on_call
            )
            try:
                return await attempt.run()
            except (ModelError, TooShort) as error:
                if what.on_void is not None:
                    await what.on_void()
                if isinstance(error, TooShort):
                    if "room" in self._mended:
                        full = Overflow("the window has no room left for the reply")
                        raise model.explain(full) from None
                    self._output = min(2 * attempt.max_tokens, model.learned_output or MOST_OUTPUT)
                    why, wait = f"the reply was cut at {attempt.max_tokens:,} tokens", 0.0
                else:
                    why = str(error).rpartition("; ")[0] or str(error)
                    wait = await self._recover(error, attempt)
            _log.info("asking %s in %.1f s, because %s", gateway.model.name, wait, why)
            if what.aside is None:
                gateway.emit(Retry(why, wait, gateway.model.name))
            await asyncio.sleep(wait)

    def _request(self, model: Model) -> Request:
        what = self._what
        messages = self._gateway.state.messages if what.aside is None else what.aside[1]
        if self._nudge is not None:
            messages = [*messages, note(self._nudge)]
        # On most compatible servers a schema becomes a grammar, which leaves no way to call a tool.
        native = what.output is not None and model.native_output
        native = native and (model.route.codec.official or not (what.setup.tools and what.may_call))
        return Request(what.setup, messages, what.output if native else None, what.may_call)

    async def _recover(self, error: ModelError, attempt: Attempt) -> float:
        """Seconds to wait before the next try. Raises if there is to be none."""
        if await self._mend(error, attempt):
            return 0
        wait = self._backoff(error, attempt.model)
        if error.category in _NO_RESPONSE and error.status is None:
            endpoint = attempt.model.route.endpoint
            endpoint.connection = "disconnected" if wait is None else "reconnecting"
        if wait is not None:
            return wait
        if attempt.model.fallback is None or isinstance(error, Overflow):
            raise error
        self._gateway.model, self._failures, self._output = attempt.model.fallback, 0, None
        self._mended.clear()
        return 0

    def _backoff(self, error: ModelError, model: Model) -> float | None:
        self._failures += 1
        retries = model.settings.retries
        if error.category in _NOT_CONNECTED or error.category in _NUDGES:
            retries = min(retries, 2)
        elif error.category not in _PASSING:
            return None
        if self._failures > retries:
            return None
        if error.category in _NUDGES:
            self._nudge = _NUDGES[error.category]
            return 0
        wait = error.retry_after
        if wait is None:
            wait = min(8, FIRST_WAIT * 2 ** (self._failures - 1)) * random.uniform(0.75, 1.25)
        late = time.monotonic() + wait >= self._gateway.scope.deadline
        if error.retry_after is not None and (wait > MAX_WAIT or late):
            error.args = (f"{error} (it asks for a wait of {wait:,.0f} s)",)
            return None
        return 0 if late else wait

    async def _mend(self, error: ModelError, attempt: Attempt) -> bool:
        """Change what was refused, where that loses nothing that the answer rests on."""
        model, request = attempt.model, attempt.request
        if isinstance(error, Overflow):
            model.learned_window = error.window or model.learned_window
            return self._lower_output(error, attempt)
        if error.category == "media" and _has_media(request.messages):
            return _may_drop_media(request.messages) and await self._drop("media")
        if error.category == "not_found" and "rs_" in error.body:  # A reasoning item, by its id.
            return await self._drop_thinking(request)
        if error.category not in ("bad_request", "media"):  # A schema may mention an image.
            return False
        if (change := model.route.codec.adapt(error.body)) and change not in self._mended:
            self._mended.add(change)
            self._gateway.transcripts.pop(model, None)
            return True
        if request.output is not None and _BAD_SCHEMA.search(error.body):
            model.native_output = False
            return True
        if _BAD_LIMIT.search(error.body) and model.settings.max_tokens is None:
            numbers = map(int, re.findall(r"(?<![\w.-])\d{4,6}(?![\w-])", error.body))
            if most := max((n for n in numbers if 1024 <= n < attempt.max_tokens), default=0):
                model.learned_output, self._output = most, self._output and most
                return True
        return bool(_BAD_THINKING.search(error.body)) and await self._drop_thinking(request)

    async def _drop_thinking(self, request: Request) -> bool:
        thought = any(isinstance(b, Thinking) for each in request.messages for b in each.blocks)
        return thought and await self._drop("thinking")

    def _lower_output(self, error: Overflow, attempt: Attempt) -> bool:
        """The prompt may fit by itself, and only the output limit be too much for the window."""
        input = error.input or (attempt.size.likely if _WITH_OUTPUT.search(error.body) else None)
        if error.window is None or input is None:
            return False
        room = error.window - input
        if "room" in self._mended or (error.input is None and room >= attempt.max_tokens):
            room = min(room, attempt.max_tokens // 2)
        if not _LEAST_ROOM <= room < attempt.max_tokens:
            return False
        self._output = room
        self._mended.add("room")
        return True

    async def _drop(self, what: str) -> bool:
        if self._what.aside is None:
            await self._gateway.record(Dropped("media" if what == "media" else "thinking"))
        return self._what.aside is None


def _may_drop_media(messages: Sequence[Message]) -> bool:
    """Not if the latest prompt has some: the model would answer about what it never saw."""
    prompts = (m for m in reversed(messages) if m.role == "user" and not (m.synthetic or m.results))
    return not any(isinstance(block, Media) for block in next(prompts, messages[0]).blocks)


def _has_media(messages: Sequence[Message]) -> bool:
    return any(
        isinstance(block, Media) or (isinstance(block, ToolResult) and block.media)
        for message in messages
        for block in message.blocks
    )
