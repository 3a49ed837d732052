"""What a checkpoint adds to a command, by the number of files in the project.

python benchmarks/checkpoints.py [FILES ...]
"""

import asyncio
import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from norma.permissions import Permissions
from norma.tools.context import Context, Kit
from norma.tools.files.command_changes import recording_changes

ROUNDS = 15


def make_project(root, files):
    for number in range(files):
        path = root / f"part{number // 1000}/folder{number // 10}/file{number}.py"
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(f"value = {number}\n" * 300)
    subprocess.run("git init -q && git add .", shell=True, cwd=root, check=True)


def clocks():
    return time.perf_counter(), sum(os.times()[:4])


async def measure(root):
    """The seconds, and the seconds of CPU, around each of some commands that change one file."""
    changes, spans = [], []

    async def changing(change):
        changes.append(change)

    context = Context(None, "call", "", root, Permissions(), Kit(), changing=changing)
    for number in range(1 + ROUNDS):
        start = clocks()
        async with recording_changes(context, "make"):
            (root / "part0/folder0/file0.py").write_text(str(number))
        spans.append([now - then for now, then in zip(clocks(), start, strict=True)])
    await context.kit.close()
    assert len(changes) == len(spans)
    return spans


for count in map(int, sys.argv[1:] or ["100", "10000"]):
    with tempfile.TemporaryDirectory() as folder:
        make_project(Path(folder), count)
        first, *later = asyncio.run(measure(Path(folder).resolve()))
    wall = statistics.median(each[0] for each in later)
    cpu = statistics.mean(each[1] for each in later)
    print(
        f"{count:>7,} files: the first command {first[0] * 1000:.0f} ms ({first[1] * 1000:.0f} of "
        f"CPU), each later one {wall * 1000:.0f} ms ({cpu * 1000:.0f} of CPU)"
    )
