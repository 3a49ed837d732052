"""A network that holds only a loopback address, for programs that must go out through a proxy.

It is a namespace of Linux, which bubblewrap makes and `nsenter` enters. No process stays in it:
this one holds it open, and serves it through sockets that were made inside and handed out.
"""

import asyncio
import os
import shutil
import socket
import subprocess
import sys
import threading
from collections.abc import Callable, Coroutine, Sequence
from concurrent.futures import Future
from contextlib import closing, suppress
from functools import partial
from typing import Self

from ..core.failures import SetupError
from ..core.text import one_line
from .addresses import HostPort
from .host_proxy import HostProxy
from .paths import SYSTEM_FOLDERS, system_program
from .relaying import Streams, join
from .threads import in_background, in_thread

MAX_CONNECTIONS = 256
"""To one port at a time, so that a program inside cannot use up this process's descriptors."""

_SOCKETS_AT_ONCE = 8
_START_SECONDS = 20
_LOOPBACK = {socket.AF_INET: "127.0.0.1", socket.AF_INET6: "::1"}

_HAND_OUT = """
import _socket, os, sys
made = [os.open("/proc/self/ns/" + name, os.O_RDONLY) for name in ("user", "net")]
made += [_socket.socket(int(sys.argv[1])).detach() for _ in range(int(sys.argv[2]))]
numbers = b"".join(each.to_bytes(4, sys.byteorder) for each in made)
_socket.socket(fileno=0).sendmsg([b"."], [(_socket.SOL_SOCKET, _socket.SCM_RIGHTS, numbers)])
"""
"""Runs inside. Importing `socket` would take as long as all the rest."""

_Handler = Callable[[Streams], Coroutine[None, None, None]]


class NoPrivateNetwork(SetupError):
    """This machine cannot give a program a network of its own. The message says why."""


class PrivateNetwork:
    """Programs that are started in it share one loopback address, and go out only by `proxy`.

    It belongs to no event loop. Making it blocks for a few hundredths of a second, and it must be
    closed, as by `with`. It confines the network alone: files and their sockets stay in reach.

    ```python
    with PrivateNetwork(HostProxy(refusal)) as network:
        argv = network.command(["curl", "https://example.com"])
        subprocess.run(argv, env=os.environ | network.variables)
    ```

    Each port takes 256 connections at a time.

    Raises:
        NoPrivateNetwork: This is not Linux, or bubblewrap or `nsenter` is missing or blocked.
    """

    def __init__(self, proxy: HostProxy) -> None:
        bubblewrap = system_program("bwrap")
        self._nsenter = shutil.which("nsenter", path=":".join(SYSTEM_FOLDERS)) or ""
        if sys.platform != "linux" or not bubblewrap or not self._nsenter:
            raise NoPrivateNetwork("a private network needs Linux, bubblewrap and nsenter")
        self._proxy = proxy
        self._lock = threading.RLock()
        self._spare: dict[int, list[socket.socket]] = {family: [] for family in _LOOPBACK}
        self._serving: list[Future[None]] = []
        self._forwarded: set[HostPort] = set()
        self._exposed: dict[int, int] = {}
        making = [bubblewrap, "--unshare-user", "--unshare-net", "--dev-bind", "/", "/"]
        self._namespaces = self._fetch_sockets(making, socket.AF_INET, 1)
        try:
            _run(self.command(["/bin/sh", "-c", ":"]), subprocess.DEVNULL)
            self.proxy_port = self._listen(self._socket(), ("127.0.0.1", 0), proxy.serve)
        except BaseException:
            self.close()
            raise

    def command(self, argv: Sequence[str]) -> list[str]:
        """`argv` as it runs inside, with the same process id. It also needs `variables`."""
        user, net = (f"/proc/{os.getpid()}/fd/{each}" for each in self._namespaces)
        return [self._nsenter, f"--user={user}", f"--net={net}", "--preserve-credentials", *argv]

    @property
    def variables(self) -> dict[str, str]:
        """Those that send a program to the proxy, for all but the loopback address inside."""
        url = f"http://127.0.0.1:{self.proxy_port}"
        lower = dict.fromkeys(["http_proxy", "https_proxy", "all_proxy"], url)
        lower["no_proxy"] = "localhost,127.0.0.1,::1,0.0.0.0"
        upper = {name.upper(): value for name, value in lower.items()}
        return lower | upper | {"NODE_USE_ENV_PROXY": "1"}

    def forward(self, target: HostPort) -> None:
        """Make a port of this machine's loopback address appear inside, under the same number.

        The proxy judges each connection to it. This blocks, and raises `OSError` if a program
        inside has the port.
        """
        address = "127.0.0.1" if target.host == "localhost" else target.host
        family = socket.AF_INET6 if ":" in address else socket.AF_INET
        with self._lock:
            if target not in self._forwarded:
                handler = partial(self._proxy.forward, target)
                self._listen(self._socket(family), (address, target.port), handler)
                self._forwarded.add(target)

    def listener(self, port: int) -> socket.socket:
        """A socket that is bound to this port inside, for the caller to serve and close."""
        made = self._socket()
        made.bind(("127.0.0.1", port))
        return made

    def expose(self, port: int) -> int:
        """Let this machine reach a port inside, and give the port of 127.0.0.1 that leads there.

        It has the same number if that is free.
        """
        handler = partial(self._visit, port)
        with self._lock:
            if port not in self._exposed:
                try:
                    outer = self._listen(socket.socket(), ("127.0.0.1", port), handler)
                except OSError:
                    outer = self._listen(socket.socket(), ("127.0.0.1", 0), handler)
                self._exposed[port] = outer
            return self._exposed[port]

    def close(self) -> None:
        """End every connection through it. What still runs inside keeps only its loopback."""
        with self._lock:
            while self._serving:
                self._serving.pop().cancel()
            for spare in self._spare.values():
                while spare:
                    spare.pop().close()
            while self._namespaces:
                os.close(self._namespaces.pop())

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    async def _visit(self, port: int, visitor: Streams) -> None:
        with closing(visitor):
            for family, address in _LOOPBACK.items():
                with suppress(OSError, NoPrivateNetwork):
                    with await in_thread(self._socket, family) as inner:
                        await asyncio.get_running_loop().sock_connect(inner, (address, port))
                        server = Streams(*await asyncio.open_connection(sock=inner.dup()))
                    with closing(server), suppress(OSError):
                        await join(visitor, server)
                    return

    def _listen(self, listener: socket.socket, address: tuple[str, int], handler: _Handler) -> int:
        try:
            listener.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
            listener.bind(address)
            listener.listen(socket.SOMAXCONN)
        except OSError:
            listener.close()
            raise
        port: int = listener.getsockname()[1]
        self._serving.append(in_background(_accept(listener, handler)))
        return port

    def _socket(self, family: int = socket.AF_INET) -> socket.socket:
        """A new socket that belongs to the network inside."""
        with self._lock:
            if not self._namespaces:
                raise NoPrivateNetwork("the private network has been closed")
            if not self._spare[family]:
                for namespace in self._fetch_sockets(self.command([]), family, _SOCKETS_AT_ONCE):
                    os.close(namespace)
            return self._spare[family].pop()

    def _fetch_sockets(self, entering: list[str], family: int, count: int) -> list[int]:
        """Add to the spare sockets, and give the descriptors of the two namespaces."""
        python = [sys.executable, "-I", "-S", "-c", _HAND_OUT]
        ours, theirs = socket.socketpair()
        with ours:
            with theirs:
                _run([*entering, *python, str(int(family)), str(count)], theirs.fileno())
            received = socket.recv_fds(ours, 1, 2 + count)[1]
        if not received:
            raise NoPrivateNetwork(f"a private network needs Python, and {sys.executable} is none")
        for descriptor in received:
            os.set_inheritable(descriptor, False)
        for descriptor in received[2:]:
            made = socket.socket(fileno=descriptor)
            made.setblocking(False)
            self._spare[family].append(made)
        return received[:2]


def _run(argv: list[str], stdin: int) -> None:
    try:
        done = subprocess.run(
            argv, cwd="/", stdin=stdin, capture_output=True, timeout=_START_SECONDS
        )
    except (OSError, subprocess.TimeoutExpired) as error:
        raise NoPrivateNetwork(f"a private network cannot be made: {error}") from None
    if done.returncode:
        said = one_line(done.stderr.decode(errors="replace"), 200)
        raise NoPrivateNetwork(f"a private network cannot be made: {said}")


async def _accept(listener: socket.socket, handler: _Handler) -> None:
    """Serve connections until cancelled, which ends them all."""
    connections: set[asyncio.Task[None]] = set()

    def connected(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        if len(connections) >= MAX_CONNECTIONS:
            writer.close()
            return
        task = asyncio.create_task(handler(Streams(reader, writer)))
        connections.add(task)
        task.add_done_callback(connections.discard)

    with closing(await asyncio.start_server(connected, sock=listener, backlog=socket.SOMAXCONN)):
        try:
            await asyncio.Event().wait()
        finally:
            for task in connections:
                task.cancel()
