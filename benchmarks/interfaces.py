"""The same jobs through each interface, at a usual size and at ten times that.

    python benchmarks/interfaces.py [--ways run acp ...] [--jobs turns ...] [--repeats 1]

A figure is the CPU time of Norma's process, all threads together, with a cost cap and a journal on
disk. The provider and the client are in this process, so theirs is left out. So is start-up: a
process first plays a tiny job of each kind, and `norma -p` is called again within one. Linux only.

`print`, `tty` and `json` are `norma -p` to a pipe, to a terminal and with `--json`.
"""

import argparse
import asyncio
import http.client
import itertools
import json
import os
import random
import re
import string
import subprocess
import sys
import tempfile
import time
import zlib
from contextlib import closing
from pathlib import Path
from urllib.parse import urlsplit

sys.path.insert(0, str(Path(__file__).parent.parent / "tests"))

SIZES = {"turns": (50, 500), "deltas": (5_000, 50_000), "prompt": (100_000, 1_000_000)}
WINDOW, COST = 2_000_000, 10_000
LIMITS = [f"--cost={COST}", "--price=3,15", f"--window={WINDOW}"]
SITUATION = re.compile(r"\A<situation>.*</situation>\n\n")
"""What the commands tell the model of its mode and sandbox, above the prompt."""


def flags(url):
    return [*LIMITS, "--model=openai:test", f"--base-url={url}", "--max-turns=0"]


def words(count, seed=0):
    """Varied, so that no repetition guard trips."""
    choices = random.Random(seed).choices
    return ["".join(choices(string.ascii_lowercase, k=3)) + " " for _ in range(count)]


def job(kind, size, root):
    """A prompt, how the provider answers each request, and the right answer in the end."""
    from provider import Raw, Reply, sse

    if kind == "prompt":
        prompt = "".join(words(size // 4, random.random())).strip()

        def digest(body):
            said = SITUATION.sub("", body["messages"][-1]["content"])
            return str(zlib.crc32(said.encode()))

        return prompt, digest, str(zlib.crc32(prompt.encode()))
    if kind == "deltas":
        pieces = [*words(size - 1), "end."]
        events = [{"choices": [{"delta": {"content": piece}}]} for piece in pieces]
        end = {"choices": [{"delta": {}, "finish_reason": "stop"}]}
        usage = {"choices": [], "usage": {"prompt_tokens": 5000, "completion_tokens": size}}
        return "Speak.", Raw(sse(*events, end, usage, "[DONE]")), "".join(pieces)
    texts = ["".join(words(250, number)).strip() for number in range(size)]
    for number, text in enumerate(texts):
        (root / f"{number}.txt").write_text(text)

    seen = set()

    def read_on(body):
        """Each result is checked as it comes, since a long run clears the old ones."""
        results = [each["content"] for each in body["messages"] if each["role"] == "tool"]
        if results and texts[len(results) - 1] in results[-1]:
            seen.add(len(results))
        if len(results) < size:
            return Reply(calls=[("Read", {"file_path": f"{len(results)}.txt"})])
        return f"Read {len(seen)} files."

    return "Read the files.", read_on, f"Read {size} files."


def serve(way, url):
    """Norma's side. But for MCP, it answers a prompt a line, and ends each with a blank line."""
    from norma import Agent, Budget, Model, Price, events
    from norma.cli.main import norma
    from norma.protocols.mcp import ToolServer
    from norma.tools import coding_tools

    model = Model("openai:test", base_url=url, price=Price(3, 15), window=WINDOW)
    agent = Agent(model, tools=coding_tools(), budget=Budget(cost=COST, turns=999), journal="j.db")
    if way == "mcp":
        asyncio.run(ToolServer(agent, name="agent").serve_stdio())
        return

    async def streamed(prompt):
        async with agent.stream(prompt) as run:
            return "".join([each.text async for each in run if isinstance(each, events.Text)])

    prompts, sys.stdin = sys.stdin, None
    for prompt in map(json.loads, prompts):
        if way == "run":
            print(asyncio.run(agent.run(prompt)).text)
        elif way == "stream":
            print(asyncio.run(streamed(prompt)))
        else:
            more = ["--json"] * (way == "json")
            norma.main([*flags(url), *more, "-p", prompt], standalone_mode=False)
        print(flush=True)


class Lines:
    channel = staticmethod(os.pipe)

    def __init__(self, way, url, home):
        self.root = home / "project"
        env = {"HOME": str(home), "OPENAI_BASE_URL": url, "OPENAI_API_KEY": "dummy-key-123"}
        ours, theirs = self.channel()
        with (home / "errors").open("w") as errors:
            self.process = subprocess.Popen(
                [sys.executable, *self.command(way, url)],
                cwd=self.root,
                env=env,
                text=True,
                stdin=subprocess.PIPE,
                stdout=theirs,
                stderr=errors,
            )
        os.close(theirs)
        self.output, self.ids = os.fdopen(ours), itertools.count()
        self.open()

    def command(self, way, url):
        return [str(Path(__file__).resolve()), "--serve", way, url]

    def open(self): ...

    def close(self):
        self.process.communicate()
        self.output.close()

    def cpu(self):
        """The clock that clock_getcpuclockid(3) gives, once the process has come to rest."""
        time.sleep(0.03)
        return time.clock_gettime(~self.process.pid << 3 | 2)

    def send(self, value):
        print(json.dumps(value), file=self.process.stdin, flush=True)

    def ask(self, prompt):
        self.send(prompt)
        return "\n".join(itertools.takewhile(bool, map(str.strip, self.output)))

    def request(self, method, **params):
        """Its result, and the notifications that came before it."""
        self.send({"jsonrpc": "2.0", "id": next(self.ids), "method": method, "params": params})
        notes = []
        while "id" not in (message := json.loads(self.output.readline())):
            notes.append(message["params"])
        assert "result" in message, message
        return message["result"], notes


class Terminal(Lines):
    channel = staticmethod(os.openpty)


class Events(Lines):
    def ask(self, prompt):
        events = map(json.loads, super().ask(prompt).splitlines())
        return "".join(each["text"] for each in events if each["type"] == "text")


class Mcp(Lines):
    def open(self):
        client = {"name": "benchmark", "version": "1"}
        self.request("initialize", protocolVersion="2025-11-25", capabilities={}, clientInfo=client)
        self.send({"jsonrpc": "2.0", "method": "notifications/initialized"})

    def ask(self, prompt):
        result, _ = self.request("tools/call", name="agent", arguments={"prompt": prompt})
        return result["content"][0]["text"]


class Acp(Lines):
    def command(self, way, url):
        return ["-m", "norma", "acp", *flags(url)]

    def open(self):
        self.request("initialize", protocolVersion=1)

    def ask(self, prompt):
        session = self.request("session/new", cwd=str(self.root), mcpServers=[])[0]["sessionId"]
        blocks = [{"type": "text", "text": prompt}]
        _, notes = self.request("session/prompt", sessionId=session, prompt=blocks)
        updates = (note["update"] for note in notes)
        said = (each for each in updates if each["sessionUpdate"] == "agent_message_chunk")
        return "".join(each["content"]["text"] for each in said)


class Cap(Lines):
    """The capped program only passes on its address, and the plain client is this one."""

    def command(self, way, url):
        return ["-m", "norma", "cap", *LIMITS, "/bin/sh", "-c", 'echo "$OPENAI_BASE_URL"; read _']

    def open(self):
        self.address = urlsplit(self.output.readline().strip())

    def ask(self, prompt):
        messages = [{"role": "user", "content": prompt}]
        with closing(http.client.HTTPConnection(self.address.netloc)) as connection:
            while True:
                body = json.dumps({"model": "test", "stream": True, "messages": messages})
                connection.request("POST", f"{self.address.path}/chat/completions", body.encode())
                events = connection.getresponse().read().split(b"data: ")[1:-1]
                deltas = [json.loads(each)["choices"][0]["delta"] for each in events]
                if not (parts := [call for each in deltas for call in each.get("tool_calls", ())]):
                    return "".join(each.get("content", "") for each in deltas)
                id, arguments = (
                    parts[0]["id"],
                    "".join(each["function"]["arguments"] for each in parts[1:]),
                )
                function = {"name": "Read", "arguments": arguments}
                call = {"id": id, "type": "function", "function": function}
                text = (self.root / json.loads(arguments)["file_path"]).read_text()
                messages.append({"role": "assistant", "tool_calls": [call]})
                messages.append({"role": "tool", "tool_call_id": id, "content": text})


WAYS = {
    "run": Lines,
    "stream": Lines,
    "print": Lines,
    "tty": Terminal,
    "json": Events,
    "mcp": Mcp,
    "acp": Acp,
    "cap": Cap,
}


def play(client, provider, kind, size):
    prompt, provider.answer, right = job(kind, size, client.root)
    start = client.cpu()
    answer = client.ask(prompt)
    assert answer == right, f"{kind} {size}: {len(answer)} characters that end {answer[-200:]!r}"
    return (client.cpu() - start) * 1000


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--ways", nargs="+", choices=WAYS, default=list(WAYS))
    parser.add_argument("--jobs", nargs="+", choices=SIZES, default=list(SIZES))
    parser.add_argument("--repeats", type=int, default=1, help="The least figure is shown.")
    parser.add_argument("--serve", nargs=2, help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.serve:
        serve(*options.serve)
        return
    from provider import Provider

    cases = [(kind, size) for kind in options.jobs for size in SIZES[kind]]
    print("CPU ms", *(f"{f'{kind} {size:,}':>16}" for kind, size in cases))
    for way in options.ways:
        with Provider() as provider, tempfile.TemporaryDirectory() as folder:
            provider.keeps_requests, home = False, Path(folder)
            (home / "project").mkdir()
            try:
                with closing(WAYS[way](way, f"{provider.url}/v1", home)) as client:
                    for kind in options.jobs:
                        play(client, provider, kind, 4)
                    figures = [
                        min(play(client, provider, *case) for _ in range(options.repeats))
                        for case in cases
                    ]
            except Exception as error:
                error.add_note((home / "errors").read_text()[-2000:])
                raise
        print(f"{way:6}", *(f"{each:16,.0f}" for each in figures), flush=True)


if __name__ == "__main__":
    main()
