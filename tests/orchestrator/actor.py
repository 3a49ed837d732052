"""An ACP agent that plays PDCA roles. Its arguments are `ROLE=SHELL`, to run in that role."""

import json
import re
import subprocess
import sys

ANSWERS = {
    "plan": {"do_steps": [{"id": "1", "text": "Do it."}]},
    "do": {},
    "check": {"verdict": "pass"},
    "act": {"decision": "close"},
}


def send(**message):
    print(json.dumps({"jsonrpc": "2.0", **message}), flush=True)


def prompt(params):
    text = "".join(block["text"] for block in params["prompt"])
    role = found[1] if (found := re.search(r'"name": "(plan|do|check|act)"', text)) else "other"
    print(f"playing {role}", file=sys.stderr, flush=True)
    line = dict(each.split("=", 1) for each in sys.argv[1:]).get(role)
    if line and subprocess.run(["sh", "-c", line, "sh", *given], stdout=sys.stderr).returncode:
        sys.exit("the actor gives up")
    content = {"type": "text", "text": json.dumps(ANSWERS.get(role, "Done."))}
    update = {"sessionUpdate": "agent_message_chunk", "content": content}
    send(method="session/update", params={"sessionId": "s", "update": update})
    return {"stopReason": "end_turn"}


for request in map(json.loads, sys.stdin):
    if request.get("method") == "initialize":
        capabilities = {"mcpCapabilities": {"http": True}}
        send(id=request["id"], result={"protocolVersion": 1, "agentCapabilities": capabilities})
    elif request.get("method") == "session/new":
        given = [json.dumps(request["params"].get(key)) for key in ("mcpServers", "_meta")]
        send(id=request["id"], result={"sessionId": "s"})
    elif request.get("method") == "session/prompt":
        send(id=request["id"], result=prompt(request["params"]))
