"""Only servers started here are dialled: every name resolves to loopback."""

import asyncio
import json
import ssl
from contextlib import AsyncExitStack
from pathlib import Path

import pytest
import trustme
from aiohttp import web
from aiohttp.test_utils import RawTestServer

from norma.core.failures import SetupError, ToolError
from norma.core.messages import Media
from norma.permissions import Permissions
from norma.system.addresses import AddressGuard
from norma.tools import web_tools

PAGE = """<!doctype html><title>Guide</title><meta name="author" content="Docs team">
<style>p {color: red}</style><script src="/app.js"></script><script>get("/api/items")</script>
<h1>Install</h1><!-- draft --><noscript>Turn it on</noscript><svg><text>logo</text></svg>
<template>row</template><img src="data:image/png;base64,AAAA" alt="chart">
<form method="post" action="/login"><p>Run <code>make</code>, then <a href="next">go on</a>.</p>
<input type="hidden" name="csrf" value="abc"></form>"""


async def loopback(host):
    return ["127.0.0.1"]


@pytest.fixture
async def start(use):
    """Starts a server, and gives `use` web tools whose guard lets through only its two names."""
    async with AsyncExitStack() as stack:

        async def start(**options):
            async def handle(request):
                site.seen.append((request, await request.read()))
                if "silent" in request.query:
                    await asyncio.Event().wait()
                if "to" in request.query:
                    raise web.HTTPFound(request.query["to"])
                return web.Response(**site.reply)

            def equip(search=None, **options):
                names = (f"site.test:{site.port}", f"other.test:{site.port}")
                guard = AddressGuard(resolver=loopback, exempt=names.__contains__)
                use.add(*web_tools(search, guard=guard, search_url=site.url, **options))

            site = RawTestServer(handle, host="127.0.0.1")
            await site.start_server(**options)
            stack.push_async_callback(site.close)
            site.seen, site.reply, site.equip = [], {"text": "hello"}, equip
            site.url = f"{site.scheme}://site.test:{site.port}/"
            equip()
            return site

        yield start


@pytest.fixture
async def site(start):
    return await start()


def html(body, kind="text/html"):
    return {"body": body, "headers": {"Content-Type": kind}}


async def test_a_page_becomes_markdown_without_what_a_reader_would_not_see(use, site):
    site.reply = html(PAGE)
    text = await use("WebFetch", url=f"{site.url}docs/start")
    assert text.startswith(f"HTTP 200 {site.url}docs/start\n")
    assert "Title: Guide" in text and "# Install" in text and "chart" in text
    assert f"Run `make`, then [go on]({site.url}docs/next)." in text
    unseen = ("red", "api/items", "Turn it on", "logo", "row", "AAAA", "draft", "abc")
    assert [each for each in unseen if each in text] == []


async def test_extract_lists_what_else_the_page_holds(use, site):
    site.reply = html(PAGE)
    lines = (await use("WebFetch", url=site.url, extract=True)).splitlines()
    assert {
        "- draft",
        f"- {site.url}app.js",
        "- /api/items",
        f"- POST {site.url}login: csrf (hidden)=abc",
        '- <meta name="author" content="Docs team">',
        f"- {site.url}next",
    } <= set(lines)


@pytest.mark.parametrize(
    "reply",
    [
        html("<p>Привет".encode("cp1251"), "text/html; charset=windows-1251"),
        html('<meta charset="koi8-r"><p>Привет'.encode("koi8-r")),
        html("<p>Привет".encode("utf-16")),
        html("Привет".encode("utf-8-sig"), "text/plain; charset=nonsense"),
        html(("<div>" * 500 + "Привет").encode()),
    ],
)
async def test_text_comes_through_in_any_encoding_and_at_any_depth(use, site, reply):
    site.reply = reply
    assert (await use("WebFetch", url=site.url)).endswith("\n\nПривет")


async def test_a_long_page_is_saved_whole(use, site):
    site.reply = {"text": "line\n" * 30_000 + "end"}
    text = await use("WebFetch", url=site.url)
    assert len(text) <= 50_000
    assert Path(text.rpartition(" are in ")[2][:-1]).read_text().count("line\n") == 30_000


async def test_a_pdf_is_shown_and_other_binaries_are_refused(use, site):
    site.reply = {"body": b"%PDF-1.4 x"}
    assert (await use("WebFetch", url=site.url))[1] == Media("application/pdf", b"%PDF-1.4 x")
    site.reply = {"body": b"\0asm\1\0"}
    with pytest.raises(ToolError, match="not text"):
        await use("WebFetch", url=site.url)


async def test_failures_are_errors_that_name_the_cause(use, site):
    site.reply = {"status": 404, "text": "No such page"}
    with pytest.raises(ToolError, match="(?s)HTTP 404.*No such page"):
        await use("WebFetch", url=site.url)
    for url in "file:///etc/hostname", "site.test", "http://", "http://site.test:port/":
        with pytest.raises(ToolError, match="not a web address"):
            await use("WebFetch", url=url)
    site.equip(timeout=0.05)
    with pytest.raises(ToolError, match="no whole answer"):
        await use("WebFetch", url=f"{site.url}?silent")


async def test_an_inside_address_is_refused_whatever_the_permissions(use, site):
    use.permissions = Permissions("bypassPermissions")
    inside = f"http://inside.test:{site.port}/"
    for url in inside, f"http://127.0.0.1:{site.port}/", f"{site.url}?to={inside}":
        with pytest.raises(ToolError, match="not a public address"):
            await use("WebFetch", url=url)
    assert len(site.seen) == 1


async def test_a_redirect_to_another_host_needs_leave_of_its_own(use, site):
    assert "hello" in await use("WebFetch", url=f"{site.url}?to=/near")
    url = f"{site.url}?to=http://other.test:{site.port}/"
    with pytest.raises(ToolError, match="redirects to http://other.test.*fetch that URL"):
        await use("WebFetch", url=url)
    use.permissions = Permissions("bypassPermissions", deny=["WebFetch(domain:other.test)"])
    with pytest.raises(ToolError, match="deny rule"):
        await use("WebFetch", url=url)
    assert not any("other" in request.host for request, _ in site.seen)
    use.permissions = Permissions(allow=["WebFetch(domain:other.test)"])
    assert "hello" in await use("WebFetch", url=url)


async def test_a_proxy_is_never_gone_around_and_the_guard_still_holds(use, start):
    proxy, site = await start(), await start()
    proxy.reply = {"text": "from the proxy"}
    site.equip(proxy=f"http://user:hush@127.0.0.1:{proxy.port}")
    assert "from the proxy" in await use("WebFetch", url=site.url)
    with pytest.raises(ToolError, match="not a public address"):
        await use("WebFetch", url=f"http://inside.test:{site.port}/")
    await proxy.close()
    with pytest.raises(ToolError, match="could not be fetched") as caught:
        await use("WebFetch", url=site.url)
    assert (len(proxy.seen), site.seen) == (1, []) and "hush" not in str(caught.value)


async def test_a_private_authority_is_trusted_only_when_named(use, start, tmp_path):
    authority, context = trustme.CA(), ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    authority.issue_cert("site.test").configure_cert(context)
    authority.cert_pem.write_to_path(tmp_path / "ca.pem")
    site = await start(ssl=context)
    with pytest.raises(ToolError, match="certificate"):
        await use("WebFetch", url=site.url)
    site.equip(verify=tmp_path / "ca.pem")
    assert "hello" in await use("WebFetch", url=site.url)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"search": "bravo"}, "did you mean brave"),
        ({"search": "tavily"}, "TAVILY_API_KEY"),
        ({"proxy": "socks5://proxy.test"}, "proxy="),
        ({"verify": "missing.pem"}, "verify="),
        ({"search_url": "nowhere"}, "search_url="),
    ],
)
def test_a_bad_setting_fails_at_the_start(options, message):
    with pytest.raises(SetupError, match=message):
        web_tools(**options)


DUCKDUCKGO = """
<div class="result result--ad"><a class="result__a" href="https://ad.test/">Buy</a></div>
<div class="result web-result"><h2><a class="result__a"
 href="//duckduckgo.com/l/?uddg=https%3A%2F%2Fa.test%2F%3Fx%3D1&amp;rut=9">A &amp; B</a></h2>
<a class="result__snippet">The <b>first</b> hit</a></div>
<div class="result"><a class="result__a" href="https://b.test/">Second</a></div>"""
HIT = {"title": "A & B", "url": "https://a.test/?x=1"}
BRAVE = {
    "type": "search",
    "web": {"results": [HIT | {"description": "The <strong>first</strong> hit"}]},
}
TAVILY = {"results": [HIT | {"content": "The first hit", "score": 0.9}]}


@pytest.mark.parametrize(
    ("name", "reply", "query", "header", "body"),
    [
        ("duckduckgo", DUCKDUCKGO, {"q": "a&b é"}, {}, None),
        (
            "brave",
            json.dumps(BRAVE),
            {"q": "a&b é", "count": "1"},
            {"X-Subscription-Token": "dummy"},
            None,
        ),
        (
            "tavily",
            json.dumps(TAVILY),
            {},
            {"Authorization": "Bearer dummy"},
            {"query": "a&b é", "max_results": 1},
        ),
    ],
)
async def test_each_search_service_gives_one_shape(use, site, name, reply, query, header, body):
    site.equip(name, api_key="dummy")
    site.reply = {"text": reply}
    assert json.loads(await use("WebSearch", query="a&b é", limit=1)) == {
        "backend": name,
        "query": "a&b é",
        "results": [HIT | {"description": "The first hit", "position": 1}],
    }
    [(request, sent)] = site.seen
    assert dict(request.query) == query and json.loads(sent or "null") == body
    assert {name: request.headers[name] for name in header} == header


@pytest.mark.parametrize("name", ["duckduckgo", "brave", "tavily"])
async def test_a_failed_search_never_reads_as_no_results(use, site, name):
    site.equip(name, api_key="dummy")
    for reply, message in [
        ({"status": 202}, "limiting"),
        ({"status": 429}, "limiting"),
        ({"status": 401, "text": "bad key dummy"}, r"401: bad key \[key\]"),
        ({"text": "<p>Are you a robot?"}, "could not be read"),
        ({"text": "{}"}, "could not be read"),
        (
            {"status": 307, "headers": {"Location": f"http://other.test:{site.port}/"}},
            "another host",
        ),
    ]:
        site.reply = reply
        with pytest.raises(ToolError, match=message):
            await use("WebSearch", query="x")


async def test_a_page_of_endless_tags_is_cut_off(use, site):
    site.reply = html("start" + "<br>" * 70_000 + "finish")
    text = await use("WebFetch", url=site.url)
    assert "Only the first" in text and "start" in text and "finish" not in text


@pytest.mark.parametrize(
    "middle",
    ["<div></b>" * 20_000, f"<a {' '.join(f'a{n}' for n in range(20_000))}>"],
    ids=["deep", "wide"],
)
async def test_a_page_that_would_take_minutes_to_parse_is_cut_off(use, site, middle):
    site.reply = html(f"start{middle}finish")
    text = await use("WebFetch", url=site.url)
    assert "Only the first" in text and "start" in text and "finish" not in text
    with pytest.raises(ToolError, match="at most 8,192"):
        await use("WebFetch", url=site.url + "a" * 9000)
