"""Running a test, and the third-party programs that it starts, with no network but loopback."""

import functools
import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

_INSIDE = "REAL_ISOLATED"
_KEPT = ("HOME", "PATH", "REAL_NODE", "REAL_NODE_MODULES", "REAL_AGENTS")


def isolated(test):
    """The test runs in a pytest of its own, inside a network namespace."""
    if _INSIDE in os.environ:
        return test

    @functools.wraps(test)
    def outside(**fixtures):
        if sys.platform != "linux":
            pytest.skip("it needs a network namespace")
        if "REAL_NODE" not in os.environ:
            pytest.fail("REAL_NODE is not set: run `scripts/test --real`.", pytrace=False)
        env = {name: os.environ[name] for name in _KEPT if name in os.environ} | {_INSIDE: "1"}
        env["PATH"] = f"{Path(env['REAL_NODE']).parent}:{env['PATH']}"
        name = os.environ["PYTEST_CURRENT_TEST"].removesuffix(" (call)")
        enter = ["unshare", "-rn", "sh", "-c", 'ip link set lo up && exec "$@"', "sh"]
        done = subprocess.run(
            [*enter, sys.executable, "-m", "pytest", "-q", "-m", "real", "--tb=short", name],
            cwd=Path(__file__).parents[2],
            env=env,
            capture_output=True,
            text=True,
        )
        if done.returncode:
            pytest.fail(done.stdout + done.stderr, pytrace=False)

    return outside


def program(name):
    return str(Path(os.environ["REAL_NODE_MODULES"], name if "/" in name else f".bin/{name}"))


def quieten_gemini(home):
    """No telemetry, no updates, and a key for its login."""
    settings = {
        "privacy": {"usageStatisticsEnabled": False},
        "telemetry": {"enabled": False},
        "general": {"enableAutoUpdate": False, "enableAutoUpdateNotification": False},
        "security": {"auth": {"selectedType": "gemini-api-key"}},
    }
    (home / ".gemini").mkdir()
    (home / ".gemini/settings.json").write_text(json.dumps(settings))
