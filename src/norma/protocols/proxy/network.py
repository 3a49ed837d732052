"""Refusing a program's direct connections to providers, while all others pass.

`HTTPS_PROXY`, `HTTP_PROXY` and `ALL_PROXY` name a proxy that does so. It reaches other hosts
through the user's own, if there is one. A private network leaves the program no other way out. An
open one holds only for programs that heed the variables.

Providers are the hosts of OpenAI, Anthropic, Google, Azure, Bedrock, OpenRouter, Copilot and some
twenty others (`PROVIDER_HOST` in `catalog/providers.py`). So is each server that the metering proxy
forwards to, except one on loopback that only an agent's config names.

A private network shares TCP servers on loopback both ways, within a quarter of a second of their
start.
"""

import asyncio
import subprocess
from collections.abc import AsyncIterator, Mapping, Sequence
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from pathlib import Path
from typing import Literal

from ...catalog.providers import PROVIDER_HOST
from ...system.addresses import AddressGuard, HostPort
from ...system.host_proxy import HostProxy
from ...system.private_network import NoPrivateNetwork, PrivateNetwork
from ...system.relaying import Streams
from ...system.threads import in_thread
from .metered import start
from .server import Proxy
from .upstreams import PROVIDERS

NetworkKind = Literal["private", "open"]

_LOOPBACK = "localhost,127.0.0.1,::1"
_LOOK_EVERY = 0.25
_MOST_REFUSED = 20
_LISTENING = "0A"
_REACHED_ON_LOOPBACK = {
    "0100007F": ["127.0.0.1"],
    "00000000": ["127.0.0.1"],
    "00000000000000000000000001000000": ["::1"],
    "0000000000000000FFFF00000100007F": ["127.0.0.1"],
    "0" * 32: ["127.0.0.1", "::1"],
}
"""By a server's address as Linux lists it."""


class ProgramNetwork:
    """The network that one capped program runs on."""

    def __init__(self, metering: Proxy, env: Mapping[str, str]) -> None:
        self.variables: dict[str, str] = {}
        self.refused: dict[str, None] = {}
        """The providers that the program tried to reach directly."""
        self.not_private: str | None = None
        """Why it is open, although it was to be private."""
        self.went_around = False
        """Once closed: whether a connection failed because it did not use the proxy."""
        self._env = env
        self._metering = metering
        self._private: PrivateNetwork | None = None
        self._proxy = HostProxy(self._refusal, guard=AddressGuard(allowed=bool), env=env)
        self._forwarded: set[HostPort] = set()
        self._exposed: dict[int, int] = {}

    def command(self, argv: Sequence[str]) -> list[str]:
        """`argv` as it runs on this network. It also needs `variables`."""
        return self._private.command(argv) if self._private else list(argv)

    @asynccontextmanager
    async def opened(self, kind: NetworkKind) -> AsyncIterator[None]:
        """Serve it for a block. Where no private one can be made, it is open."""
        async with AsyncExitStack() as stack:
            if kind == "private":
                try:
                    self._private = stack.enter_context(
                        await in_thread(PrivateNetwork, self._proxy)
                    )
                except NoPrivateNetwork as problem:
                    self.not_private = str(problem)
            if self._private is None:
                await stack.enter_async_context(self._open())
            else:
                self.variables = self._private.variables
                port = await self._metering.listen_inside(self._private)
                self._forwarded.add(HostPort("127.0.0.1", port))
                await stack.enter_async_context(self._sharing_loopback(self._private))
            yield

    def _refusal(self, target: HostPort) -> str | None:
        # What an agent's config names on loopback is mostly a free model, for others to use too.
        known = (
            HostPort.of(each.endpoint.base)
            for name, each in self._metering.upstreams.by_name.items()
            if name in PROVIDERS or not each.endpoint.is_loopback
        )
        if not (PROVIDER_HOST.fullmatch(target.host) or any(_same(target, each) for each in known)):
            return None
        name = str(target).removesuffix(":443")
        if len(self.refused) < _MOST_REFUSED:
            self.refused[name] = None
        return (
            f"norma: a direct connection to {name} would go around the cost limit: use "
            "OPENAI_BASE_URL, ANTHROPIC_BASE_URL or GOOGLE_GEMINI_BASE_URL"
        )

    @asynccontextmanager
    async def _open(self) -> AsyncIterator[None]:
        connections: set[asyncio.Task[None]] = set()

        def connected(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
            start(self._proxy.serve(Streams(reader, writer)), connections)

        server = await asyncio.start_server(connected, "127.0.0.1", 0)
        url = f"http://127.0.0.1:{server.sockets[0].getsockname()[1]}"
        direct = self._env.get("no_proxy") or self._env.get("NO_PROXY") or "*"
        names = dict.fromkeys(["http_proxy", "https_proxy", "all_proxy"], url)
        names["no_proxy"] = _LOOPBACK if direct == "*" else f"{direct},{_LOOPBACK}"
        self.variables = names | {name.upper(): value for name, value in names.items()}
        self.variables["NODE_USE_ENV_PROXY"] = "1"
        try:
            yield
        finally:
            server.close()
            for task in connections:
                task.cancel()
            await asyncio.gather(*connections, return_exceptions=True)

    @asynccontextmanager
    async def _sharing_loopback(self, network: PrivateNetwork) -> AsyncIterator[None]:
        """Servers on this machine's loopback address appear inside, and the program's outside."""
        # Linux shows a network's sockets only under a process that is in it.
        inside = await asyncio.create_subprocess_exec(
            *network.command(["/bin/sh", "-c", "echo; read -r _"]),
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            start_new_session=True,
        )
        assert inside.stdin and inside.stdout
        tables = Path(f"/proc/{inside.pid}/net")

        async def keep_up() -> None:
            while True:
                await asyncio.sleep(_LOOK_EVERY)
                await in_thread(self._share, network, tables)

        try:
            await inside.stdout.readline()
            await in_thread(self._share, network, tables)
            task = asyncio.create_task(keep_up())
            try:
                yield
            finally:
                task.cancel()
                await asyncio.gather(task, return_exceptions=True)
                self.went_around = _had_no_route(tables)
        finally:
            inside.stdin.close()
            await inside.wait()

    def _share(self, network: PrivateNetwork, tables: Path) -> None:
        ours = {network.proxy_port, *(each.port for each in self._forwarded)}
        for port in {each.port for each in _servers(tables)} - ours - self._exposed.keys():
            with suppress(OSError, NoPrivateNetwork):
                self._exposed[port] = network.expose(port)
        for server in _servers(Path("/proc/self/net")) - self._forwarded:
            if server.port not in self._exposed.values():
                with suppress(OSError, NoPrivateNetwork):  # The program has that port.
                    network.forward(server)
                    self._forwarded.add(server)


def _same(one: HostPort, other: HostPort | None) -> bool:
    if other is None or one.port != other.port:
        return False
    return one.host == other.host or (one.is_loopback and other.is_loopback)


def _servers(tables: Path) -> set[HostPort]:
    """Where a network's TCP servers can be reached on its loopback address."""
    found = set()
    for name in ("tcp", "tcp6"):
        with suppress(OSError), (tables / name).open(encoding="ascii") as table:
            for line in list(table)[1:]:
                _, local, _, state, *_ = line.split(maxsplit=4)
                address, _, port = local.partition(":")
                if state == _LISTENING:
                    hosts = _REACHED_ON_LOOPBACK.get(address, [])
                    found |= {HostPort(host, int(port, 16)) for host in hosts}
    return found


def _had_no_route(tables: Path) -> bool:
    """Whether a packet was meant for another machine, or for a resolver that is not there."""
    counts: dict[str, str] = {}
    with suppress(OSError):
        lines = [line.split() for line in (tables / "snmp").read_text().splitlines()]
        for names, values in zip(lines[::2], lines[1::2], strict=False):
            counts |= dict(zip(names, values, strict=False))
    return any(counts.get(name, "0") != "0" for name in ("OutNoRoutes", "NoPorts"))
