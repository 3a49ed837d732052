"""Claude Code. The `env` of its settings outranks its variables, and `--settings` outranks that."""

import json
from pathlib import Path

from ...messages import as_object
from .base import AgentSetup, Pointing, jsonc, layered, options, parse, read

_ADDRESS = "ANTHROPIC_BASE_URL"
_MANAGED = (Path("/etc/claude-code"), Path("/Library/Application Support/ClaudeCode"))


def point(setup: AgentSetup) -> Pointing:
    """Only the last `--settings` counts, so the user's own goes into ours."""
    arguments = list(setup.arguments or ())
    given = options(arguments, "--settings")
    own = {}
    for _, value in given[-1:]:
        own = parse(value, jsonc) or read(setup.cwd / value, jsonc)
        if not own and "".join(value.split()) != "{}":
            return Pointing(arguments=arguments)  # It refuses to start, and says why.
    for place, _ in reversed(given):
        del arguments[place]
    sources = options(arguments, "--setting-sources")
    files = _files(setup, sources[-1][1] if sources else "user,project,local")
    managed = [read(folder / "managed-settings.json", jsonc) for folder in _MANAGED]
    settings = layered([*(read(file, jsonc) for file in files), own, *managed])
    real = as_object(settings.get("env")).get(_ADDRESS)
    ours = layered([own, {"env": {_ADDRESS: setup.url("anthropic", real)}}])
    return Pointing(
        arguments=["--settings", setup.write(json.dumps(ours), ".json"), *arguments],
        meta={"claudeCode": {"options": {"settings": ours}}},
    )


def _files(setup: AgentSetup, sources: str) -> list[Path]:
    top, here = setup.project[0] / ".claude", setup.cwd / ".claude"
    files = {
        "user": [setup.folder_in("CLAUDE_CONFIG_DIR", ".claude") / "settings.json"],
        "project": [here / "settings.json"],
        "local": [here / "settings.local.json", top / "settings.local.json"],
    }
    return [file for source, paths in files.items() if source in sources for file in paths]
