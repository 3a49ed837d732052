"""An ACP agent that does what its prompt lists, written without the protocol's package.

The prompt's last line that is a JSON list holds the steps. All that it hears goes to $HEARD.
"""

import json
import os
import subprocess
import sys
import time

MANNER = json.loads(os.environ.get("MANNER", "{}"))
OPTIONS = [
    {"optionId": f"id-{kind}", "name": kind, "kind": kind}
    for kind in MANNER.get("options", ["allow_always", "allow_once", "reject_once"])
]


def send(**message):
    print(json.dumps({"jsonrpc": "2.0", **message}), flush=True)


def hear():
    if not (line := sys.stdin.readline()):
        time.sleep(60 if MANNER.get("lingers") else 0)
        sys.exit()
    with open(os.environ.get("HEARD", os.devnull), "a") as log:  # noqa: PTH123
        log.write(line)
    return json.loads(line)


def update(kind, /, **fields):
    send(
        method="session/update",
        params={"sessionId": "s", "update": {"sessionUpdate": kind, **fields}},
    )


def say(text):
    update("agent_message_chunk", content={"type": "text", "text": text})


def request(method, params):
    send(id="r", method=method, params={"sessionId": "s", **params})
    while (answer := hear()).get("id") != "r":
        pass
    return answer.get("result") or answer.get("error")


def play(steps):
    for step, *args in steps:
        if step == "say":
            say(args[0])
        elif step == "update":
            update(args[0], **args[1])
        elif step == "request":
            say(json.dumps(request(*args)))
        elif step == "ask":
            call = {"toolCallId": "c", "title": "Do it", **args[0]}
            outcome = request("session/request_permission", {"toolCall": call, "options": OPTIONS})
            chosen = outcome["outcome"].get("optionId", "cancelled")
            play(args[1:] if "allow" in chosen else [])
            update(
                "tool_call_update",
                toolCallId="c",
                status="completed" if "allow" in chosen else "failed",
            )
            say(chosen)
        elif step == "print":
            print(args[0], flush=True)
        elif step == "daemon":
            daemon = subprocess.Popen(["sleep", "60"], start_new_session=True)
            say(f"{os.getpid()} {daemon.pid}")
        elif step == "env":
            say(os.environ.get(args[0], "unset"))
        elif step == "hang":
            time.sleep(60)
        elif step == "wait":
            while hear().get("method") != "session/cancel":
                pass
            return {"stopReason": "cancelled"}
        elif step == "die":
            sys.exit(args[0])
        elif step == "end":
            return args[0]
    return {"stopReason": "end_turn"}


while True:
    message = hear()
    method, id = message.get("method"), message.get("id")
    if method == "initialize":
        hello = {"protocolVersion": 1, "agentInfo": {"name": "puppet", "version": "1.0"}}
        send(id=id, result=hello | MANNER.get("hello", {}))
    elif method == "session/new":
        send(id=id, result={"sessionId": "s"} | MANNER.get("session", {}))
    elif method == "session/prompt":
        lines = "".join(block.get("text", "") for block in message["params"]["prompt"]).splitlines()
        scripts = [json.loads(line) for line in lines if line.startswith("[[")]
        send(id=id, result=play(scripts[-1] if scripts else [["say", MANNER.get("else", "?")]]))
        if "trails" in MANNER:
            say(MANNER["trails"])
    elif method in MANNER.get("knows", ()):
        send(id=id, result={})
    elif id is not None and method:
        send(id=id, error={"code": -32601, "message": "Method not found"})
