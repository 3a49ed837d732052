"""All that stands between a command and its providers: the proxy, the pointing and the network."""

import tempfile
from collections.abc import AsyncIterator, Mapping, Sequence
from contextlib import asynccontextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from ...core.messages import Json
from ...system.threads import in_thread
from . import agents
from .agents.base import AgentSetup
from .network import NetworkKind, ProgramNetwork
from .pricing import Rates
from .server import Proxy


class ProxiedCommand(NamedTuple):
    """How to start a command so that its asks are metered."""

    proxy: Proxy
    network: ProgramNetwork
    argv: list[str]
    variables: dict[str, str]
    """To set over its environment."""
    meta: Json
    """For the `_meta` of an ACP session."""
    agent: str | None
    """Which of the common agents it is, if any."""


@dataclass(frozen=True)
class CommandToCap:
    """A command as it would have been started.

    Its `network` is private unless it says otherwise. But the common agents heed `HTTPS_PROXY`,
    and their commands need such things as ssh, so theirs is open.
    """

    argv: Sequence[str]
    env: Mapping[str, str]
    cwd: Path
    rates: Rates
    network: NetworkKind | None = None

    @asynccontextmanager
    async def proxied(self) -> AsyncIterator[ProxiedCommand]:
        """Serve its proxy and its network for a block."""
        async with Proxy(self.env, self.rates).listening() as proxy:
            upstreams = proxy.upstreams
            with tempfile.TemporaryDirectory(prefix="norma-cap-") as folder:
                setup = AgentSetup(upstreams, self.env, self.cwd, Path(folder))
                pointed = await in_thread(agents.point, self.argv, setup)
                network = ProgramNetwork(proxy, self.env)
                usual: NetworkKind = "open" if pointed.agent else "private"
                async with network.opened(self.network or usual):
                    own = {name: upstreams.masked(text) for name, text in pointed.variables.items()}
                    yield ProxiedCommand(
                        proxy=proxy,
                        network=network,
                        argv=network.command([upstreams.masked(word) for word in pointed.argv]),
                        variables=upstreams.variables() | own | network.variables,
                        meta=pointed.meta,
                        agent=pointed.agent,
                    )
