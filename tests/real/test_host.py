"""`norma serve` against the MCP inspector, and the protocol's conformance suite."""

import asyncio
import base64
import json
import re
import subprocess

import pytest
from host.serving import NORMA, serving
from protocols.conformance import applying
from protocols.isolation import isolated, program

from norma import Context, Media, ToolError, tool
from norma.host import Host

pytestmark = [pytest.mark.real, pytest.mark.timeout(170)]

OF_ANY_SERVER = [
    "server-initialize",
    "ping",
    "tools-list",
    "server-sse-multiple-streams",
    "dns-rebinding-protection",
]
WITH_ITS_TOOLS = [
    "tools-call-simple-text",
    "tools-call-image",
    "tools-call-error",
    "tools-call-with-progress",
    "tools-call-embedded-resource",
    "tools-call-mixed-content",
    "json-schema-2020-12",
]
PIXEL = base64.b64decode(
    "iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAYAAAAfFcSJAAAADUlEQVR42mP8z8DwHwAFBQIAX8jx0gAAAABJRU5ErkJggg=="
)
SCHEMA = {
    "$schema": "https://json-schema.org/draft/2020-12/schema",
    "type": "object",
    "$defs": {"address": {"type": "object", "properties": {"city": {"type": "string"}}}},
    "properties": {"name": {"type": "string"}, "address": {"$ref": "#/$defs/address"}},
    "additionalProperties": False,
}


def run(name, *words):
    done = subprocess.run([program(name), *map(str, words)], capture_output=True, text=True)
    return done.returncode, done.stdout, done.stderr


def check(url, scenarios):
    for scenario in scenarios:
        code, said, errors = run("conformance", "server", "--url", url, "--scenario", scenario)
        assert code == 0 and re.search(r"Passed: [1-9].*, 0 failed", said), said + errors


@isolated
def test_the_inspector_uses_the_printed_entry_with_no_model_key(tmp_path):
    write = ["--method", "tools/call", "--tool-name", "Write", "--tool-arg", "content=hé"]
    with serving(tmp_path, "--addr", "127.0.0.1:0") as host:
        url, header = host.entry["url"], f"Authorization: {host.entry['headers']['Authorization']}"
        _, said, errors = run(
            "mcp-inspector", "--cli", url, "--header", header, *write, "file_path=a"
        )
        assert "Created a" in said, errors
        assert run("mcp-inspector", "--cli", url, *write, "file_path=b")[0] != 0
    assert "runs no jobs" in host.said
    assert (tmp_path / "a").read_text() == "hé" and not (tmp_path / "b").exists()


@isolated
def test_the_inspector_reads_over_stdio(tmp_path):
    (tmp_path / "a").write_text("hello")
    entry = {"command": NORMA[0], "args": [*NORMA[1:], "serve", "--stdio", "--dir", str(tmp_path)]}
    (config := tmp_path / "servers.json").write_text(json.dumps({"mcpServers": {"norma": entry}}))
    _, said, errors = run(
        "mcp-inspector",
        "--cli",
        "--config",
        config,
        "--server",
        "norma",
        "--method",
        "tools/call",
        "--tool-name",
        "Read",
        "--tool-arg",
        "file_path=a",
    )
    assert "hello" in said, errors


def test_a_signal_ends_it_while_its_input_is_open(tmp_path):
    command = [*NORMA, "serve", "--stdio", "--dir", str(tmp_path)]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as host:
        host.stdin.write(b'{"jsonrpc": "2.0", "id": 1, "method": "ping"}\n')
        host.stdin.flush()
        assert json.loads(host.stdout.readline())["id"] == 1
        host.terminate()
        assert host.wait(10) == 0


@isolated
def test_norma_serve_conforms(tmp_path):
    """The suite cannot send a token."""
    assert applying("server") == {*OF_ANY_SERVER, *WITH_ITS_TOOLS}
    with serving(tmp_path, "--addr", "127.0.0.1:0", "--no-token") as host:
        check(host.entry["url"], OF_ANY_SERVER)


@isolated
def test_a_host_with_the_suites_own_tools_conforms(tmp_path):
    def fail():
        raise ToolError("It always fails.")

    async def progress(ctx: Context[object]):
        for part in ("None", "Half", "All"):
            ctx.progress(part)
            await asyncio.sleep(0.05)

    image, pdf = Media("image/png", PIXEL), Media("application/pdf", b"%PDF-1.4")
    usual = {"read_only": True, "description": "For the suite."}
    tools = [
        tool(lambda: "Some text.", name="test_simple_text", **usual),
        tool(lambda: image, name="test_image_content", **usual),
        tool(lambda: pdf, name="test_embedded_resource", **usual),
        tool(lambda: ["Some text.", image, pdf], name="test_multiple_content_types", **usual),
        tool(fail, name="test_error_handling", **usual),
        tool(progress, name="test_tool_with_progress", **usual),
        tool(lambda **given: "", name="json_schema_2020_12_tool", schema=SCHEMA, **usual),
    ]

    async def serve():
        async with Host(root=tmp_path, tools=tools) as host:
            entry = (await host.listen("127.0.0.1:0", token=False))["mcpServers"]["norma"]
            await asyncio.to_thread(check, entry["url"], WITH_ITS_TOOLS)

    asyncio.run(serve())
