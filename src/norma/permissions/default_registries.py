"""The registry that a package manager uses when no setting names one, as it tells of it.

The tool runs with no network, can write nothing, and sees the agent's folders as empty. So neither
the program, nor a module that it loads, nor a file of its settings can be the agent's work.
"""

import re
import subprocess
from collections.abc import Sequence
from contextlib import suppress

from ..system.paths import system_program
from .variables import listed_variables

_SECONDS = 20
_QUESTIONS = {
    "pip": ("pip3 download --help || pip download --help", r"--index-url <url>[^(]*\(default:? "),
    "uv": ("uv pip install --help", r"--default-index <\w+>[^(]*\(by default: <"),
    "npm": ("npm config get registry || pnpm config get registry", "^"),
    "yarn": ("yarn config get registry", "^"),
    "go": ("go env GOPROXY GOSUMDB", "(?:^|[,|])"),
}
"""A command line, and what comes before a registry in its output. Cargo does not tell."""
_VARIABLES = {"COLUMNS": "1000", "NO_COLOR": "1", "GOTOOLCHAIN": "local"}
_URL = r"(https?://[^\s,|)>]+)"
_BARE_HOST = re.compile(r"^[\w-]+(?:\.[\w-]+)+$", re.MULTILINE)


def ask_tool(tool: str, writable: Sequence[str]) -> list[str]:
    """The URLs that a tool gives, or none if it is missing or does not tell. This blocks.

    Args:
        tool: Its name, such as "pip".
        writable: The real paths of the folders that the agent can write to.
    """
    bubblewrap = system_program("bwrap")
    if tool not in _QUESTIONS or bubblewrap is None:
        return []
    line, before = _QUESTIONS[tool]
    argv = [bubblewrap, "--unshare-all", "--die-with-parent", "--new-session"]
    argv += ["--ro-bind", "/", "/", "--dev", "/dev", "--proc", "/proc"]
    for folder in sorted(writable, reverse=True):
        argv += ["--tmpfs", folder]
    with suppress(OSError, subprocess.TimeoutExpired):
        said = subprocess.run(
            [*argv, "/bin/sh", "-c", line],
            cwd="/",
            env=listed_variables() | _VARIABLES,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            errors="replace",
            timeout=_SECONDS,
        ).stdout
        hosts = _BARE_HOST.findall(said) if tool == "go" else []  # That of its checksums.
        return re.findall(before + _URL, said, re.MULTILINE) + [f"https://{each}" for each in hosts]
    return []
