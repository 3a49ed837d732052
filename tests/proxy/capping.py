"""A proxy in this process, under a cap, and the requests that tests send it."""

from contextlib import asynccontextmanager
from pathlib import Path
from types import SimpleNamespace

import aiohttp
from provider import PRICE

from norma import Budget, Permissions
from norma.gateway.gateway import Gateway
from norma.journal.opening import open_journal
from norma.journal.writer import Writer
from norma.protocols.proxy.metered import MeteredRun
from norma.protocols.proxy.pricing import Rates
from norma.protocols.proxy.server import Proxy

CHAT, RESPONSES = "/openai/v1/chat/completions", "/openai/v1/responses"
MESSAGES, GEMINI = "/anthropic/v1/messages", "/gemini/v1beta/models/gemini-2.5-pro:generateContent"
HI = [{"role": "user", "content": "Hi"}]
PLAIN = {
    CHAT: {"model": "gpt-5", "messages": HI},
    RESPONSES: {"model": "gpt-5", "input": "Hi"},
    MESSAGES: {"model": "claude-sonnet-4-5", "messages": HI, "max_tokens": 50_000},
    GEMINI: {"contents": [{"parts": [{"text": "Hi"}]}]},
}
LISTED, GIVEN = Rates(), Rates({"*": PRICE})


@asynccontextmanager
async def capped(biller, cost=1, rates=GIVEN, env=None):
    writer = await Writer.open(open_journal(None), "s")
    scope = Budget(cost=cost).open()
    metered = MeteredRun(
        Gateway(writer=writer, scope=scope, name="test", permissions=Permissions(), root=Path())
    )
    async with (
        Proxy(biller.env | (env or {}), rates).listening() as proxy,
        aiohttp.ClientSession() as http,
        proxy.metered(metered),
    ):
        base = proxy.upstreams.address

        def send(path, fields=(), **options):
            body = {} if "data" in options else {"json": PLAIN.get(path, {}) | dict(fields)}
            return http.post(base + path, **body, **options)

        async def post(*args, **options):
            async with send(*args, **options) as reply:
                return reply.status, await reply.text()

        yield SimpleNamespace(
            env=proxy.upstreams.variables(),
            metered=metered,
            scope=scope,
            spend=writer.state.run.spend,
            journal=writer.journal,
            http=http,
            base=base,
            send=send,
            post=post,
        )


def saying(block):
    return {"messages": [{"role": "user", "content": [block]}]}
