"""What pointing any agent takes and gives, and how its config is read.

A config that cannot be read counts as empty. The agent itself will say what is wrong with it.
"""

import json
import os
import tempfile
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

from ....config.files import EnvFile
from ....core.failures import SetupError
from ....core.messages import Json
from ....models.extras import merged
from ...messages import as_object, plain_json
from ..upstreams import Upstreams

_LARGEST = 4 << 20


class AgentSetup(NamedTuple):
    """How an agent would have been started."""

    upstreams: Upstreams
    env: Mapping[str, str]
    cwd: Path
    folder: Path
    """A private one, which lasts as long as the proxy."""
    arguments: tuple[str, ...] | None = None
    """Those after the agent's name, if the command is this agent itself."""
    is_adapter: bool = False
    """Whether the command is this agent's ACP adapter."""

    @property
    def home(self) -> Path:
        """The user's folder, as the agent would find it."""
        return Path(self.env.get("HOME") or Path.home())

    def folder_in(self, variable: str, usual: str) -> Path:
        """The folder that a variable names, or else this one in the user's."""
        return Path(self.env.get(variable) or self.home / usual)

    @property
    def project(self) -> list[Path]:
        """The folders from the repository's top down to the working one."""
        folders = [self.cwd, *self.cwd.parents]
        top = next((n for n, each in enumerate(folders) if os.path.lexists(each / ".git")), 0)
        return folders[top::-1]

    def url(self, provider: str, real: Any = None, key_variables: Sequence[str] = ()) -> str:
        """The proxy's address for the one in a config, or for the usual one if that has none."""
        try:
            return self.upstreams.url(provider, str(real) if real else None, key_variables)
        except SetupError:  # The agent could not have used it either.
            return f"{self.upstreams.address}/its-config-has-no-usable-address"

    def write(self, text: str, suffix: str) -> str:
        """Put text in a file that only the user can read, and give its path."""
        descriptor, path = tempfile.mkstemp(suffix, dir=self.folder)
        with os.fdopen(descriptor, "w", encoding="utf-8") as file:
            file.write(text)
        return path


@dataclass
class Pointing:
    """What outranks one agent's config."""

    variables: dict[str, str] = field(default_factory=dict)
    arguments: list[str] = field(default_factory=list)
    """All that it is to be started with, the user's own among them."""
    meta: Json = field(default_factory=dict)


def options(arguments: Sequence[str] | None, *names: str) -> list[tuple[slice, str]]:
    """The place and the value of each use of an option, as `-c VALUE` or `--config=VALUE`."""
    found = []
    words = list(arguments or ())
    for at, word in enumerate(words[: words.index("--")] if "--" in words else words):
        name, equals, value = word.partition("=")
        if word in names and at + 1 < len(words):
            found.append((slice(at, at + 2), words[at + 1]))
        elif name in names and equals:
            found.append((slice(at, at + 1), value))
    return found


def parse(text: str, reader: Callable[[str], Any]) -> Json:
    """The table in a text."""
    try:
        return as_object(reader(text))
    except (ValueError, RecursionError):
        return {}


def read(path: Path, reader: Callable[[str], Any]) -> Json:
    """The table in a file."""
    try:
        if not path.is_file() or path.stat().st_size > _LARGEST:
            return {}
        return parse(path.read_text(encoding="utf-8-sig"), reader)
    except (OSError, ValueError):
        return {}


def layered(tables: Iterable[Json]) -> Json:
    """Each table over those before it, at any depth."""
    whole: Json = {}
    for table in tables:
        whole = merged(whole, table)
    return whole


def jsonc(text: str) -> Any:
    """Parse JSON that may have comments and trailing commas."""
    return json.loads(plain_json(text))


def env_file(path: Path) -> dict[str, str]:
    """The variables in a `.env` file, as far as its lines can be read."""
    try:
        return EnvFile.read(path)._replace(fault=None).values()
    except SetupError:
        return {}
