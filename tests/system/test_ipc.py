import asyncio
import os
import socket
import stat
import tempfile
from contextlib import AsyncExitStack
from pathlib import Path

import pytest

from norma.system.ipc import (
    MAX_FRAME_BYTES,
    Channel,
    Frame,
    FrameError,
    Truncated,
    check_peer,
    connect,
    encode_frame,
    serve,
)


@pytest.fixture
def path():
    with tempfile.TemporaryDirectory() as folder:  # `tmp_path` can be too long for a socket.
        yield Path(folder, "run", "app.sock")


@pytest.fixture
async def fed():
    """Makes a channel, and a plain socket for its other end."""
    async with AsyncExitStack() as stack:

        async def make():
            ours, theirs = socket.socketpair()
            channel = Channel(*await asyncio.open_connection(sock=ours))
            stack.push_async_callback(channel.close)
            return channel, stack.enter_context(theirs)

        yield make


async def echo(channel):
    async for frame in channel:
        await channel.send(frame.kind, frame.body)


def framed(data):
    return len(data).to_bytes(4, "big") + data


def test_a_frame_is_a_length_and_json():
    assert encode_frame("ping") == b'\0\0\0\x0f{"kind":"ping"}'
    assert encode_frame("n", 0) == framed(b'{"kind":"n","body":0}')


async def test_frames_sent_at_once_arrive_whole(path):
    bodies = [{"text": str(n) * 300_000} for n in range(10)]
    async with serve(path, echo), connect(path) as channel:
        sending = asyncio.gather(*(channel.send("big", body) for body in bodies))
        assert [(await channel.receive()).body for _ in bodies] == bodies
        await sending


async def test_the_largest_frame_outlives_its_sender_and_a_larger_one_is_never_sent(path):
    body = "x" * (MAX_FRAME_BYTES - len('{"kind":"k","body":""}'))

    async def answer(channel):
        with pytest.raises(FrameError, match="8,388,609 bytes"):
            await channel.send("k", body + "x")
        await channel.send("k", body)

    async with serve(path, answer), connect(path) as channel:
        assert [frame async for frame in channel] == [Frame("k", body)]


async def test_only_an_end_between_frames_is_clean(fed):
    frame = encode_frame("ping")
    for size in range(len(frame)):
        channel, peer = await fed()
        peer.sendall(frame + frame[:size])
        peer.close()
        assert await channel.receive() == Frame("ping")
        if size:
            with pytest.raises(Truncated):
                await channel.receive()
        else:
            assert await channel.receive() is None


async def test_a_timeout_inside_a_frame_loses_nothing(fed):
    channel, peer = await fed()
    *start, last = encode_frame("é")
    for byte in start:
        peer.send(bytes([byte]))
        with pytest.raises(TimeoutError):
            await channel.receive(timeout=0.001)
    peer.send(bytes([last]))
    assert await channel.receive() == Frame("é")


@pytest.mark.parametrize(
    "data",
    [
        b"\0\0\0\0",
        b"\xff\xff\xff\xff",
        *map(framed, [b"{", b"[]", b'{"kind":1}', b'{"kind":"\xff"}']),
        pytest.param(framed(b'{"kind":"k","body":' + b"[" * 5000), id="deep"),
    ],
)
async def test_a_bad_frame_is_refused_without_waiting_for_more(fed, data):
    channel, peer = await fed()
    peer.sendall(data)
    with pytest.raises(FrameError):
        await channel.receive()


def test_a_peer_must_be_this_user_on_a_unix_socket():
    ours, theirs = socket.socketpair()
    with ours, theirs, socket.socket() as tcp:
        check_peer(ours)
        with pytest.raises(PermissionError, match=f"another user, {os.geteuid()}"):
            check_peer(ours, uid=os.geteuid() + 1)
        with pytest.raises(PermissionError, match="only a Unix socket"):
            check_peer(tcp)


async def test_a_server_is_private_and_leaves_no_socket_or_handler(path):
    async with AsyncExitStack() as stack:
        async with serve(path, echo):
            assert [stat.S_IMODE(p.stat().st_mode) for p in (path.parent, path)] == [0o700, 0o600]
            channel = await stack.enter_async_context(connect(path))
            await channel.send("ping")
            await channel.receive()
        assert await channel.receive() is None
    assert not path.exists()
    assert asyncio.all_tasks() == {asyncio.current_task()}


async def test_a_folder_that_others_can_enter_is_refused_and_left_alone(path):
    path.parent.mkdir()
    path.parent.chmod(0o755)
    with pytest.raises(PermissionError, match="private folder"):
        await serve(path, echo).__aenter__()
    assert stat.S_IMODE(path.parent.stat().st_mode) == 0o755


async def test_a_dead_servers_socket_is_taken_over_and_a_live_ones_is_not(path):
    path.parent.mkdir(mode=0o700)
    with socket.socket(socket.AF_UNIX) as dead:
        dead.bind(str(path))
    async with serve(path, echo):
        with pytest.raises(FileExistsError, match="already served"):
            await serve(path, echo).__aenter__()
        async with connect(path) as channel:
            await channel.send("ping")
            assert await channel.receive() == Frame("ping")


async def test_a_failing_handler_is_reported_and_the_server_goes_on(path):
    reports = []
    asyncio.get_running_loop().set_exception_handler(lambda _, report: reports.append(report))

    async def divide(channel):
        await channel.send("quotient", 6 // (await channel.receive()).body)

    async with serve(path, divide):
        for divisor, answer in [(0, None), (2, Frame("quotient", 3))]:
            async with connect(path) as channel:
                await channel.send("divide", divisor)
                assert await channel.receive() == answer
    assert [type(report["exception"]) for report in reports] == [ZeroDivisionError]
