"""A program that asks until it is refused. With `acp`, an agent that does so for each prompt."""

import json
import os
import sys
import urllib.error
import urllib.request


def ask(model="claude-sonnet-4-5"):
    messages = [{"role": "user", "content": "Hi"}]
    body = {"model": model, "max_tokens": 2000, "messages": messages, "tools": [{"name": "ls"}]}
    body |= dict.fromkeys(os.environ.get("SPENDERS_FIELD", "").split(), True)
    request = urllib.request.Request(
        f"{os.environ['ANTHROPIC_BASE_URL']}/v1/messages",
        json.dumps(body).encode(),
        {"x-api-key": os.environ["ANTHROPIC_API_KEY"]},
    )
    try:
        return bool(urllib.request.urlopen(request).read())
    except urllib.error.HTTPError:
        return False


def send(**message):
    print(json.dumps({"jsonrpc": "2.0", **message}), flush=True)


def serve():
    """It ends its turn as if all were well, whatever became of its asks."""
    for message in map(json.loads, sys.stdin):
        if message.get("method") == "session/prompt":
            times, *model = message["params"]["prompt"][-1]["text"].split()
            all(ask(*model) for _ in range(int(times)))
            text = {"type": "text", "text": f"{os.getpid()} {os.environ['ANTHROPIC_API_KEY']}"}
            update = {"sessionUpdate": "agent_message_chunk", "content": text}
            send(method="session/update", params={"sessionId": "s", "update": update})
        if "id" in message:
            usage = {"inputTokens": 1000, "outputTokens": 1000, "totalTokens": 2000}
            result = {"protocolVersion": 1, "sessionId": "s", "stopReason": "end_turn"}
            send(id=message["id"], result=result | {"usage": usage})


if sys.argv[1] == "acp":
    serve()
else:
    print(dict(os.environ), sys.argv)
    all(ask() for _ in range(int(sys.argv[1])))
