"""The proxy in front of an ACP agent, for as long as its session keeps the program."""

import asyncio
import secrets
import time
from collections.abc import AsyncIterator, Mapping
from contextlib import asynccontextmanager

from ...core.events import Event
from ...core.failures import ModelError, SetupError
from ...core.messages import ToolCall
from ...gateway.gateway import Gateway
from ...journal.facts import Asked, Settled
from .. import log
from ..kept import Kept
from .passage import BY
from .pricing import Rates
from .server import Proxy, Shift


class _Post:
    """A session's proxy. Its address stays the same, so the program need not start anew."""

    def __init__(self) -> None:
        self._kept: Kept[Proxy] | None = None

    async def proxy(self, env: Mapping[str, str], rates: Rates) -> Proxy:
        if self._kept is None or self._kept.over:
            self._kept = Kept(Proxy(env, rates).listening, self)
        return await self._kept.get()

    async def __aenter__(self) -> None: ...

    async def __aexit__(self, *exc_info: object) -> None:
        if self._kept is not None:
            await self._kept.close()


@asynccontextmanager
async def metered(
    env: Mapping[str, str], rates: Rates, gateway: Gateway
) -> AsyncIterator[Mapping[str, str]]:
    """The run ends when the money does, or when the agent is seen to work without the proxy."""
    proxy = await gateway.kit.get(_Post).proxy(env, rates)
    stop, emit = asyncio.timeout(None), gateway.emit

    def end() -> None:
        if working and not stop.expired():
            stop.reschedule(0)

    def watch(event: Event) -> None:
        if isinstance(event, ToolCall) and not shift.passed:
            end()
        emit(event)

    shift, working = Shift(gateway, end), True
    gateway.emit = watch
    try:
        async with proxy.shift(shift), stop:
            try:
                yield proxy.variables
            finally:
                working = False
    except TimeoutError:
        if not stop.expired():
            raise
    except ModelError:
        if not (shift.over_budget or shift.blocked or (shift.refusals and not shift.passed)):
            raise
    finally:
        gateway.emit = emit
    await _judge(shift, stop.expired())


async def _judge(shift: Shift, stopped: bool) -> None:
    """An agent may well end its turn as if all were fine, after its ask was refused."""
    gateway, first = shift.gateway, next(iter(shift.refusals.values()), None)
    if failure := shift.over_budget or shift.blocked or (None if shift.passed else first):
        raise failure
    for refusal in shift.refusals:
        log.warning("an ask of %s was refused: %s", gateway.model.name, refusal)
    if stopped or not shift.passed:
        ask = secrets.token_hex(12)
        gateway.scope.hold(lambda _: 0, time.monotonic()).settle(None)
        await gateway.account(Asked(ask, gateway.model.name, None, 0, BY))
        await gateway.account(Settled(ask, None, True))
        raise SetupError(
            f"{gateway.model.name} did not send its asks to the metering proxy, so a cost limit "
            "cannot hold: set it to use OPENAI_BASE_URL, ANTHROPIC_BASE_URL or "
            "GOOGLE_GEMINI_BASE_URL, or limit its time or turns instead"
        )
