"""What `norma cap` adds to the time until a reply's first token.

    python benchmarks/proxy.py [--asks 300]

The provider, the proxy with its journal on disk, and the client are three processes. The client
asks the provider directly and through the proxy by turns, with a pause before each ask. An agent's
conversation grows by a call and its result with each ask; one that is unseen starts differently.
"""

import argparse
import http.client
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from urllib.parse import urlsplit

sys.path.insert(0, str(Path(__file__).parent.parent / "tests"))

CASES = (
    ("repeated", 1),
    ("repeated", 100),
    ("repeated", 1000),
    ("agent", 400),
    ("agent", 1000),
    ("unseen", 100),
    ("unseen", 1000),
    ("agent", 10_000),
)
ASKS_A_TASK = 50


class Client:
    def __init__(self, base):
        self.address = urlsplit(base)
        self.connection = http.client.HTTPConnection(self.address.netloc)

    def first_token(self, body):
        time.sleep(0.002)
        start = time.perf_counter()
        self.connection.request("POST", f"{self.address.path}/chat/completions", body)
        reply = self.connection.getresponse()
        assert reply.status == 200, reply.read()
        reply.readline()
        took = time.perf_counter() - start
        reply.read()
        return took * 1000


def turns(shape, count, number):
    """The messages of ask `number`, of which there are about `count`."""
    text = {"role": "user", "content": "word " * 100}
    if shape == "repeated":
        return [text] * count
    if shape == "unseen":
        return [{"role": "user", "content": f"Ask {number}."}, *[text] * (count - 1)]
    call = {"id": "call_1", "type": "function", "function": {"name": "Read", "arguments": "{}"}}
    step = [
        {"role": "assistant", "content": None, "tool_calls": [call]},
        {"role": "tool", "tool_call_id": "call_1", "content": "word " * 175},
    ]
    first = {"role": "user", "content": f"Task {number // ASKS_A_TASK}."}
    return [first, *step * (count // 2 + number % ASKS_A_TASK - ASKS_A_TASK // 2)]


def measure(direct, asks):
    clients = Client(direct), Client(os.environ["OPENAI_BASE_URL"])
    print("request               direct   proxied   added (median)   added (90th)   in ms")
    for shape, count in CASES:
        pairs = []
        for number in range(asks // max(1, count // 1000) + 10):
            fields = {"model": "gpt-5", "stream": True, "messages": turns(shape, count, number)}
            body = json.dumps(fields).encode()
            pairs.append([each.first_token(body) for each in clients])
        straight, proxied = map(statistics.median, zip(*pairs[10:], strict=True))
        added = statistics.quantiles([b - a for a, b in pairs[10:]], n=10)
        figures = f"{straight:9.2f} {proxied:9.2f} {added[4]:16.2f} {added[8]:14.2f}"
        print(f"{shape:8} {len(body):>9,} {figures}")


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--asks", type=int, default=300)
    parser.add_argument("--direct", help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.direct:
        return measure(options.direct, options.asks)
    from provider import Provider, Raw, sse

    end = {"choices": [{"delta": {}, "finish_reason": "stop"}]}
    usage = {"choices": [], "usage": {"prompt_tokens": 10, "completion_tokens": 1}}
    token = {"choices": [{"delta": {"content": "Hi"}}]}
    with Provider() as provider, tempfile.TemporaryDirectory() as home:
        provider.keeps_requests = False
        provider.answer = Raw([*sse(token), 0.003, *sse(end, usage, "[DONE]")])
        client = [
            str(Path(__file__).resolve()),
            f"--asks={options.asks}",
            f"--direct={provider.url}/v1",
        ]
        cap = ["cap", "--cost", "100", "--network", "open"]  # Else the direct asks are refused.
        command = [sys.executable, "-m", "norma", *cap, sys.executable, *client]
        env = {"HOME": home, "OPENAI_BASE_URL": f"{provider.url}/v1"}
        return subprocess.run(command, env=env, cwd=home).returncode


if __name__ == "__main__":
    sys.exit(main())
