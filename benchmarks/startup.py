"""How long `norma -p`, Claude Code and Codex take from their launch to their first request.

python benchmarks/startup.py    # Linux only, after `scripts/test --real` has installed the agents
"""

import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

sys.path.pop(0)  # Other benchmarks have the names of the tests' folders.
sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))

from real.agent_provider import AgentProvider, Turn
from real.test_cap_agents import QUIET, TASK, ClaudeCode, Codex

ROUNDS = 15
ONLY_LOOPBACK = ["unshare", "-rn", "sh", "-c", 'ip link set lo up && exec "$@"', "sh"]


def installed(name):
    caches = Path(os.environ.get("XDG_CACHE_HOME", Path.home() / ".cache"))
    cache = Path(os.environ.get("NORMA_DEV_CACHE", caches / "norma-dev"))
    return max(cache.glob(f"{name}-*/installed"), key=os.path.getmtime).parent


def first_request(command, provider, folder, env):
    heard = []
    provider.answer = lambda body: heard.append(time.perf_counter()) or Turn()
    began = time.perf_counter()
    subprocess.run(command, cwd=folder, env=env, input=b"", capture_output=True, check=True)
    return heard[0] - began


def compare(home):
    project = home / "project"
    subprocess.run(["git", "init", "-q", project], check=True)
    os.environ["REAL_AGENTS"] = str(installed("agents") / "node_modules")
    claude, codex = ClaudeCode(), Codex()
    commands = {
        "norma -p": [Path(sys.executable).with_name("norma"), "-p", TASK],
        "Claude Code": claude.command,
        "Codex": codex.command,
    }
    times = {name: [] for name in commands}
    with AgentProvider() as provider:
        claude.configure(home, provider.url)
        codex.configure(home, provider.url)
        path = f"{installed('nodejs')}/bin:/usr/bin:/bin"
        env = {"HOME": str(home), "PATH": path} | provider.env | QUIET
        for _ in range(ROUNDS):
            for name, command in commands.items():
                times[name].append(first_request(command, provider, project, env) * 1e3)
    for name, (first, *rest) in times.items():
        later = f"{statistics.median(rest):.0f} ms (best {min(rest):.0f})"
        print(f"{name:12} {later}; in a new home {first:.0f}")


if __name__ == "__main__":
    if "--inside" not in sys.argv:
        os.execvp("unshare", [*ONLY_LOOPBACK, sys.executable, __file__, "--inside"])
    with tempfile.TemporaryDirectory() as folder:
        compare(Path(folder))
