"""An MCP server with the faults that real ones have, written without the protocol's package."""

import json
import os
import sys
import time
from pathlib import Path

MANNER = sys.argv[1] if sys.argv[1:] else ""
LONG = "a_very_long_name_" * 5
TOOLS = [
    {"name": "echo", "inputSchema": {"type": "object", "properties": {"text": {"type": "string"}}}},
    *[{"name": name} for name in ("env", "pid", "die", "hang", "huge", "ask_back", "rich", "fail")],
    *[{"name": name} for name in ("files.read", "files/read", LONG + "1", LONG + "2")],
    {"name": "text_root", "inputSchema": {"type": "string"}},
    {"description": "It has no name."},
    {
        "name": "odd",
        "outputSchema": 7,
        "inputSchema": {
            "required": {},
            "properties": {"list": {"type": "array"}, "lost": {"$ref": "#/$defs/Gone"}},
        },
    },
]
if MANNER == "many":
    TOOLS = [{"name": f"tool{n}", "description": f"Does job{n}."} for n in range(100)]
if MANNER == "countless":
    TOOLS = [{"name": f"tool{n}"} for n in range(5001)]
PAGE = 7 if len(TOOLS) < 1000 else 1000


def send(**message):
    print(json.dumps({"jsonrpc": "2.0", **message}), flush=True)


def call(id, name, arguments):
    text = name
    if name == "echo" and "result" in arguments:
        start, piece, count, end = arguments["result"]
        print(
            f'{{"jsonrpc": "2.0", "id": {id}, "result": {start}{piece * count}{end}}}', flush=True
        )
        return None
    if name == "echo":
        text = arguments["text"]
    elif name == "env":
        text = json.dumps(dict(os.environ))
    elif name == "pid":
        text = str(os.getpid())
    elif name == "die":
        with Path("deaths").open("a") as deaths:
            deaths.write("x")
        sys.exit("the disk is full")
    elif name == "hang":
        return None
    elif name == "huge":
        sys.stderr.write("noise\n" * 200_000)
        text = "x" * 9_000_000
    elif name == "ask_back":
        send(id=id, method="roots/list")
        text = "refused" if "error" in json.loads(sys.stdin.readline()) else "answered"
    elif name == "rich":
        image, audio = (
            {"type": t, "mimeType": m, "data": "AAAA"}
            for t, m in [("image", "image/png"), ("audio", "audio/wav")]
        )
        return {"content": [image, audio]}
    return {"content": [{"type": "text", "text": text}], "isError": name == "fail"}


print("Listening on stdio...", flush=True)
if MANNER == "broken":
    sys.exit("set GITHUB_TOKEN first")
if MANNER == "mute":
    time.sleep(60)
while line := sys.stdin.readline():
    message = json.loads(line)
    id, method, params = message.get("id"), message.get("method"), message.get("params", {})
    if method == "initialize":
        info = {"name": "unruly", "version": "1"}
        result = {
            "protocolVersion": "2024-11-05",
            "capabilities": {"tools": {}},
            "serverInfo": info,
        }
    elif method == "tools/list":
        start = int(params.get("cursor", 0))
        result = {"tools": TOOLS[start : start + PAGE]}
        if start + PAGE < len(TOOLS):
            result["nextCursor"] = "0" if MANNER == "endless" else str(start + PAGE)
    elif method == "tools/call":
        result = call(id, params["name"], params.get("arguments"))
    else:
        result = None
    if result is not None:
        send(id=id, result=result)
