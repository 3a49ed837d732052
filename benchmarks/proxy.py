"""What `norma cap` adds to the time until a reply's first token.

    python benchmarks/proxy.py [--asks 300]

The provider, the proxy with its journal on disk, and the client are three processes. The client
asks the provider directly and through the proxy by turns, with a pause after each reply.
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

MESSAGES = (1, 100, 1000)


class Client:
    def __init__(self, base):
        self.address = urlsplit(base)
        self.connection = http.client.HTTPConnection(self.address.netloc)

    def first_token(self, body):
        start = time.perf_counter()
        self.connection.request("POST", f"{self.address.path}/chat/completions", body)
        reply = self.connection.getresponse()
        assert reply.status == 200, reply.read()
        reply.readline()
        took = time.perf_counter() - start
        reply.read()
        time.sleep(0.002)
        return took * 1000


def measure(direct, asks):
    clients = Client(direct), Client(os.environ["OPENAI_BASE_URL"])
    print("request      direct   proxied   added (median)   added (90th)   in ms")
    for count in MESSAGES:
        messages = [{"role": "user", "content": "word " * 100}] * count
        body = json.dumps({"model": "gpt-5", "stream": True, "messages": messages}).encode()
        pairs = [[each.first_token(body) for each in clients] for _ in range(asks + 10)][10:]
        straight, proxied = map(statistics.median, zip(*pairs, strict=True))
        added = statistics.quantiles([b - a for a, b in pairs], n=10)
        print(f"{len(body):>9,} {straight:9.2f} {proxied:9.2f} {added[4]:16.2f} {added[8]:14.2f}")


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
        command = [sys.executable, "-m", "norma", "cap", "--cost", "100", sys.executable, *client]
        env = {"HOME": home, "OPENAI_BASE_URL": f"{provider.url}/v1"}
        return subprocess.run(command, env=env, cwd=home).returncode


if __name__ == "__main__":
    sys.exit(main())
