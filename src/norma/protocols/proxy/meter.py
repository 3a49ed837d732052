"""The proxy in front of an ACP agent, for as long as its session keeps the program."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from ...budgets.bounds import NOTHING
from ...core.events import Event
from ...core.failures import Failure, ModelError, SetupError
from ...core.messages import ToolCall
from ...gateway.expense import Expense
from ...gateway.gateway import Gateway
from ...models.billing import Bill
from .. import log
from ..kept import Kept
from .launch import CommandToCap, ProxiedCommand
from .metered import BY, MeteredRun
from .refusals import as_said

_QUOTED = 60
"""An answer that has so many characters from the start of a refusal is that refusal."""


class _Post:
    """A session's proxy. Its address stays the same, so the program need not start anew."""

    def __init__(self) -> None:
        self._kept: Kept[ProxiedCommand] | None = None

    async def proxied(self, command: CommandToCap) -> ProxiedCommand:
        if self._kept is None or self._kept.over:
            self._kept = Kept(command.proxied, self)
        return await self._kept.get()

    async def __aenter__(self) -> None: ...

    async def __aexit__(self, *exc_info: object) -> None:
        if self._kept is not None:
            await self._kept.close()


@asynccontextmanager
async def metered(command: CommandToCap, gateway: Gateway) -> AsyncIterator[ProxiedCommand]:
    """The run ends when the money does, or when the agent is seen to work without the proxy."""
    proxied = await gateway.kit.get(_Post).proxied(command)
    stop = asyncio.timeout(None)

    def end() -> None:
        if working and not stop.expired():
            stop.reschedule(0)

    def watch(event: Event) -> None:
        if isinstance(event, ToolCall) and not metered.passed:
            end()

    metered, working = MeteredRun(gateway, end), True
    try:
        async with proxied.proxy.metered(metered), stop:
            try:
                with gateway.watched_by(watch):
                    yield proxied
            finally:
                working = False
    except TimeoutError:
        if not stop.expired():
            raise
    except ModelError:
        if not (_failure(metered) or (proxied.network.refused and not metered.passed)):
            raise
    if failure := _failure(metered):
        raise failure
    for refusal in metered.refusals:
        log.warning("an ask of %s was refused: %s", gateway.name, refusal)
    for remark in metered.remarks:
        log.warning("%s: %s", gateway.name, remark)
    if stop.expired() or not metered.passed:
        raise await _unmetered(gateway, proxied)


def _failure(metered: MeteredRun) -> Failure | None:
    """An agent may well end its turn as if all were fine, with our refusal as its answer."""
    answer = metered.gateway.state.run.text
    for refusal in metered.refusals.values():
        if not metered.passed or as_said(refusal)[:_QUOTED] in answer:
            return metered.short_of_money or metered.blocked or refusal
    return metered.short_of_money or metered.blocked


async def _unmetered(gateway: Gateway, proxied: ProxiedCommand) -> SetupError:
    """What it spent is unknown, which is not the same as nothing."""
    expense = await Expense.open(gateway, gateway.name, NOTHING, by=BY, priced=False)
    await expense.settle(Bill(None))
    refused = " or ".join(proxied.network.refused)
    tried = f" (it tried {refused}, which was refused)" if refused else ""
    return SetupError(
        f"{gateway.name} did not send its asks to the metering proxy{tried}, so a cost limit "
        "cannot hold: set it to use OPENAI_BASE_URL, ANTHROPIC_BASE_URL or "
        "GOOGLE_GEMINI_BASE_URL, or limit its time or turns instead"
    )
