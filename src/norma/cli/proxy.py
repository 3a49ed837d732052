"""`norma proxy`."""

from __future__ import annotations

import math
import os
from typing import TYPE_CHECKING, Any

import click

from ..core.failures import SetupError
from .cap import rate_options, rates_of, say

if TYPE_CHECKING:
    from ..protocols.proxy.service.server import ProxyService

_USUAL_ALERTS = (80.0, 100.0)


@click.command()
@click.option("--host", default="127.0.0.1", show_default=True, help="The address to listen on.")
@click.option("--port", type=click.IntRange(0, 65535), default=8788, help="[default: 8788]")
@rate_options
@click.option(
    "--webhook",
    metavar="URL",
    envvar="NORMA_PROXY_WEBHOOK",
    show_envvar=True,
    help="Is sent JSON when a budget passes a share of its limit.",
)
@click.option(
    "--alert-at",
    "percents",
    multiple=True,
    type=click.FloatRange(0, 100, min_open=True),
    metavar="PERCENT",
    help="Such a share, where 100 is when a budget first refuses an ask. It may be repeated. "
    "[default: 80 and 100]",
)
@click.option(
    "--drain",
    type=click.FloatRange(0),
    default=120,
    metavar="SECONDS",
    help="How long requests in flight may go on after SIGTERM. A second signal ends the wait. "
    "[default: 120]",
)
@click.option("--journal", metavar="FILE|URL", help="Where keys, budgets and asks are kept.")
def proxy(
    host: str,
    port: int,
    prices: tuple[str, ...],
    vouched: tuple[str, ...],
    webhook: str | None,
    percents: tuple[float, ...],
    drain: float,
    **given: Any,
) -> None:
    """Hold the providers' keys for a team, and keep each of `norma keys` to its budget.

    It forwards to each provider that has a key or an address in the usual variables, such as
    OPENAI_API_KEY. It runs on Linux and macOS.
    """
    import asyncio
    import logging

    from ..journal.opening import open_journal
    from ..protocols.proxy.service.server import ProxyService
    from ..protocols.proxy.service.webhook import Webhook
    from .assembly import Flags

    if percents and not webhook:
        raise SetupError("--alert-at needs somewhere to send its alerts: give --webhook URL")
    if any(map(math.isnan, (drain, *percents))):
        raise SetupError("--drain and --alert-at take a number, such as 80")
    if not host.strip():  # It would mean every address.
        raise SetupError("--host is empty: give an address, such as 127.0.0.1 or 0.0.0.0")
    flags = Flags.of(**given)
    journal = open_journal(flags.journal_place())
    shares = [percent / 100 for percent in percents or _USUAL_ALERTS]
    hook = Webhook(webhook.strip(), shares) if webhook else None
    env = {**flags.config.env, **os.environ}
    service = ProxyService(journal, env, rates_of(flags, prices, vouched), hook)

    class Saying(logging.Handler):
        def emit(self, record: logging.LogRecord) -> None:
            say(self.format(record))

    log = logging.getLogger("norma")
    if not log.isEnabledFor(logging.DEBUG):
        log.setLevel(logging.INFO)
        log.addHandler(Saying())
    asyncio.run(_serve(service, host, port, drain))


async def _serve(service: ProxyService, host: str, port: int, drain: float) -> None:
    """The first signal drains, and a second one ends the wait."""
    import asyncio
    import signal

    from ..system.addresses import HostPort

    signals: asyncio.Queue[int] = asyncio.Queue()
    for number in (signal.SIGTERM, signal.SIGINT):
        asyncio.get_running_loop().add_signal_handler(number, signals.put_nowait, number)
    async with service.listening(host, port) as bound:
        address = HostPort(host, bound)
        say(f"listening on http://{address}, for {', '.join(service.upstreams)}")
        if not address.is_loopback:
            say("keys and prompts reach it as plain HTTP: put it behind a server that speaks TLS")
        await signals.get()
        say("stopping, once the requests in flight have ended")
        either = [asyncio.create_task(each) for each in (service.drain(drain), signals.get())]
        await asyncio.wait(either, return_when=asyncio.FIRST_COMPLETED)
        for task in either:
            task.cancel()
