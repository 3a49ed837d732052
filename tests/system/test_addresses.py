"""Only servers started here are dialled. Every other address meets only code that cannot dial."""

import asyncio
import gzip
import socket
import ssl
import tracemalloc
from contextlib import AsyncExitStack
from ipaddress import IPv6Address

import aiohttp
import pytest
import trustme
from aiohttp import web
from aiohttp.test_utils import RawTestServer
from hypothesis import given
from hypothesis import strategies as st

from norma.system.addresses import AddressGuard, AddressRefused, is_public
from norma.system.fetch import GuardedConnector, fetch

SPECIAL = """
    0.0.0.0 0.1.2.3 127.0.0.1 127.255.255.254 10.0.0.1 172.16.0.1 172.31.255.255 192.168.1.1
    169.254.169.254 100.64.0.1 100.127.255.255 192.0.0.192 192.0.2.1 198.51.100.1 203.0.113.1
    198.18.0.1 198.19.255.255 192.88.99.1 224.0.0.1 240.0.0.1 255.255.255.255 168.63.129.16
    :: ::1 fc00::1 fd00:ec2::254 fe80::1 fe80::1%eth0 fec0::1 ff02::1 100::1 2001:db8::1 3fff::1
    ::127.0.0.1 ::ffff:0:10.0.0.1 64:ff9b:1::a00:1 2001:0:4136:e378:8000:63bf:80ff:fffe
    2606:4700::1%1 127.1 0177.0.0.1 2130706433 localhost
"""
PUBLIC = "1.1.1.1 9.255.255.255 100.128.0.0 172.32.0.0 198.20.0.0 223.255.255.255 2606:4700::1"


def test_only_global_unicast_addresses_are_public():
    assert [address for address in ["", *SPECIAL.split()] if is_public(address)] == []
    assert all(map(is_public, PUBLIC.split()))


@given(st.ip_addresses(v=4))
def test_a_wrapped_address_is_judged_as_itself(ip):
    wrapped = (f"::ffff:{ip}", f"64:ff9b::{ip}", str(IPv6Address(0x2002 << 112 | int(ip) << 80)))
    assert {is_public(address) for address in wrapped} == {is_public(str(ip))}


def answering(*addresses, asked=None):
    async def resolver(host):
        if asked is not None:
            asked.append(host)
        return addresses

    return resolver


async def test_one_bad_answer_or_none_refuses_a_name():
    with pytest.raises(AddressRefused, match="'mixed.test' leads to 127.0.0.1") as caught:
        await AddressGuard(resolver=answering("1.1.1.1", "127.0.0.1")).addresses("mixed.test", 80)
    assert (caught.value.host, caught.value.address) == ("mixed.test", "127.0.0.1")
    with pytest.raises(socket.gaierror, match="no address"):
        await AddressGuard(resolver=answering()).addresses("empty.test", 80)


@pytest.fixture
async def start():
    """Starts a loopback server, which lists the Host header of each request in `.seen`."""
    async with AsyncExitStack() as stack:

        async def start(**options):
            async def handle(request):
                server.seen.append(request.host)
                if hops := int(request.query.get("hops", 0)):
                    raise web.HTTPFound(f"/?hops={hops - 1}")
                if "to" in request.query:
                    raise web.HTTPFound(request.query["to"])
                if "silent" in request.query:
                    await asyncio.Event().wait()
                return web.Response(body=server.body, headers=server.headers)

            server = RawTestServer(handle, host="127.0.0.1")
            server.seen, server.body, server.headers = [], b"hello", {}
            await server.start_server(**options)
            stack.push_async_callback(server.close)
            server.url = f"{server.scheme}://site.test:{server.port}/"
            server.asked = []
            server.guard = AddressGuard(
                resolver=answering("127.0.0.1", asked=server.asked),
                exempt=lambda target: target == f"site.test:{server.port}",
            )
            return server

        yield start


@pytest.mark.parametrize(
    "host", ["site.test", "inside.test", "127.0.0.1", "[::ffff:127.0.0.1]", "2130706433", "127.1"]
)
async def test_an_inside_server_is_reached_neither_directly_nor_by_a_redirect(start, host):
    site, inside = await start(), await start()
    target = f"http://{host}:{inside.port}/"
    for url in (target, f"{site.url}?to={target}"):
        with pytest.raises(AddressRefused):
            await fetch(url, guard=site.guard)
    with pytest.raises(AddressRefused):
        await site.guard.dial(host.strip("[]"), inside.port)
    assert (len(site.seen), inside.seen) == (1, [])


async def test_the_default_guard_refuses_this_machine(start):
    site = await start()
    with pytest.raises(AddressRefused, match="'127.0.0.1' is not a public address"):
        await fetch(f"http://127.0.0.1:{site.port}/")
    assert site.seen == []


async def test_the_checked_answer_is_dialled_and_the_name_is_kept_for_tls(start):
    authority, client = trustme.CA(), ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    authority.configure_trust(client)
    authority.issue_cert("site.test").configure_cert(own := ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER))
    site = await start(ssl=own)
    page = await fetch(site.url, guard=site.guard, ssl=client)
    assert (page.status, page.body, page.truncated) == (200, b"hello", False)
    assert (site.asked, site.seen) == (["site.test"], [f"site.test:{site.port}"])

    guard = AddressGuard(resolver=answering("127.0.0.1"), allowed=lambda address: True)
    reader, writer = await guard.dial("site.test", site.port, ssl=client)
    writer.write(b"GET / HTTP/1.0\r\n\r\n")
    assert (await reader.read()).endswith(b"hello")
    writer.close()
    await writer.wait_closed()
    with pytest.raises(ssl.SSLCertVerificationError):
        await guard.dial("other.test", site.port, ssl=client)


async def test_the_next_address_is_tried_when_one_is_dead(start):
    site = await start()
    with socket.socket() as dead:
        try:
            dead.bind(("127.0.0.2", site.port))
        except OSError:
            pytest.skip("this system has one loopback address")
        guard = AddressGuard(resolver=answering("127.0.0.2", "127.0.0.1"), exempt=lambda _: True)
        _, writer = await guard.dial("site.test", site.port)
        assert writer.get_extra_info("peername")[0] == "127.0.0.1"
        writer.close()
        assert (await fetch(site.url, guard=guard)).body == b"hello"


async def test_ten_redirects_are_followed_and_the_caller_sees_each(start):
    site, hops = await start(), []
    page = await fetch(f"{site.url}?hops=10", guard=site.guard, before_each=hops.append)
    assert hops == [f"{site.url}?hops={n}" for n in range(10, -1, -1)]
    assert page.url == hops[-1]
    with pytest.raises(aiohttp.TooManyRedirects):
        await fetch(f"{site.url}?hops=11", guard=site.guard)


@pytest.mark.parametrize("scheme", ["ftp", "ws", "tcp"])
async def test_only_http_is_spoken(start, scheme):
    site = await start()
    with pytest.raises(aiohttp.NonHttpUrlClientError):
        await fetch(site.url.replace("http", scheme), guard=site.guard)


async def test_no_proxy_takes_a_request_past_the_guard(start, monkeypatch):
    site, proxy = await start(), await start()
    monkeypatch.setenv("http_proxy", f"http://127.0.0.1:{proxy.port}")
    await fetch(site.url, guard=site.guard)
    connector = GuardedConnector(site.guard)
    async with aiohttp.ClientSession(connector=connector, trust_env=True) as session:
        with pytest.raises(ValueError, match="a proxy"):
            await session.get(site.url)
    assert (len(site.seen), proxy.seen) == (1, [])


async def test_a_page_that_swells_is_cut_before_it_fills_memory(start):
    site = await start()
    assert not (await fetch(site.url, guard=site.guard, max_bytes=5)).truncated
    site.body, site.headers = gzip.compress(bytes(50_000_000), 1), {"Content-Encoding": "gzip"}
    tracemalloc.start()
    try:
        page = await fetch(site.url, guard=site.guard, max_bytes=100_000)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert (page.body, page.truncated) == (bytes(100_000), True)
    assert peak < 5_000_000


async def test_a_silent_server_runs_into_the_timeout(start):
    site = await start()
    with pytest.raises(TimeoutError):
        await fetch(f"{site.url}?silent=1", guard=site.guard, timeout=0.05)
