"""Child processes that do not outlive their use, nor this process, however it ends.

A child leads a session of its own, so one signal reaches its group. `warden` finds the rest.
"""

import asyncio
import os
import select
import signal
import subprocess
import threading
import time
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import Future
from contextlib import suppress
from pathlib import Path

from ..core.secret_names import looks_secret
from .threads import in_thread, start_daemon, wake_from_anywhere
from .warden import set_mark, warden

_THREAD = "norma-process"

# The child waits for a line, so that it starts nothing until it is marked and watched.
_GATE = 'read -r _ && exec "$@" </dev/null'
_TERMINAL_GATE = 'read -r tty && exec "$@" <>"$tty" >&0 2>&0'
_ATTACHED_GATE = 'read -r _ <"$1" && shift && exec "$@"'


def child_environment(extra: Mapping[str, str] | None = None) -> dict[str, str]:
    """This process's variables, less those named like a secret, with `extra` on top."""
    return {k: v for k, v in os.environ.items() if not looks_secret(k)} | dict(extra or {})


class Process:
    """A program, and all that it starts. Threads serve it, so it belongs to no event loop.

    `sink` gets its output and errors, merged, in a thread, and empty bytes once the program has
    exited. Its input is empty unless it has a `terminal` of (rows, columns).

    If this process dies, even by SIGKILL, a small watcher kills what is left. On Linux that
    includes daemons, and on macOS, which is untested, only the process group.

    ```python
    output = bytearray()
    child = Process(["make"], cwd=Path.cwd(), env=child_environment(), sink=output.extend)
    if not await child.wait(60):
        await child.stop(grace=2)
    ```
    """

    def __init__(
        self,
        argv: Sequence[str],
        *,
        cwd: Path,
        env: Mapping[str, str],
        sink: Callable[[bytes], None],
        terminal: tuple[int, int] | None = None,
    ) -> None:
        self.exit: Future[int] = Future()
        """The exit code, as a shell reports it; or the OSError that kept it from starting."""
        self.exit.set_running_or_notify_cancel()
        self.gone = False
        """Whether all that it started has ended too. Up to date when `exit` is set."""
        self._pid: int | None = None
        self._mark = warden.new_mark()
        self._killed = False
        self._keyboard: int | None = None
        self._lock = threading.Lock()
        self._waiters: set[asyncio.Future[None]] = set()
        self.exit.add_done_callback(self._wake)
        # A sandbox dies with the thread that started it, so this one lasts as long as the child.
        start_daemon(_THREAD, self._run, argv, cwd, env, sink, terminal)

    async def wait(self, seconds: float | None = None) -> bool:
        """Whether the program itself ended in time, even if its children still hold its output."""
        waiter = asyncio.get_running_loop().create_future()
        self._waiters.add(waiter)
        try:
            if not self.exit.done():
                await asyncio.wait([waiter], timeout=seconds)
        finally:
            self._waiters.discard(waiter)
        return self.exit.done()

    async def stop(self, grace: float) -> None:
        """Send SIGTERM to all of it, and kill what is left after `grace` seconds, cancel or not."""
        if not self.gone:
            await in_thread(self._stop, grace)
            await self.wait(1)

    def kill(self) -> None:
        """Send SIGKILL to the program and all that it started, without waiting for them."""
        self._killed = True
        self._signal(signal.SIGKILL)

    def type(self, keys: bytes) -> int:
        """Send input to the terminal without blocking, and say how many bytes it took."""
        with self._lock, suppress(OSError):
            if self._keyboard is not None:
                return os.write(self._keyboard, keys)
        return 0

    def _wake(self, _: object) -> None:
        for waiter in list(self._waiters):
            wake_from_anywhere(waiter)

    def _stop(self, grace: float) -> None:
        for number, seconds in (signal.SIGTERM, grace), (signal.SIGKILL, 0.5):
            self._killed = True
            end = time.monotonic() + seconds
            self._signal(number)
            while time.monotonic() < end and self._signal(
                0 if number == signal.SIGTERM else number
            ):
                time.sleep(0.003)

    def _signal(self, number: int) -> bool:
        """Signal the whole family, and say whether any of it is alive."""
        if self._pid is None or self.gone:
            return False
        marked = warden.marked(self._mark) if self._mark else []
        in_group = False
        with suppress(OSError):
            os.killpg(self._pid, number)
            in_group = True
        for pid in marked:
            with suppress(OSError):
                if os.getpgid(pid) != self._pid:
                    os.kill(pid, number)
        # A group that holds only the unreaped dead still takes signals.
        return bool(marked) if self._mark else in_group

    def _run(
        self,
        argv: Sequence[str],
        cwd: Path,
        env: Mapping[str, str],
        sink: Callable[[bytes], None],
        terminal: tuple[int, int] | None,
    ) -> None:
        try:
            child, ours, theirs = self._spawn(argv, cwd, env, terminal)
        except (OSError, ValueError) as error:
            self.gone = True
            self.exit.set_exception(error)
            return
        exited, drained = threading.Event(), threading.Event()
        start_daemon(_THREAD, self._pump, ours, sink, exited, drained)
        code = child.wait()
        os.close(theirs)
        exited.set()
        drained.wait()
        sink(b"")
        self.gone = not self._signal(0)
        if self.gone:
            warden.forget(child.pid)
        self.exit.set_result(code if code >= 0 else 128 - code)
        if not self.gone:
            while self._signal(0):
                time.sleep(0.5)
            self.gone = True
            warden.forget(child.pid)

    def _spawn(
        self,
        argv: Sequence[str],
        cwd: Path,
        env: Mapping[str, str],
        terminal: tuple[int, int] | None,
    ) -> tuple[subprocess.Popen[bytes], int, int]:
        ours, theirs = _open_terminal(terminal) if terminal else os.pipe()
        try:
            child = subprocess.Popen(
                ["/bin/sh", "-c", _TERMINAL_GATE if terminal else _GATE, "sh", *argv],
                stdin=subprocess.PIPE,
                stdout=theirs,
                stderr=theirs,
                cwd=cwd,
                env=env,
                bufsize=0,
                start_new_session=True,
            )
            assert child.stdin
            with child.stdin:
                self._adopt(child.pid)
                self._keyboard = ours if terminal else None
                if not self._killed:
                    with suppress(BrokenPipeError):
                        child.stdin.write(f"{os.ttyname(theirs) if terminal else ''}\n".encode())
        except BaseException:
            os.close(ours)
            os.close(theirs)
            raise
        return child, ours, theirs

    def _adopt(self, pid: int) -> None:
        if not set_mark(pid, self._mark):
            self._mark = 0
        warden.watch(pid)
        self._pid = pid

    def _pump(
        self,
        source: int,
        sink: Callable[[bytes], None],
        exited: threading.Event,
        drained: threading.Event,
    ) -> None:
        """Read to the end. What the program left running may hold the pipe long after it exits."""
        poller = select.poll()
        poller.register(source, select.POLLIN)
        reads_left = 16  # More than a pipe can hold when the program exits.
        try:
            while True:
                over = exited.is_set()
                ready = poller.poll(None if drained.is_set() else 20 if over else 100)
                if ready:
                    if not (data := os.read(source, 1 << 16)):
                        break
                    sink(data)
                    reads_left -= over
                if over and (not ready or reads_left <= 0):
                    drained.set()
        except OSError:
            pass  # How Linux reports the end of a terminal.
        finally:
            with self._lock:
                self._keyboard = None
                os.close(source)
            drained.set()


class Attached(Process):
    """A `Process` that shares this one's terminal and group, so Ctrl-C and pipes work on it."""

    def __init__(self, argv: Sequence[str], *, cwd: Path, env: Mapping[str, str]) -> None:
        self._child: subprocess.Popen[bytes] | None = None
        super().__init__(argv, cwd=cwd, env=env, sink=lambda output: None)

    def tell(self, number: int) -> None:
        """Signal the program alone, if it has started."""
        if self._child is not None:
            self._child.send_signal(number)

    def _spawn(
        self,
        argv: Sequence[str],
        cwd: Path,
        env: Mapping[str, str],
        terminal: tuple[int, int] | None,
    ) -> tuple[subprocess.Popen[bytes], int, int]:
        gate, opener = os.pipe()
        with os.fdopen(gate, "rb"), os.fdopen(opener, "wb", 0) as opening:
            command = ["/bin/sh", "-c", _ATTACHED_GATE, "sh", f"/dev/fd/{gate}", *argv]
            child = self._child = subprocess.Popen(command, cwd=cwd, env=env, pass_fds=[gate])
            self._adopt(child.pid)
            if not self._killed:
                opening.write(b"\n")
        return child, *os.pipe()  # Its output needs no pump.

    def _signal(self, number: int) -> bool:
        """Without a mark, only the program itself can be told from this process's own group."""
        if self._mark or self._child is None:
            return super()._signal(number)
        self.tell(number)
        return self._child.poll() is None


def _open_terminal(size: tuple[int, int]) -> tuple[int, int]:
    import termios

    ours, theirs = os.openpty()
    termios.tcsetwinsize(theirs, size)
    os.set_blocking(ours, False)
    return ours, theirs
