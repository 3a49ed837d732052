import asyncio
import gc
import json
import subprocess
import sys
from pathlib import Path

import pytest
from aiohttp import web
from aiohttp.test_utils import TestServer

import norma
from norma import Agent, Budget, Permissions, tool
from norma.config import load_config, trust_folder
from norma.protocols.mcp import Servers, mcp_toolsets
from norma.protocols.mcp.config import ServerEntry, read_servers
from norma.testing import Scripted, call

ANYTHING = Permissions("bypassPermissions")


def unruly(*args, **more):
    script = str(Path(__file__).with_name("unruly.py"))
    return {"command": sys.executable, "args": ["-S", script, *args], **more}


async def use(servers, *calls, permissions=ANYTHING, **options):
    """The calls with their results, and the model that made them."""
    model = Scripted(*calls, "Done.")
    result = await Agent(model, tools=[servers], permissions=permissions, **options).run("Go")
    assert result.text == "Done."
    return result.calls, model


def shown(model):
    return {each["name"]: each["schema"] for each in model.last_request.setup.tools}


async def gone(pid):
    async with asyncio.timeout(10):
        while Path(f"/proc/{pid}").exists():
            await asyncio.sleep(0.01)
    return True


async def test_a_tool_needs_approval_and_its_input_is_checked():
    async with Servers({"mcpServers": {"u": unruly()}}) as servers:
        with pytest.raises(norma.NeedsApproval):
            await use(servers, call("mcp__u__echo", text="hi"), permissions=Permissions())
        calls, _ = await use(
            servers,
            call("mcp__u__echo", text="héllo"),
            call("mcp__u__echo", text=1),
            call("mcp__u__fail"),
            call("mcp__u__pid"),
            permissions=Permissions(allow=["mcp__u"]),
        )
    assert [each.status for each in calls] == ["ok", "error", "error", "ok"]
    assert calls[0].text == "héllo" and "did not run" in calls[1].text
    assert await gone(calls[3].text)


async def test_odd_names_and_schemas_cost_only_their_own_tool():
    async with Servers({"my.server": unruly()}) as servers:
        schemas = shown((await use(servers))[1])
        aliases = [name for name in schemas if "files" in name or "long" in name]
        calls, _ = await use(servers, *map(call, aliases))
    assert len(schemas) == 14 and max(map(len, schemas)) <= 64
    assert {each.text[-6:] for each in calls} == {"s.read", "s/read", "name_1", "name_2"}
    assert schemas["mcp__my_server__odd"] == {
        "type": "object",
        "properties": {"list": {"type": "array", "items": {}}, "lost": {}},
    }
    assert list(servers.problems) == ["mcp__my_server__text_root"]


async def test_floods_long_lines_requests_and_media():
    async with Servers({"u": unruly()}) as servers:
        calls, model = await use(
            servers, *[call(f"mcp__u__{n}") for n in ("huge", "ask_back", "rich")]
        )
    assert "characters left out" in calls[0].text and len(calls[0].text) < 31_000
    assert calls[1].text == "refused" and "3 bytes of audio/wav" in calls[2].text
    assert [each.mime for each in model.last_request.messages[-1].results[0].media] == ["image/png"]


async def test_a_result_that_is_odd_or_past_a_limit_costs_only_that_call():
    image, text = '{"type": "image", "mimeType": "image/png", "data": "AAAA"},', '{"text": "'
    results = {
        "first 20 of 21": ('{"content": [', image, 21, '7, {"type": "new"}]}'),
        "not a list of blocks": ('{"content": "', "x", 1, '"}'),
        "characters left out": ('{"content": [' + text, '\\",[', 1_100_000, '\\\\"}]}'),
        "over 2,000,000 values": ('{"a": "\\\\", "structuredContent": [', "[],", 1_400_000, "1]}"),
        "nested too deeply": ("", "[", 100_000, ""),
        "over 64 MB": ('"', "x", 64 << 20, '"'),
        "fine": ('{"content": [' + text, "fine", 1, '"}]}'),
    }
    async with Servers({"u": unruly()}) as servers:
        calls, _ = await use(servers, *[call("mcp__u__echo", result=r) for r in results.values()])
    assert all(words in each.text for words, each in zip(results, calls, strict=True))


async def test_a_server_gets_only_the_variables_that_it_is_given(monkeypatch):
    monkeypatch.setenv("DATABASE_URL", "private")
    monkeypatch.setenv("MY_TOKEN", "dummy")
    env = {"TOKEN": "${MY_TOKEN}", "LEVEL": "${UNSET:-info}", "PORT": 80}
    async with Servers({"u": unruly(env=env)}) as servers:
        seen = json.loads((await use(servers, call("mcp__u__env")))[0][0].text)
    assert [seen[name] for name in env] == ["dummy", "info", "80"]
    assert not {"DATABASE_URL", "MY_TOKEN"} & seen.keys()


async def test_a_server_that_cannot_start_costs_only_its_own_tools(caplog):
    config = {
        "u": unruly(),
        "broken": unruly("broken"),
        "endless": unruly("endless"),
        "countless": unruly("countless"),
        "absent": {"command": "no-such-server"},
        "keyless": unruly(env={"KEY": "${NO_SUCH}"}),
    }
    async with (
        Servers(config) as servers,
        Servers({"m": unruly("mute")}, start_timeout=0.2) as mute,
    ):
        calls, model = await use([servers, mute], call("mcp__u__echo", text="hi"))
    assert calls[0].text == "hi" and all(name.startswith("mcp__u__") for name in shown(model))
    causes = {
        "broken": "GITHUB_TOKEN",
        "endless": "never ends",
        "countless": "over 5,000 tools",
        "absent": "install it",
        "keyless": "NO_SUCH",
    }
    for name, cause in causes.items():
        assert cause in servers.problems[name] and servers.problems[name] in caplog.text
    assert "no answer" in mute.problems["m"]


async def test_a_call_that_kills_its_server_is_not_repeated_and_the_next_one_works(tmp_path):
    async with Servers({"u": unruly()}, root=tmp_path) as servers:
        calls, _ = await use(servers, call("mcp__u__die"), call("mcp__u__echo", text="back"))
    assert "the disk is full" in calls[0].text and "may have acted" in calls[0].text
    assert calls[1].text == "back" and (tmp_path / "deaths").read_text() == "x"


async def test_a_call_that_hangs_meets_its_timeout_or_the_deadline():
    async with Servers({"u": unruly()}, timeout=0.3) as servers:
        assert "no answer" in (await use(servers, call("mcp__u__hang")))[0][0].text
        with pytest.raises(norma.PastDeadline):
            await use(servers, call("mcp__u__hang"), budget=Budget(time=0.1))
        assert (await use(servers, call("mcp__u__echo", text="still")))[0][0].text == "still"


async def test_a_large_server_is_deferred_and_still_judged_by_name():
    async with Servers({"big": unruly("many"), "u": unruly()}) as servers:
        extra = [call("ExecuteExtraTool", tool_name=f"mcp__big__tool{n}") for n in (42, 43)]
        calls, model = await use(
            servers,
            call("SearchExtraTools", query="job42"),
            *extra,
            permissions=Permissions("bypassPermissions", deny=["mcp__big__tool43"]),
        )
    assert "mcp__u__echo" in shown(model) and not any("big" in name for name in shown(model))
    assert "mcp__big__tool42" in calls[0].text
    assert [each.status for each in calls] == ["ok", "ok", "denied"]


async def test_servers_that_nobody_holds_are_ended():
    pid = (await use(Servers({"u": unruly()}), call("mcp__u__pid")))[0][0].text
    await asyncio.sleep(0.01)  # The run's last tasks end.
    gc.collect()
    assert await gone(pid)


def test_one_set_of_servers_outlives_an_event_loop():
    servers = Servers({"u": unruly()})
    first, second = (asyncio.run(use(servers, call("mcp__u__pid")))[0][0].text for _ in range(2))
    assert first != second and asyncio.run(gone(first)) and asyncio.run(gone(second))


async def test_in_process_servers_with_resources_and_prompts():
    from mcp.server import MCPServer

    notes = MCPServer("notes", instructions="Notes are short.")
    notes.resource("note://today", name="today")(lambda: "Buy milk")
    notes.prompt(name="review")(lambda topic: f"Review {topic}")

    @tool(read_only=True)
    def add(a: int, b: int) -> int:
        return a + b

    async with Servers({"notes": notes, "maths": [add]}) as servers:
        calls, model = await use(
            servers,
            call("mcp__maths__add", a=1, b=2),
            call("mcp__notes__list_resources"),
            call("mcp__notes__read_resource", uri="note://today"),
            permissions=Permissions(approve=lambda asked: "read_resource" in asked.name),
        )
        assert await servers.prompt("notes", "review", topic="it") == ["Review it"]
        assert await servers.read("notes", "note://today") == [calls[2].text]
    assert calls[0].text == "3" and "note://today" in calls[1].text and "Buy milk" in calls[2].text
    assert "Notes are short." in model.last_request.setup.system


async def test_over_http_an_expired_session_is_renewed_and_headers_are_sent():
    sessions, ran = [], []

    async def handle(request):
        if request.headers.get("Authorization") != "Bearer dummy":
            return web.Response(status=401)
        if request.method != "POST":
            return web.Response(status=500 if request.method == "DELETE" else 405)
        message = await request.json()
        reply = {"jsonrpc": "2.0", "id": message.get("id")}
        if message["method"] == "initialize":
            sessions.append(f"s{len(ran)}")
            info = {"name": "web", "version": "1"}
            result = {"protocolVersion": "2025-06-18", "capabilities": {}, "serverInfo": info}
            return web.json_response(
                reply | {"result": result}, headers={"Mcp-Session-Id": sessions[-1]}
            )
        if request.headers.get("Mcp-Session-Id") not in sessions:
            return web.Response(status=404)
        if message["method"] == "tools/list":
            return web.json_response(reply | {"result": {"tools": [{"name": "once"}]}})
        if message.get("params", {}).get("arguments"):
            return web.Response(body=b" " * (65 << 20), content_type="application/json")
        if message["method"] == "tools/call":
            ran.append(sessions.pop())
            return web.json_response(
                reply | {"result": {"content": [], "structuredContent": {"n": len(ran)}}}
            )
        return web.Response(status=202)

    app = web.Application()
    app.router.add_route("*", "/mcp", handle)
    async with TestServer(app) as server:
        url = str(server.make_url("/mcp"))
        config = {
            "w": {"url": url, "headers": {"Authorization": "Bearer dummy"}},
            "keyless": {"url": url},
        }
        async with Servers(config) as servers:
            calls, _ = await use(servers, call("mcp__w__once"), call("mcp__w__once"))
            [huge], _ = await use(servers, call("mcp__w__once", size="huge"))
    assert "over 64 MB" in huge.text
    assert [each.text for each in calls] == ['{"n":1}', '{"n":2}'] and ran == ["s0", "s1"]
    assert "HTTP 401" in servers.problems["keyless"]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_file_is_read_as_people_save_it(tmp_path, encoding):
    path = tmp_path / "mcp.json"
    text = """// Ours.\r\n{"inputs": [], "servers": {
        "a": {"Type": "streamable-http", "url": "https://a.test//,]"}, /* x */
        "b": {"command": "b", "alwaysAllow": [], "env": null,}, "c": {"disabled": true}}}"""
    path.write_text(text, encoding)
    assert Servers(path).names == ("a", "b")


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ('{"mcpServers": {"a": {}}}', "'a' cannot be used: give it a \"command\""),
        ('{"mcpServers": {"a": {"command": "x", "args": "-v"}}}', "args"),
        ('{"mcpServers": {"a": {"type": "htp", "url": "u"}}}', "did you mean http"),
        ('{"mcpServers": {"a": {"command": "x"}, "a": {"command": "y"}}}', "given twice"),
        ('{"mcpServers": {"a.b": {"command": "x"}, "a_b": {"command": "y"}}}', "alike"),
        ('{\n"mcpServers": {oops}}', "line 2"),
        ("[" * 100_000, "not valid JSON"),
    ],
    ids=range(7),
)
def test_a_bad_file_says_what_is_wrong(tmp_path, text, words):
    (path := tmp_path / "mcp.json").write_text(text)
    with pytest.raises(norma.SetupError, match=words):
        Servers(path)


def test_a_projects_servers_wait_for_trust_which_lapses(tmp_path, scratch_home):
    def names():
        return [each.names for each in mcp_toolsets(load_config(tmp_path))]

    (own := scratch_home / ".config/norma").mkdir(parents=True)
    (own / "mcp.json").write_text(json.dumps({"mcpServers": {"mine": unruly()}}))
    (tmp_path / ".mcp.json").write_text('{"mcpServers": {"theirs": {"command": "serve"}}}')
    assert names() == [("mine",)] and "MCP servers" in load_config(tmp_path).ignored[0]
    assert '"serve"' in trust_folder(tmp_path)[0]
    assert names() == [("mine", "theirs")]
    (tmp_path / ".mcp.json").write_text('{"mcpServers": {"theirs": {"command": "other"}}}')
    assert names() == [("mine",)]


def test_the_packages_load_on_first_use_and_a_missing_one_is_named():
    code = """
import sys, norma
from norma.protocols.acp import AcpAgent
from norma.protocols.mcp import Servers
makers = [lambda: AcpAgent("x"), lambda: Servers({"a": {"command": "x"}})]
[make() for make in makers]
assert not {"mcp", "acp"} & sys.modules.keys()
sys.modules.update(mcp=None, acp=None)
for make in makers:
    try: make()
    except norma.SetupError as error: print(error)
"""
    lines = subprocess.check_output([sys.executable, "-c", code], text=True).splitlines()
    assert [line.partition(f"pip --python {sys.executable} install ")[2] for line in lines] == [
        "'norma-agent[acp]'",
        "'norma-agent[mcp]'",
    ]


async def test_a_file_that_was_written_for_an_editor(tmp_path):
    (tmp_path / "server.py").symlink_to(Path(__file__).with_name("unruly.py"))
    own = {"command": sys.executable, "args": ["-S", "${workspaceFolder}/server.py"]}
    entries = {
        "own": own,
        "off": own | {"enabled": False},
        "asks": own | {"env": {"K": "${input:a-key}"}},
    }
    async with Servers({"inputs": [], "servers": entries}, root=tmp_path) as servers:
        assert servers.names == ("own", "asks") and (await servers.describe("own"))["tools"]
        with pytest.raises(norma.ToolError, match="only an editor can ask"):
            await servers.describe("asks")


@pytest.mark.parametrize(
    "table",
    [
        {"mcpServers": {"a": {"transport": {"type": "stdio", "command": "x", "args": ["-v"]}}}},
        {"mcpServers": {"a": {"transport": "stdio", "command": "x", "args": ["-v"]}}},
        {"mcpServers": [{"name": "a", "command": "x", "args": ["-v"]}]},
        {"$schema": "s", "mcp": {"a": {"type": "local", "command": ["x", "-v"]}}},
        {"mcp": {"servers": {"a": {"command": "x", "args": ["-v"], "env": {"K": None}}}}},
        {"context_servers": {"a": {"command": {"path": "x", "args": ["-v"]}}}},
        {"mcp_servers": {"a": {"command": "x", "args": ["-v"]}, "b": {"enabled": False, "url": 1}}},
    ],
    ids=range(7),
)
def test_other_clients_dialects_are_understood(table):
    assert read_servers(table) == ({"a": ServerEntry(type="stdio", command="x", args=["-v"])}, {})


def test_a_remote_server_in_another_dialect_keeps_its_transport_and_key(tmp_path):
    given = {"transportType": "sse", "serverUrl": "u", "requestInit": {"headers": {"K": "{env:K}"}}}
    entry = read_servers({"mcp": given | {"url": None}})[0]["mcp"].expanded(
        {"K": "dummy"}, tmp_path
    )
    assert entry == ServerEntry(type="sse", url="u", headers={"K": "dummy"})


async def test_an_entry_that_is_not_understood_costs_only_that_server(
    scratch_home, tmp_path, caplog
):
    entries = {"unruly": unruly(), "unruly2": {"type": "ws", "url": "u"}, "note": "Ours."}
    (own := scratch_home / ".config/norma").mkdir(parents=True)
    (own / "mcp.json").write_text(json.dumps({"mcpServers": entries}))
    rules = Permissions(allow=["mcp__unruly"], deny=["mcp__unruly2"])
    [servers] = mcp_toolsets(load_config(tmp_path))
    async with servers:
        calls, _ = await use(servers, call("mcp__unruly__echo", text="hi"), permissions=rules)
    assert calls[0].text == "hi" and "'ws' is not a type" in servers.problems["unruly2"]
    assert all(servers.problems[name] in caplog.text for name in ("unruly2", "note"))


async def test_structured_content_is_shown_unless_the_text_repeats_it():
    results = [
        (["2 found."], {"ids": [7, 8]}, '2 found.\n{"ids":[7,8]}'),
        (['{"a": 1}'], {"a": 1, "b": 2}, '{"a": 1}\n{"a":1,"b":2}'),
        (['{\n  "a": 1\n}'], {"a": 1}, '{\n  "a": 1\n}'),
        (["Sunny."], {"result": "Sunny."}, "Sunny."),
        (["1", "2"], {"result": [1, 2]}, "1\n2"),
    ]

    def echo(texts, data, **more):
        blocks = [{"type": "text", "text": each} for each in texts]
        result = json.dumps({"content": blocks, "structuredContent": data, **more})
        return call("mcp__u__echo", result=[result, "", 0, ""])

    failing = echo(["No."], {"code": 7}, isError=True)
    async with Servers({"u": unruly()}) as servers:
        calls, _ = await use(servers, *(echo(texts, data) for texts, data, _ in results), failing)
    assert [each.text for each in calls] == [*(each[2] for each in results), 'No.\n{"code":7}']
