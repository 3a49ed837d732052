"""An ask, with its retries and its fallback. Each try is held, recorded and paid for."""

import asyncio
import logging
import random
import time
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass

from ..budgets.ledger import Scope
from ..core.events import Retry
from ..core.failures import ModelError, Overflow
from ..core.messages import Json, Message, ToolCall, Usage, note
from ..journal.facts import ReplyEnding
from ..models.model import Model
from ..models.pacing import MAX_WAIT
from ..models.request import Request, Setup
from .attempt import Attempt, TooShort
from .gateway import Gateway
from .refusals import RefusalMender

FIRST_WAIT = 0.5
_UNCOUNTED_REFUSALS = 10
"""The most 429s that use up none of an ask's retries, because other asks were getting through."""

_log = logging.getLogger("norma")

_PASSING = ("rate_limit", "server", "timeout", "reset", "closed", "cut", "malformed", "stall")
_NOT_CONNECTED = ("dns", "refused", "unreachable")
_NO_RESPONSE = (*_NOT_CONNECTED, "tls", "timeout", "reset", "closed")
_NUDGES = {
    "empty": "Your last reply was empty. Give your answer, or call a tool.",
    "repetition": "Your last reply was stopped, because it repeated one passage. Answer afresh.",
    "reasoning_budget": "You thought for too long. Think briefly, then answer.",
}


@dataclass
class AskRequest:
    """What is asked of a model, beyond the conversation so far."""

    setup: Setup
    output: Json | None = None
    """The answer's schema, for a provider that can enforce it."""
    may_call: bool = True
    must_call: str | None = None
    aside: tuple[str, Sequence[Message]] | None = None
    """What it is for and what it sends, if it is not the conversation's next turn."""
    on_call: Callable[[ToolCall], object] | None = None
    """Told of each whole call while the reply still streams."""
    on_void: Callable[[], Awaitable[object]] | None = None
    """Awaited when a try has come to nothing, before the next."""
    on_usage: Callable[[Usage], object] | None = None
    """Told of what each try used, if that was reported."""


async def ask(gateway: Gateway, model: Model, what: AskRequest) -> tuple[Message, ReplyEnding]:
    """The reply, which is in the journal by now, and why it stops where it does.

    Raises:
        ModelError: No try, with any fallback, brought a usable reply.
        OverBudget: The next try does not fit under a cap, or a cap cut the reply twice.
    """
    if what.aside is None:
        model = gateway.model_awaited(model)
    return await _Tries(gateway, model, what).run()


class _Tries:
    def __init__(self, gateway: Gateway, model: Model, what: AskRequest) -> None:
        self._gateway = gateway
        self._what = what
        self._nudge: str | None = None
        self._start_with(model)

    def _start_with(self, model: Model) -> None:
        self._mender = RefusalMender(self._gateway, model, is_aside=self._what.aside is not None)
        self._backoff = Backoff(model, self._gateway.scope)

    async def run(self) -> tuple[Message, ReplyEnding]:
        gateway, what = self._gateway, self._what
        while True:
            attempt = self._kind_of_attempt()(
                gateway,
                self._mender.model,
                self._request(),
                aside=None if what.aside is None else what.aside[0],
                limits=self._mender.limits,
                on_call=what.on_call,
                on_usage=what.on_usage,
                nudge=self._nudge,
            )
            try:
                reply = await attempt.run()
            except TooShort as cut:
                await self._void()
                self._allow_more(cut, attempt)
                why = str(cut)
                wait = 0.0
            except ModelError as error:
                await self._void()
                why = error.cause
                wait = await self._recover(error, attempt)
            else:
                self._mender.keep_lessons()
                return reply
            name = self._mender.model.name
            _log.info("asking %s in %.1f s, because %s", name, wait, why)
            if what.aside is None:
                gateway.emit(Retry(why, wait, name))
            await asyncio.sleep(wait)

    def _kind_of_attempt(self) -> type[Attempt]:
        gateway = self._gateway
        awaited = gateway.state.awaited
        collects = awaited is not None and awaited.model == self._mender.model.name
        if self._what.aside is not None or not (gateway.batched or collects):
            return Attempt
        from .batched import BatchedAttempt

        return BatchedAttempt

    async def _void(self) -> None:
        if self._what.on_void is not None:
            await self._what.on_void()

    def _request(self) -> Request:
        what, route = self._what, self._mender.route
        codec = route.codec
        messages = self._gateway.state.messages if what.aside is None else what.aside[1]
        if self._nudge is not None:
            messages = [*messages, note(self._nudge)]
        # On most compatible servers a schema becomes a grammar, which leaves no way to call a tool.
        offers_tools = what.setup.tools and what.may_call
        takes_both = codec.official and codec.rules.schema_with_tools
        is_native = "schema" not in codec.lessons.without and (takes_both or not offers_tools)
        return Request(
            what.setup,
            messages,
            output=what.output if is_native and not what.must_call else None,
            may_call=what.may_call,
            must_call=what.must_call if codec.can_require_calls else None,
            route=route,
        )

    def _allow_more(self, cut: TooShort, attempt: Attempt) -> None:
        """A reply that Norma's own limit cut is asked for once more. Raises after that."""
        self._mender.keep_lessons()
        limits = self._mender.limits
        if limits.cut is None and limits.room is None:
            limits.cut = cut
            return
        if limits.room is None and attempt.is_limited_by_money:
            raise attempt.over_budget(cut) from None
        raise attempt.model.explain(Overflow("the window has no room left for the reply"))

    async def _recover(self, error: ModelError, attempt: Attempt) -> float:
        """Seconds to wait before the next try. Raises if there is to be none."""
        model = attempt.model
        if await self._mender.mend(error, attempt):
            return 0
        error = self._mender.to_report(error)
        wait = self._backoff.after(error)
        if error.category in _NO_RESPONSE and error.status is None:
            model.route.endpoint.connection = "disconnected" if wait is None else "reconnecting"
        if wait is not None:
            self._nudge = _NUDGES.get(error.category, self._nudge)
            return wait
        if model.fallback is None or isinstance(error, Overflow):
            raise error
        self._gateway.fall_back(model)
        self._start_with(model.fallback)
        return 0


class Backoff:
    """Whether, and how soon, one request to a model is tried again."""

    def __init__(self, model: Model, scope: Scope) -> None:
        self._model = model
        self._scope = scope
        self._failures = self._uncounted = 0
        self._accepted_before: int | None = None

    def after(self, error: ModelError) -> float | None:
        """Count a failure, and give the seconds to wait. None if there is to be no other try."""
        if error.category == "rate_limit":
            self._excuse_refusal(self._model.pace.accepted)
        retries = self._model.settings.retries + self._uncounted
        self._failures += 1
        if error.category in _NOT_CONNECTED or error.category in _NUDGES:
            retries = min(retries, 2)
        elif not _may_pass(error):
            return None
        if self._failures > retries:
            return None
        if error.category in _NUDGES:
            return 0
        wait = error.retry_after
        if wait is None:
            wait = min(8, FIRST_WAIT * 2 ** (self._failures - 1)) * random.uniform(0.75, 1.25)
        late = time.monotonic() + wait >= self._scope.deadline
        if error.retry_after is not None and (wait > MAX_WAIT or late):
            error.cause += f" (it asks for a wait of {wait:,.0f} s)"
            return None
        return 0 if late else wait

    def _excuse_refusal(self, accepted: int) -> None:
        """If the provider took other asks since this one's last 429, its turn will come."""
        if self._accepted_before not in (None, accepted):
            self._uncounted = min(self._uncounted + 1, _UNCOUNTED_REFUSALS)
        self._accepted_before = accepted


def _may_pass(error: ModelError) -> bool:
    """Whether the same request could work later. The server's own word on that stands."""
    if error.should_retry is not None and not isinstance(error, Overflow):
        return error.should_retry
    return error.category in _PASSING
