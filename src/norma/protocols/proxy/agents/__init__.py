"""Pointing the common agents at the proxy, whatever their own config says.

Each agent's config is read for the address that it would have used. The proxy forwards there, and
the agent is given something that outranks that config. No file of the user's is changed.

| Agent | Its address is read from | It is given |
|---|---|---|
| Claude Code 2.1.358 | `env` in its settings files and `--settings` | `--settings` |
| Codex 0.177.4 | `config.toml`, `--profile`, `-c` | `-c` for each provider, `--no-daemon` |
| opencode 1.19.5 | `opencode.json`, `opencode.jsonc` | `OPENCODE_CONFIG_CONTENT` |
| Gemini CLI 0.72.0 | The nearest `.env`, if it trusts the folder | Its variable |
| aider 0.86.2 | `.aider.conf.yml`, `.env`, its flags | `--env-file`, `--openai-api-base` |

Those are the versions that were tried. The ACP adapter of Claude Code gets its settings in `_meta`,
and that of Codex in `CODEX_CONFIG`. Settings that an administrator manages outrank Norma's, and the
agent is then refused, not metered.

An agent is known by its command, also after `npx` or the like. All are pointed whichever program is
run, since a script may start any of them.
"""

import os
import re
import shlex
import shutil
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from ....core.messages import Json
from . import aider, claude, codex, gemini, opencode
from .base import AgentSetup, Pointing

_AGENTS: dict[str, Callable[[AgentSetup], Pointing]] = {
    "claude": claude.point,
    "codex": codex.point,
    "opencode": opencode.point,
    "gemini": gemini.point,
    "aider": aider.point,
}
_NAME = re.compile(
    rf"(?P<agent>{'|'.join(_AGENTS)})(-code|-ai|-cli|-chat)?(?P<acp>(-agent)?-acp)?(\.\w+)?(@.*)?"
)
_LAUNCHERS = re.compile(
    r"npx|bunx|pnpx|pnpm|yarn|dlx|uvx|pipx|run|node|python[\d.]*|env|-.*|\w+=.*"
)


@dataclass
class PointedCommand:
    """A command, and what else sends its asks and those of any agent below it to the proxy."""

    argv: list[str]
    agent: str | None = None
    """Which of these agents the command itself is, if any."""
    variables: dict[str, str] = field(default_factory=dict)
    meta: Json = field(default_factory=dict)
    """For the `_meta` of an ACP session."""


def point(argv: Sequence[str], setup: AgentSetup) -> PointedCommand:
    """Point a command at the proxy. This reads and writes files, so it blocks."""
    command = PointedCommand(list(argv))
    at, found = _agent_in(argv)
    starters = setup.folder / "bin"
    for name, point_agent in _AGENTS.items():
        pointing = point_agent(setup)
        _write_starter(starters / name, pointing.arguments, setup)
        if found and found["agent"] == name:
            command.agent = name
            if found["acp"]:
                pointing = point_agent(setup._replace(is_adapter=True))
                command.meta = pointing.meta
            else:
                pointing = point_agent(setup._replace(arguments=tuple(argv[at + 1 :])))
                command.argv[at + 1 :] = pointing.arguments
        command.variables |= pointing.variables
    if starters.exists():
        command.variables["PATH"] = f"{starters}{os.pathsep}{setup.env.get('PATH', os.defpath)}"
    return command


def is_known_agent(argv: Sequence[str]) -> bool:
    """Whether a command is one of these agents, or its ACP adapter."""
    return _agent_in(argv)[1] is not None


def _agent_in(argv: Sequence[str]) -> tuple[int, re.Match[str] | None]:
    """The word that names an agent: the first, or one after such words as `npx -y`."""
    for at, word in enumerate(argv):
        name = Path(word).name
        found = _NAME.fullmatch(name)
        if found and not name.endswith((".py", ".sh")):
            return at, found
        if not (_LAUNCHERS.fullmatch(name) or _LAUNCHERS.fullmatch(word)):
            break
    return 0, None


def _write_starter(path: Path, arguments: Sequence[str], setup: AgentSetup) -> None:
    """A script that is found ahead of the agent on the PATH, and starts it with these arguments."""
    real = shutil.which(path.name, path=setup.env.get("PATH")) if arguments else None
    if real is not None:
        path.parent.mkdir(exist_ok=True)
        words = shlex.join([str(Path(real).absolute()), *arguments])
        path.write_bytes(os.fsencode(f'#!/bin/sh\nexec {words} "$@"\n'))
        path.chmod(0o700)
