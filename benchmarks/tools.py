"""The built-in tools on a large tree, a large log and endless output. Linux only; needs `rg`.

    python benchmarks/tools.py [--files 100000] [--log-mb 1000]

Each row has the median time, that of the bare program where there is one, the most extra memory
that this process took, and the longest that the event loop was held up.
"""

import argparse
import asyncio
import os
import re
import shlex
import shutil
import statistics
import subprocess
import tempfile
import time
from contextlib import suppress
from pathlib import Path

from norma import Agent
from norma.core.failures import ToolError
from norma.permissions import Permissions
from norma.testing import Scripted, call
from norma.tools import Context, coding_tools
from norma.tools.context import Kit

TOOLS = {tool.name: tool for tool in coding_tools()}
LINE = "2026-01-01T00:00:00 INFO worker=17 request served in 12 ms path=/api/v1/items/00000000\n"


def make_data(top, files, log_mb):
    body = "".join(
        f"def handler_{n}(request):\n    return respond(request, {n})\n" for n in range(40)
    )
    for n in range(files):
        folder = top / "tree" / f"package{n // 1000}" / f"module{n // 25}"
        folder.mkdir(parents=True, exist_ok=True)
        name = f"file{n}.{'md' if n % 1000 == 0 else 'py' if n % 4 == 0 else 'js'}"
        (folder / name).write_text(body + "needle_42\n" * (n % 500 == 0))
    (top / "tree/.gitignore").write_text("*.pyc\nbuild/\n")
    with (top / "big.log").open("w") as log:
        for _ in range(log_mb):
            log.write(LINE * (10**6 // len(LINE)))
        log.write("ERROR needle_42\n")
    os.sync()


def memory(field):
    return int(re.search(rf"{field}:\s+(\d+)", Path("/proc/self/status").read_text())[1]) / 1024


def time_bare(line, root):
    with tempfile.TemporaryFile() as output:  # Given /dev/null, a program may skip work.
        start = time.perf_counter()
        subprocess.run(
            shlex.split(line), cwd=root, stdin=subprocess.DEVNULL, stdout=output, check=True
        )
        return time.perf_counter() - start


async def watch(stalls):
    while True:
        start = time.perf_counter()
        await asyncio.sleep(0.005)
        stalls.append(time.perf_counter() - start - 0.005)


async def in_a_run(label, root, *calls):
    """With a journal on disk, which keeps all that a rewind needs."""
    rules, stalls = Permissions("acceptEdits"), [0.0]
    with tempfile.TemporaryDirectory() as folder:
        agent = Agent(
            Scripted(*calls, "Done."),
            tools=coding_tools(),
            root=root,
            permissions=rules,
            journal=f"{folder}/journal.db",
        )
        await agent.session("opens the journal").pending()
        watcher, start = asyncio.create_task(watch(stalls)), time.perf_counter()
        result = await agent.run("Go.")
        took = time.perf_counter() - start
        watcher.cancel()
    assert all(each.status == "ok" for each in result.calls), result.calls
    print(f"{label:34}{took * 1e3:9.1f} ms{max(stalls) * 1e3:34.0f} ms")


async def measure(label, root, name, input, expect, bare=None, *, rounds=7, sandbox=False):
    async def unrecorded(change):
        pass

    kit, tool, stalls, ours, theirs = Kit(), TOOLS[name], [0.0], [], []
    ctx = Context(None, "call", "bench", root, Permissions(sandbox=sandbox), kit, len, unrecorded)
    Path("/proc/self/clear_refs").write_text("5")
    before = memory("VmRSS")
    for _ in range(rounds):
        watcher, start = asyncio.create_task(watch(stalls)), time.perf_counter()
        try:
            text = await tool.run(ctx, tool.read(input))
        except ToolError as error:
            text = str(error)
        ours.append(time.perf_counter() - start)
        watcher.cancel()
        with suppress(asyncio.CancelledError):
            await watcher
        assert expect in text, text[:500]
        if bare:
            theirs.append(time_bare(bare, root))
    extra, took = memory("VmHWM") - before, statistics.median(ours)
    await kit.close()
    versus = ""
    if bare:
        versus = (
            f"{statistics.median(theirs) * 1e3:.0f} ms, {took / statistics.median(theirs):.2f}x"
        )
    print(f"{label:34}{took * 1e3:9.1f} ms{versus:>18}{extra:7.1f} MB{max(stalls) * 1e3:6.0f} ms")


async def globs(tree):
    for label, pattern in [
        ("1 file in 1,000", "*.md"),
        ("1 file in 40", "*{[02468][048]0,[13579][26]0}.*"),
        ("1 file in 20", "*0.py"),
        ("1 file in 4", "*.py"),
        ("brackets", "file?[13].js"),
        ("folders", "**/module12*/**"),
    ]:
        input, bare = {"pattern": pattern}, f"rg --files -g '{pattern}'"
        await measure(f"Glob, {label}", tree, "Glob", input, "file", bare, rounds=15)
    every = {"pattern": "**/*"}
    await measure("Glob, every file", tree, "Glob", every, "file", "rg --files", rounds=15)
    for label, bare in (
        ("  with newest", "rg --files"),
        ("  rg sorting too", "rg --files --sortr modified"),
    ):
        await measure(label, tree, "Glob", every | {"newest": True}, "file", bare, rounds=3)


async def main(top, log_mb):
    tree, rare = top / "tree", {"pattern": "needle_42"}
    content = {"output_mode": "content"}
    print(f"{'':34}{'time':>12}{'bare':>18}{'memory':>10}{'stall':>9}")
    for label, name, input, expect, bare in [
        ("Grep tree, rare word", "Grep", rare, "file0.md", "rg -l needle_42"),
        (
            "Grep tree, regex, lines",
            "Grep",
            {"pattern": r"need\w+_.2$"} | content,
            "file0.md\n81:needle_42",
            r"rg -n 'need\w+_.2$'",
        ),
        ("Grep tree, every file matches", "Grep", {"pattern": "request"}, "more", "rg -l request"),
        (
            "Grep tree, every file, lines",
            "Grep",
            {"pattern": "handler_1"} | content,
            "more",
            "rg -n handler_1",
        ),
    ]:
        await measure(label, tree, name, input, expect, bare)
    await globs(tree)
    log, last = {"file_path": "big.log"}, log_mb * (10**6 // len(LINE))
    await measure(
        "Grep log",
        top,
        "Grep",
        rare | content | {"path": "big.log"},
        "ERROR",
        "rg -n needle_42 big.log",
    )
    await measure("Read log, first lines", top, "Read", log, "INFO")
    await measure("Read log, last lines", top, "Read", log | {"offset": last - 100}, "ERROR")
    for megabytes in 1, 10, 60:
        (top / "text").write_text(LINE * (megabytes * 10**6 // len(LINE)) + "END", newline="\r\n")
        edit = {"file_path": "text", "old_string": "END", "new_string": "line\nEND"}
        await measure(f"Edit, {megabytes} MB with CRLF", top, "Edit", edit, "Made 1", rounds=3)
        await in_a_run("  the same in a run", top, call("Edit", **edit))
    shutil.copytree(tree / "package0", top / "copy")
    await in_a_run("Delete 1,000 files in a run", top, call("Delete", path="copy"))
    await measure("Bash, endless output", tree, "Bash", {"command": "yes"}, "Stopped after")
    for label, sandbox in ("Bash, echo", False), ("Bash, echo in the sandbox", True):
        await measure(label, tree, "Bash", {"command": "echo x"}, "x", rounds=51, sandbox=sandbox)
    os.environ["PATH"] = ""
    await measure("Grep tree without rg", tree, "Grep", rare, "file0.md", rounds=1)
    await measure("Glob without rg", tree, "Glob", {"pattern": "**/*.md"}, "md", rounds=1)
    await measure(
        "Grep log without rg", top, "Grep", rare | content | {"path": "big.log"}, "ERROR", rounds=1
    )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--files", type=int, default=100_000)
    parser.add_argument("--log-mb", type=int, default=1000)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        make_data(Path(scratch), options.files, options.log_mb)
        asyncio.run(main(Path(scratch).resolve(), options.log_mb))
