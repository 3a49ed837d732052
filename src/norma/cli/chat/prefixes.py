"""What "always" offers for a command: a rule for those that begin as it does."""

import re
import shlex
from pathlib import PurePosixPath

_RULE = re.compile(r"Bash\((?!exactly:)(.*)\)", re.DOTALL)
_SUBCOMMAND = re.compile(r"[a-z][a-z0-9:_-]*")
_INTERPRETER = re.compile(r"python[\d.]*|node|deno|ruby|perl|php|(ba|z|da|fi)?sh")
_GROUPS = "git gh npm pnpm yarn bun uv pip pip3 poetry cargo go docker kubectl aws gcloud terraform"
"""Programs whose name alone says little of what a command does."""
_NEVER = (
    "rm rmdir mv dd chmod chown kill pkill killall sudo su doas ssh scp rsync curl wget nc find "
    "sed awk env xargs eval exec source . command time timeout nice nohup watch"
)
"""Programs that destroy, send or run whatever their arguments say."""
_RUNNERS = ("npx", "uvx", "bunx", "run", "exec", "dlx")
"""Words after which another command begins."""


def widened(rule: str) -> str:
    """For `Bash(pytest -q tests)`, `Bash(pytest:*)`. A rule with no safe prefix stays as it is."""
    found = _RULE.fullmatch(rule)
    if found is None:
        return rule
    words = shlex.split(found[1])
    # A prefix covers no path outside the project, so this very command would ask again.
    if any(word.startswith(("/", "~")) or ".." in word.split("/") for word in words):
        return rule
    prefix = _prefix(words)
    return f"Bash({shlex.join(prefix)}:*)" if prefix else rule


def _prefix(words: list[str]) -> list[str]:
    """The words that say which kind of command it is, or none."""
    if not words or words[0].startswith("-"):
        return []
    first, rest = words[0], words[1:]
    program = PurePosixPath(first).name
    if program in _NEVER.split():
        return []
    if _INTERPRETER.fullmatch(program):
        if rest[:1] == ["-m"]:
            return _after([first, "-m"], rest[1:])
        return words[:2] if rest and not rest[0].startswith("-") else []
    if program in _RUNNERS:
        return _after([first], rest)
    if program not in _GROUPS.split():
        return [first]
    if not rest or not _SUBCOMMAND.fullmatch(rest[0]):
        return []
    if rest[0] in (*_RUNNERS, "pip"):
        return _after([first], rest)
    if program in ("gh", "aws", "gcloud"):  # What is done comes after what it is done to.
        return words[:3] if rest[1:] and _SUBCOMMAND.fullmatch(rest[1]) else []
    return words[:2]


def _after(start: list[str], rest: list[str]) -> list[str]:
    inner = _prefix(rest)
    return [*start, *inner] if inner else []
