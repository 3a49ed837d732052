"""Messages between one user's processes, over a Unix socket.

A frame is a 4-byte big-endian length, then that many bytes of JSON: `{"kind": ..., "body": ...}`.
"""

import asyncio
import os
import socket
import struct
import sys
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager, suppress
from pathlib import Path
from typing import Any

import msgspec

MAX_FRAME_BYTES = 8 * 1024 * 1024
_FRAME_SECONDS = 30
"""How long a frame that has begun may take to be read, at either end."""
_PREFIX = 4


class Frame(msgspec.Struct, frozen=True, omit_defaults=True):
    """One message: a `kind` that says what it is, and any JSON as its `body`.

    Its JSON may have up to 8 MiB. Once it has begun, it has 30 seconds to arrive.
    """

    kind: str
    body: Any = None


class FrameError(ValueError):
    """A frame is empty, too large or not valid."""


class Truncated(FrameError):
    """The stream ended inside a frame."""


def encode_frame(kind: str, body: Any = None) -> bytes:
    """A message as it is sent: its length, and then its JSON. One too large is refused."""
    data = msgspec.json.encode(Frame(kind, body))
    return _checked(len(data)).to_bytes(_PREFIX, "big") + data


def _checked(length: int) -> int:
    if not 0 < length <= MAX_FRAME_BYTES:
        raise FrameError(f"a frame has {length:,} bytes: send from 1 to {MAX_FRAME_BYTES:,}")
    return length


class Channel:
    """Frames over a pair of asyncio streams. Many tasks may send; one at a time receives."""

    def __init__(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        self._reader, self._writer = reader, writer
        self._length: int | None = None
        """Of a frame whose prefix has been read, so that a cancelled `receive` loses nothing."""
        # `send` then returns only when all is handed over, and closing has nothing to wait for.
        writer.transport.set_write_buffer_limits(0)

    async def send(self, kind: str, body: Any = None) -> None:
        """Send one frame. Raises `TimeoutError` if the other side does not take it in time."""
        self._writer.write(encode_frame(kind, body))
        async with asyncio.timeout(_FRAME_SECONDS):
            await self._writer.drain()

    async def receive(self, timeout: float | None = None) -> Frame | None:
        """The next frame, or None if the other end closed between frames."""
        try:
            async with asyncio.timeout(timeout):
                if self._length is None:
                    self._length = int.from_bytes(await self._reader.readexactly(_PREFIX), "big")
                async with asyncio.timeout(_FRAME_SECONDS):
                    data = await self._reader.readexactly(_checked(self._length))
        except asyncio.IncompleteReadError as cut:
            if self._length is None and not cut.partial:
                return None
            raise Truncated("the other end closed in the middle of a frame") from None
        self._length = None
        try:
            return msgspec.json.decode(data, type=Frame)
        except (ValueError, RecursionError) as error:
            raise FrameError(f'a frame is not JSON with a "kind": {error}') from None

    async def __aiter__(self) -> AsyncIterator[Frame]:
        while (frame := await self.receive()) is not None:
            yield frame

    async def close(self) -> None:
        """Drop the connection at once. All that `send` has returned from is handed over."""
        self._writer.transport.abort()
        with suppress(OSError):
            await self._writer.wait_closed()


def check_peer(sock: socket.socket, uid: int | None = None) -> None:
    """Raise `PermissionError` unless the system says that the other end is `uid`, or this user.

    Both ends of a channel check this. It is tested on Linux, written but untested for macOS and
    FreeBSD, and refuses everyone elsewhere.
    """
    if sock.family != getattr(socket, "AF_UNIX", None):
        raise PermissionError("only a Unix socket can tell who is at its other end")
    if sys.platform == "linux":
        _, peer, _ = struct.unpack(
            "iII", sock.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, 12)
        )
    elif hasattr(socket, "LOCAL_PEERCRED"):  # macOS and FreeBSD: `struct xucred`, at SOL_LOCAL.
        _, peer = struct.unpack_from("II", sock.getsockopt(0, socket.LOCAL_PEERCRED, 256))
    else:
        raise PermissionError("this system cannot tell who is at the other end of a socket")
    if peer != (os.geteuid() if uid is None else uid):
        raise PermissionError(f"the other end of this socket is another user, {peer}")


@asynccontextmanager
async def connect(path: str | os.PathLike[str]) -> AsyncIterator[Channel]:
    """A channel to the server at `path`, which must be this user's."""
    async with _checked_channel(*await asyncio.open_unix_connection(path)) as channel:
        yield channel


@asynccontextmanager
async def _checked_channel(
    reader: asyncio.StreamReader, writer: asyncio.StreamWriter
) -> AsyncIterator[Channel]:
    channel = Channel(reader, writer)
    try:
        check_peer(writer.get_extra_info("socket"))
        yield channel
    finally:
        await channel.close()


@asynccontextmanager
async def serve(
    path: str | os.PathLike[str], handle: Callable[[Channel], Awaitable[None]]
) -> AsyncIterator[None]:
    """Run `handle` for each of this user's connections, until the block is left.

    A handler's exception ends its connection alone, and goes to the event loop's handler.

    The socket has mode 0600, and must be in a folder that only this user can enter. A second server
    on one path gets `FileExistsError`, and a dead server's socket is taken over.

    ```python
    async def handle(channel):
        async for frame in channel:
            await channel.send("total", sum(frame.body))

    async with serve(path, handle), connect(path) as channel: await channel.send("add", [1, 2])
    assert await channel.receive(timeout=5) == Frame("total", 3) ```
    """
    from filelock import FileLock, Timeout

    place = _in_private_folder(Path(path))
    handlers: dict[asyncio.Task[None], asyncio.StreamWriter] = {}

    async def attend(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        try:
            async with _checked_channel(reader, writer) as channel:
                await handle(channel)
        except Exception as error:
            report = {"message": f"a connection to {place} failed", "exception": error}
            asyncio.get_running_loop().call_exception_handler(report)

    def accept(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        if not server.is_serving():  # It was let in just as the server closed.
            return writer.transport.abort()
        task = asyncio.create_task(attend(reader, writer))
        handlers[task] = writer
        return task.add_done_callback(handlers.pop)

    try:  # asyncio replaces a socket that is in its way, even one that is in use.
        lock = FileLock(f"{place}.lock", mode=0o600, thread_local=False).acquire(blocking=False)
    except Timeout:
        raise FileExistsError(f"{place} is already served: stop that server first") from None
    with lock:
        server = await asyncio.start_unix_server(accept, place, start_serving=False)
        try:
            place.chmod(0o600)
            await server.start_serving()
            yield
        finally:
            server.close()
            place.unlink(missing_ok=True)
            for task, writer in handlers.items():
                task.cancel()
                writer.transport.abort()
            await asyncio.gather(*handlers, return_exceptions=True)


def _in_private_folder(path: Path) -> Path:
    """The folder may be anyone's, such as /tmp, so it is not for us to tighten."""
    path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    folder = path.parent.stat()
    if folder.st_uid != os.geteuid() or folder.st_mode & 0o077:
        raise PermissionError(f"others can enter {path.parent}: put the socket in a private folder")
    return path.absolute()
