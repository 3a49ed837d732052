"""The MCP conformance suite's scenarios, held against those that the manual says do not apply."""

import re
import subprocess
from fnmatch import fnmatch
from pathlib import Path

from protocols.isolation import program


def applying(side):
    """All that the suite has for "server" or "client", less those that docs/mcp.md explains."""
    listed = subprocess.check_output([program("conformance"), "list", f"--{side}"], text=True)
    names = set(re.findall(r"^\s*- (\S+)", listed, re.M))
    manual = (Path(__file__).parents[2] / "docs/mcp.md").read_text()
    for row in re.findall(rf"^\| {side} \|([^|]+)\| \S", manual, re.M):
        for pattern in re.findall("`(.+?)`", row):
            matching = {name for name in names if fnmatch(name, pattern)}
            assert matching, f"the suite has no {pattern}"
            names -= matching
    return names
