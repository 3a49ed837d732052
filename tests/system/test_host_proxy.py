"""The proxy, with real clients and servers on loopback, and names that only these tests resolve."""

import asyncio
import ssl
import subprocess
import sys
from contextlib import AsyncExitStack

import aiohttp
import pytest
import trustme
from aiohttp import web

from norma.system.addresses import AddressGuard, HostPort
from norma.system.host_proxy import HostProxy
from norma.system.private_network import PrivateNetwork
from norma.system.relaying import Streams

AUTHORITY = trustme.CA()


class World(AsyncExitStack):
    def __init__(self):
        super().__init__()
        self.looked_up, self.requests = [], []
        self.trusting = ssl.create_default_context()
        AUTHORITY.configure_trust(self.trusting)

    async def resolve(self, host):
        self.looked_up.append(host)
        return ["127.0.0.1"]

    async def site(self, secure=False):
        async def answer(request):
            self.requests.append(request)
            if to := request.query.get("to"):
                return web.Response(status=302, headers={"Location": to})
            return web.Response(body=b"got " + await request.read())

        context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
        AUTHORITY.issue_cert("good.test", "bad.test").configure_cert(context)
        runner = web.ServerRunner(web.Server(answer))
        await runner.setup()
        self.push_async_callback(runner.cleanup)
        await web.TCPSite(runner, "127.0.0.1", 0, ssl_context=context if secure else None).start()
        return runner.addresses[0][1]

    def host_proxy(self, env=None, guarded=False):
        def refusal(target):
            return None if target.host == "good.test" else f"no rule allows {target.host}"

        guard = AddressGuard(resolver=self.resolve, exempt=lambda _: not guarded)
        return HostProxy(refusal, guard=guard, env=env or {})

    async def listen(self, serve):
        server = await asyncio.start_server(serve, "127.0.0.1", 0)
        self.callback(server.close)
        return server.sockets[0].getsockname()[1]

    async def proxy(self, **settings):
        proxy = self.host_proxy(**settings)
        return await self.listen(lambda *streams: proxy.serve(Streams(*streams)))

    async def fetch(self, proxy, url, **options):
        options |= {"proxy": f"http://127.0.0.1:{proxy}", "ssl": self.trusting}
        method = "POST" if "data" in options else "GET"
        async with aiohttp.ClientSession() as client, client.request(method, url, **options) as got:
            return got.status, await got.text()


@pytest.fixture
async def world():
    async with World() as made:
        yield made


async def exchange(port, data):
    reader, writer = await asyncio.open_connection("127.0.0.1", port)
    writer.write(data)
    answer = await reader.read()
    writer.close()
    return answer


@pytest.mark.parametrize("scheme", ["http", "https"])
async def test_an_allowed_host_is_reached_with_a_large_body(world, scheme):
    url = f"{scheme}://GOOD.test:{await world.site(scheme == 'https')}/"
    body = "x" * 500_000
    assert await world.fetch(await world.proxy(), url, data=body) == (200, f"got {body}")


async def test_another_host_is_refused_with_the_reason_and_never_looked_up(world):
    proxy, port = await world.proxy(), await world.site()
    assert await world.fetch(proxy, f"http://bad.test:{port}") == (403, "no rule allows bad.test\n")
    assert (await world.fetch(proxy, f"http://127.0.0.1:{port}"))[0] == 403
    with pytest.raises(aiohttp.ClientHttpProxyError, match=r"403.*no rule allows bad\.test"):
        await world.fetch(proxy, f"https://bad.test:{port}")
    assert world.looked_up == world.requests == []


async def test_a_redirect_is_judged_and_a_host_header_is_not_believed(world):
    proxy, port = await world.proxy(), await world.site()
    url = f"http://good.test:{port}/?to=http://bad.test:{port}/"
    assert (await world.fetch(proxy, url, headers={"Host": "bad.test"}))[0] == 403
    assert [each.host for each in world.requests] == [f"good.test:{port}"]


async def test_tls_cannot_name_another_host_than_the_tunnel(world):
    proxy, port = await world.proxy(), await world.site(secure=True)
    with pytest.raises(aiohttp.ClientError):
        await world.fetch(proxy, f"https://good.test:{port}", server_hostname="bad.test")
    assert world.requests == []


def greeting(name, version):
    """The first bytes of a TLS client that speaks only that version."""
    context, sent = ssl.create_default_context(), ssl.MemoryBIO()
    context.maximum_version = ssl.TLSVersion.TLSv1_2
    with pytest.raises(ssl.SSLWantReadError):
        context.wrap_bio(ssl.MemoryBIO(), sent, server_hostname=name).do_handshake()
    data = sent.read()
    return data[:9] + version.to_bytes(2) + data[11:]


@pytest.mark.parametrize(
    ("name", "version", "passes"),
    [
        ("good.test", ssl.TLSVersion.TLSv1_2, True),
        ("bad.test", ssl.TLSVersion.TLSv1, False),
        ("good.test:{port}#.bad.test", ssl.TLSVersion.TLSv1_2, False),
    ],
)
async def test_a_greeting_whose_host_is_unclear_is_not_passed_on(world, name, version, passes):
    heard = asyncio.get_running_loop().create_future()

    async def serve(reader, writer):
        heard.set_result(await reader.read(1))
        writer.close()

    port = await world.listen(serve)
    head = f"CONNECT good.test:{port} HTTP/1.1\r\nHost: good.test\r\n\r\n".encode()
    await exchange(await world.proxy(), head + greeting(name.format(port=port), version))
    assert bool(await heard) == passes


async def test_an_allowed_name_with_a_private_address_is_refused(world):
    proxy, port = await world.proxy(guarded=True), await world.site()
    status, text = await world.fetch(proxy, f"http://good.test:{port}")
    assert status == 403 and "not a public address" in text and world.requests == []


@pytest.mark.parametrize("line", ["GET / HTTP/1.1", "CONNECT a:99999 HTTP/1.1", "\x00 nonsense"])
async def test_a_malformed_request_is_told_so(world, line):
    answer = await exchange(await world.proxy(), f"{line}\r\nHost: a\r\n\r\n".encode())
    assert answer.startswith(b"HTTP/1.1 400")


async def test_the_users_own_proxy_gets_its_login_and_only_what_was_judged(world):
    heard = []

    async def upstream(reader, writer):
        heard.append(await reader.readuntil(b"\r\n\r\n"))
        writer.write(b"HTTP/1.1 200 OK\r\nContent-Length: 0\r\n\r\n")
        writer.write_eof()
        heard.append(await reader.read())
        writer.close()

    url = f"http://me:dummy@127.0.0.1:{await world.listen(upstream)}"
    proxy = await world.proxy(env={"HTTP_PROXY": url})
    two = "".join(f"GET http://{x}.test/ HTTP/1.1\r\nHost: a\r\n\r\n" for x in ("good", "bad"))
    assert (await exchange(proxy, two.encode())).startswith(b"HTTP/1.1 200")
    assert b"GET http://good.test/ " in heard[0] and b"Basic bWU6ZHVtbXk=" in heard[0]
    assert b"bad.test" not in b"".join(heard)


async def test_a_tunnel_goes_through_the_users_own_proxy_unless_it_is_excepted(world):
    url = f"https://good.test:{await world.site(secure=True)}"
    env = {"https_proxy": f"127.0.0.1:{await world.proxy()}"}
    assert (await world.fetch(await world.proxy(env=env), url))[0] == 200
    assert len(world.looked_up) == 2
    assert (await world.fetch(await world.proxy(env=env | {"no_proxy": ".test"}), url))[0] == 200
    assert len(world.looked_up) == 3


@pytest.mark.real
async def test_a_program_in_a_private_network_goes_out_only_by_the_proxy(world):
    port = await world.site()
    with PrivateNetwork(world.host_proxy()) as network:

        async def get(url):
            program = f"import urllib.request as u; print(u.urlopen({url!r}).read())"
            argv = network.command([sys.executable, "-c", program])
            done = await asyncio.to_thread(
                subprocess.run, argv, env=network.variables, capture_output=True, text=True
            )
            return done.stdout + done.stderr

        assert await get(f"http://good.test:{port}") == "b'got '\n"
        assert "Connection refused" in await get(f"http://127.0.0.1:{port}")
        network.forward(HostPort("127.0.0.1", port))
        assert "403: no rule allows 127.0.0.1" in await get(f"http://127.0.0.1:{port}")
        assert len(world.requests) == 1
        outer = network.expose(network.proxy_port)
        for _ in range(10):  # More than the sockets that are made at once.
            assert await world.fetch(outer, f"http://good.test:{port}") == (200, "got ")
