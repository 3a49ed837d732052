"""The network that a session's sandboxed commands share.

A refused host is put to the user once the command has ended, as a call named `Network` with `hosts`
and `command` in its input. A yes holds for the session, as does a no. The model is told, and the
command is not run again unless the model does so. A background command's refusals come up after the
next call of a shell tool.

- A redirect, or another name in the TLS greeting, is judged as a host of its own.
- A loopback, private or metadata address is refused without a question, by number or behind an
  allowed name, unless it is one of the user's registries or a rule names its host and port.
- `Network(localhost:5432)` makes that port appear on the sandbox's loopback address, for any
  protocol.
- A program that ignores the proxy cannot connect. `ssh` is one, as is Node's `fetch` before version
  24.
- The proxy goes through the user's own `https_proxy` or `http_proxy`, which must speak HTTP, and
  obeys `no_proxy`. Commands do not get its login.
- `bypassPermissions` and the bare rule `Network` allow every public host, through the proxy.
- With `--network`, commands share the machine's network. Beside a deny or ask rule for `Network`
  they go through the proxy after all, so that the rule holds; where there can be no proxy, they
  then have no network.

A subagent has a loopback address of its own, as does each command in plan mode.
"""

import os
import threading
import weakref
from contextlib import suppress
from typing import TYPE_CHECKING, Any, Self

from ...core.failures import SetupError
from ...permissions.placeholders import Placeholders
from ...permissions.rules import REGISTRIES
from ...permissions.sandbox import NetworkEntry
from ...system.addresses import AddressGuard, HostPort
from ...system.logins import Logins
from ..context import Context
from ..hosts import Decider, HostAccess
from ..warning import warn_once

if TYPE_CHECKING:
    from ...system.private_network import PrivateNetwork

_QUIET = {"PIP_DISABLE_PIP_VERSION_CHECK": "1", "npm_config_update_notifier": "false"}
"""Or a command that needs no network would bring up a question about it."""
_NO_RETRIES = (
    "PIP_RETRIES",
    "UV_HTTP_RETRIES",
    "npm_config_fetch_retries",
    "pnpm_config_fetch_retries",
    "CARGO_NET_RETRY",
)


class SessionNetwork:
    """One loopback address, and a proxy under the session's rules. It is made on first use."""

    def __init__(self) -> None:
        self._network: PrivateNetwork | None = None
        self._logins = Logins()
        self._bundle: bytes | None = None
        self._lock = threading.Lock()

    def entry(self, ctx: Context[Any]) -> NetworkEntry | None:
        """How a command gets in. None where there can be no such network. This blocks."""
        access = ctx.kit.get(HostAccess)
        access.deciders = access.deciders or [Decider(ctx.permissions, (), ctx.root)]
        with self._lock:
            self._network = network = self._network or self._make(ctx, access)
        if network is None:
            return None
        permissions, rules, root = access.deciders[0]
        for target in permissions.local_services(root, rules):
            with suppress(OSError):  # One of the session's own servers has the port.
                network.forward(target)
        registries = permissions.registries(root)
        situation = permissions.situation(rules)
        has_all = situation.network == "all"
        named = filter(None, (HostPort.of(f"//{each.lstrip('*.')}") for each in situation.hosts))
        # Any host may be the registry of a tool that does not tell its default.
        fetches = has_all or any(not each.is_loopback for each in named)
        variables = network.variables | _QUIET
        if not has_all and REGISTRIES not in situation.hosts:
            variables |= dict.fromkeys(_NO_RETRIES, "0")
        shown = list(filter(os.path.isfile, registries.authorities))
        if self._bundle is not None:
            shown.append(ctx.kit.get(Placeholders).copy(self._bundle))
            variables |= Logins.variables(shown[-1])
        return NetworkEntry(network.command([]), variables, shown=shown, fetches=fetches)

    def expose(self, port: int) -> int:
        """The port of this machine's 127.0.0.1 that leads to one of the session's.

        Raises:
            SetupError: It is no port, or no command of the session has a network of its own.
        """
        if type(port) is not int or not 0 < port < 65536:
            raise SetupError(f"{port!r} is not a port: give a number from 1 to 65535")
        if self._network is None:
            raise SetupError(
                "no command of this session has run on a network of its own: start the server "
                "first. One that runs with the whole network, or unsandboxed, is in reach already"
            )
        return self._network.expose(port)

    def _make(self, ctx: Context[Any], access: HostAccess) -> "PrivateNetwork | None":
        from ...system.host_proxy import HostProxy
        from ...system.private_network import NoPrivateNetwork, PrivateNetwork
        from .file_hosts import FileHosts

        registries = ctx.permissions.registries(ctx.root)
        self._logins = Logins(registries.logins, registries.authorities)
        self._bundle = self._logins.bundle()
        proxy = HostProxy(
            access.refusal,
            guard=AddressGuard(exempt=access.may_be_private),
            on_private=access.note_private,
            logins=self._logins,
            prepare=FileHosts(access).learn,
        )
        try:
            network = PrivateNetwork(proxy)
        except NoPrivateNetwork as problem:
            warn_once(f"Commands reach no host, whatever the Network rules allow: {problem}")
            return None
        weakref.finalize(self, network.close)  # For a session that nobody closes.
        return network

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        if self._network is not None:
            self._network.close()
