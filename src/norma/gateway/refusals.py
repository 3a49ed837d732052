"""Changing a request that was refused, where that loses nothing that the answer rests on."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Literal

from ..budgets.bounds import FLOOR
from ..core.failures import ModelError, Overflow
from ..core.messages import Media, Message, SearchBlock, Thinking, ToolResult
from ..journal.facts import Dropped
from ..models.lessons import ABOUT_LIMIT, ABOUT_OLD_THINKING, Lessons, affordable, complaint_of
from ..models.model import Model
from .attempt import Attempt, OutputLimits
from .gateway import Gateway

_LEAST_ROOM = 256
_COUNTS_OUTPUT = re.compile(rf"{ABOUT_LIMIT.pattern}|output tokens", re.IGNORECASE)
_ABOUT_REASONING = re.compile(r"reasoning(?!_content)", re.IGNORECASE)
_ASKS_FOR_RESPONSES = re.compile(r"/responses\b|responses (api|endpoint)", re.IGNORECASE)


class RefusalMender:
    """Mends the requests of one ask to one model. No form of request is tried twice."""

    def __init__(self, gateway: Gateway, model: Model, *, is_aside: bool) -> None:
        self._gateway = gateway
        self.model = model
        self._is_aside = is_aside
        self.route = self._route_before = model.route
        """The way to ask: the model's own as the ask began, or that with lessons on trial."""
        self.limits = OutputLimits()
        self._tried: list[Lessons] = []
        self._complaint: str | None = None
        self._refusal_of_chat: ModelError | None = None

    def keep_lessons(self) -> None:
        """The server took the latest request, so the model is asked that way from now on."""
        if self._tried:
            self.model.learn(self.route.codec.lessons)

    def to_report(self, error: ModelError) -> ModelError:
        """That a server has no Responses says less than why it refused Chat Completions."""
        if self._refusal_of_chat is not None and error.category == "not_found":
            return self._refusal_of_chat
        return error

    async def mend(self, error: ModelError, attempt: Attempt) -> bool:
        """Whether the request has been changed, so that it is worth sending again."""
        messages = attempt.request.messages
        if isinstance(error, Overflow):
            self.model.learned_window = error.window or self.model.learned_window
            return self._lower_output(error, attempt)
        if error.category in ("quota", "rate_limit"):
            return self._ask_for_less(error, attempt)
        if error.category == "media" and _has_media(messages):
            return _may_drop_media(messages) and await self._drop("media")
        if error.category == "not_found" and "rs_" in error.body:  # A reasoning item, by its id.
            return await self._drop_thinking(messages)
        complaint = complaint_of(error)
        wants_responses = bool(_ASKS_FOR_RESPONSES.search(complaint))
        if error.category in ("bad_request", "not_found") and wants_responses:
            return self._try_responses(error)
        if error.category not in ("bad_request", "media"):  # A schema may mention an image.
            return False
        if ABOUT_OLD_THINKING.search(complaint) and await self._drop_thinking(messages):
            return True
        if complaint == self._complaint:  # What was left out last was not the cause.
            self.route = self._route_before
        self._complaint = complaint
        if any(map(self._try, self._suggested(complaint, attempt))):
            return True
        if _ABOUT_REASONING.search(complaint) and await self._drop_thinking(messages):
            return True
        may_be_the_tools = not self.model.rules.chat_tools_while_thinking
        return bool(attempt.request.setup.tools) and may_be_the_tools and self._try_responses(error)

    def _suggested(self, complaint: str, attempt: Attempt) -> Iterator[Lessons]:
        codec = self.route.codec
        yield codec.lessons.on_form(complaint)
        yield from codec.lessons.on_options(complaint, codec.options(attempt.request))
        if self.model.settings.max_tokens is None:
            yield codec.lessons.on_limit(complaint, attempt.max_tokens)

    def _try(self, lessons: Lessons) -> bool:
        if lessons in (*self._tried, self.route.codec.lessons):
            return False
        self._tried += [self.route.codec.lessons, lessons]
        self._route_before = self.route
        self.route = self.route.having_learned(lessons, self.model.settings)
        return True

    def _ask_for_less(self, error: ModelError, attempt: Attempt) -> bool:
        """Some providers count the whole output limit against credit, or against a rate."""
        most = affordable(error, attempt.max_tokens)
        if self.model.settings.max_tokens or most is None or not FLOOR <= most < attempt.max_tokens:
            return False
        self.limits.allowed = most
        return True

    def _try_responses(self, refusal: ModelError) -> bool:
        """Only `openai:` with an address of the user's leaves the format open."""
        if self.model.provider != "openai" or self.model.settings.base_url is None:
            return False
        self._refusal_of_chat = self._refusal_of_chat or refusal
        return self._try(replace(self.route.codec.lessons, responses=True))

    def _lower_output(self, error: Overflow, attempt: Attempt) -> bool:
        """The prompt may fit by itself, and only the output limit be too much for the window."""
        input = error.input
        if input is None and _COUNTS_OUTPUT.search(error.body):
            input = attempt.size.likely
        if error.window is None or input is None:
            return False
        room = error.window - input
        if self.limits.room is not None or (error.input is None and room >= attempt.max_tokens):
            room = min(room, attempt.max_tokens // 2)
        if not _LEAST_ROOM <= room < attempt.max_tokens:
            return False
        self.limits.room = room
        return True

    async def _drop_thinking(self, messages: Sequence[Message]) -> bool:
        blocks = (block for each in messages for block in each.blocks)
        thought = any(isinstance(block, Thinking | SearchBlock) for block in blocks)
        return thought and await self._drop("thinking")

    async def _drop(self, what: Literal["thinking", "media"]) -> bool:
        if self._is_aside:
            return False
        await self._gateway.record(Dropped(what))
        return True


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
