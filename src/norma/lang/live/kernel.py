"""`kernel`: a Python process that keeps its variables, in the sandbox."""

from __future__ import annotations

import asyncio
import os
import shutil
import signal
import socket
import subprocess
import sys
import tempfile
from contextlib import AsyncExitStack, suppress
from pathlib import Path
from typing import Any

from ...core.failures import SetupError, ToolError
from ...permissions import Permissions
from ...system.threads import in_thread
from ...tools.context import Context
from ...tools.definition import Tool
from ...tools.functions import tool
from .hosts import GrantHost

GRACE = 1.0
"""Seconds that interrupted code has to stop, before its kernel is given up."""
MAX_KERNELS = 256

_SAFE_PATH = "import sys; sys.path[:] = filter(None, sys.path)\n"
"""So that a project's own select.py or ast.py is not what the kernel itself imports."""
_LOST = "the kernel has ended and its variables are lost; the next call starts an empty one"


class Kernel(GrantHost):
    """Stands behind a `kernel` grant, with a Python process that keeps its variables.

    Every operation but `fork` runs its one argument as Python, and gives what that printed.

    That is at most 1 MB, with the middle left out, and a run may have 256 kernels. It runs in the
    sandbox, where it can write to the project and has no network; with no sandbox it needs
    `--no-sandbox`. A deadline interrupts its code and keeps its variables.

    Those do not outlive the command, and its code is not run again. So a resumed run that comes to
    a kernel which had run code stops before that call, with exit code 2, and no `catch` sees this.
    Its answers are kept. If the program can do without the variables, resume it with
    `--empty-kernels` or `resume_empty`.
    """

    kind = "kernel"

    def __init__(
        self, python: str | os.PathLike[str] = sys.executable, *, resume_empty: bool = False
    ) -> None:
        """`resume_empty` lets a resumed run go on without the variables that it had made."""
        self._python, self.resume_empty = os.fspath(python), resume_empty
        self.operations = {
            "exec": tool(self._exec, name="Kernel", approval=False, interruptible=True),
            "fork": tool(self._fork, name="Kernel", approval=False, interruptible=True),
        }

    def tool(self, operation: str) -> Tool:
        """Return the tool that runs code, for any operation but `fork`."""
        return self.operations.get(operation, self.operations["exec"])

    def check(self, permissions: Permissions) -> None:
        """Raise `SetupError` if the Python is not found, or the sandbox is wanted and unusable."""
        if shutil.which(self._python) is None:
            raise SetupError(f"{self._python} is not a program: name a Python for the kernel")
        if problem := permissions.sandbox_problem():
            cause = problem.partition(": ")[2]
            raise SetupError(f"a kernel needs the sandbox ({cause}), or else --no-sandbox")

    async def _exec(self, context: Context[Any], code: str) -> str:
        return await context.kit.get(_Kernels).run(self._python, context, code)

    async def _fork(self, context: Context[Any]) -> str:
        await context.kit.get(_Kernels).fork(self._python, context)
        return ""


class _Channel:
    def __init__(self, connection: socket.socket) -> None:
        from .kernel_process import HEADER

        connection.setblocking(False)
        self.connection, self._header = connection, HEADER
        self.abandoned: asyncio.Task[tuple[bytes, str]] | None = None
        """The answer to a call that was cut or cancelled. It must come before the next."""

    async def send(self, kind: bytes, body: bytes = b"") -> None:
        message = self._header.pack(kind, len(body)) + body
        await asyncio.get_running_loop().sock_sendall(self.connection, message)

    def signal(self, kind: bytes, *descriptors: int) -> None:
        socket.send_fds(self.connection, [self._header.pack(kind, 0)], descriptors)

    async def receive(self) -> tuple[bytes, str]:
        """A kind of b"" means that the kernel has gone."""
        try:
            kind, length = self._header.unpack(await self._read(self._header.size))
            return kind, (await self._read(min(length, 2**21))).decode(errors="replace")
        except OSError:
            return b"", ""

    async def _read(self, length: int) -> bytes:
        data, loop = b"", asyncio.get_running_loop()
        while len(data) < length:
            if not (more := await loop.sock_recv(self.connection, length - len(data))):
                raise ConnectionResetError
            data += more
        return data

    async def close(self) -> None:
        if self.abandoned is not None and self.abandoned.cancel():
            await asyncio.wait([self.abandoned])
        self.connection.close()


class _Kernels(AsyncExitStack):
    """A run's kernels. A call's `context.value` names one: its grant, and which fork of that."""

    def __init__(self) -> None:
        super().__init__()
        self._channels: dict[tuple[str, str], _Channel] = {}

    async def run(self, python: str, context: Context[Any], code: str) -> str:
        channel = await self._ready(python, context)
        answer = channel.abandoned = asyncio.create_task(channel.receive())
        try:
            with suppress(OSError):
                await channel.send(b"X", code.encode())
            kind, output = await asyncio.shield(answer)
        except asyncio.CancelledError:
            with suppress(OSError):
                channel.signal(b"I")
            raise
        if kind != b"O":
            raise ToolError(output) if kind else await self._lost(context)
        return output

    async def fork(self, python: str, context: Context[Any]) -> None:
        if len(self._channels) >= MAX_KERNELS:
            raise ToolError(f"a run may have {MAX_KERNELS} kernels, and has them all")
        parent = await self._ready(python, context)
        ours, theirs = socket.socketpair()
        child = self._keep((context.value[0], context.call_id), ours)
        with theirs, suppress(OSError):
            parent.signal(b"F", theirs.fileno())
        if (await child.receive())[0] != b"O":
            raise await self._lost(context)

    async def _ready(self, python: str, context: Context[Any]) -> _Channel:
        channel = self._channels.get(context.value) or await self._start(python, context)
        if (answer := channel.abandoned) is not None:
            await asyncio.wait([answer], timeout=GRACE)
            if not answer.done() or not answer.result()[0]:
                raise await self._lost(context)
        return channel

    async def _lost(self, context: Context[Any]) -> ToolError:
        await self._channels.pop(context.value).close()
        return ToolError(_LOST)

    async def _start(self, python: str, context: Context[Any]) -> _Channel:
        scratch = self.enter_context(
            tempfile.TemporaryDirectory(prefix="norma-kernel-", ignore_cleanup_errors=True)
        )
        source = Path(__file__).with_name("kernel_process.py").read_text(encoding="utf-8")
        program = Path(shutil.which(python) or python).absolute()
        argv = [str(program), "-X", "utf8", "-u", "-c", _SAFE_PATH + source]
        env = await in_thread(context.permissions.variables, {}, sandboxed=True)
        boxed = await in_thread(context.permissions.confine, argv, context.root, Path(scratch), env)
        ours, theirs = socket.socketpair()
        with theirs:
            # Started from the loop's thread, because a sandbox dies with the thread that made it.
            process = subprocess.Popen(
                boxed or argv,
                cwd=context.root,
                env=env,
                start_new_session=True,
                stdin=theirs.fileno(),
                stdout=subprocess.DEVNULL,
                stderr=subprocess.DEVNULL,
            )
        self.callback(_end, process)
        return self._keep(context.value, ours)

    def _keep(self, name: tuple[str, str], connection: socket.socket) -> _Channel:
        channel = self._channels[name] = _Channel(connection)
        self.push_async_callback(channel.close)
        return channel


def _end(process: subprocess.Popen[bytes]) -> None:
    with suppress(ProcessLookupError, PermissionError):
        os.killpg(process.pid, signal.SIGKILL)
    process.wait()
