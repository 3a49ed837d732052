"""The config's `lang` section: grants that the operator allows without a flag."""

import os
from pathlib import Path
from typing import Literal

from msgspec import Struct

from ..values import Grant
from .grants import kind_of


class LangSettings(Struct, frozen=True):
    """Listed by kind, so that no program gets a kernel by giving it an allowed folder's name.

    The `lang` section allows grants for every program, as in `filesystem: {notes: "notes:rw"}`. In
    a project's file it counts only once the folder is trusted. A flag that gives a value goes over
    it, relative paths start at the project's root, and "" is as a bare `--grant NAME`.
    """

    model: dict[str, str] = {}
    kernel: dict[str, str] = {}
    filesystem: dict[str, str] = {}
    http: dict[str, str] = {}
    human: dict[str, Literal["tty", "pause", "unattended"]] = {}

    def binding(self, grant: Grant, root: Path) -> str | None:
        """As `--grant NAME=` would give it. A relative path starts at the project's root."""
        kind = kind_of(grant)
        to: str | None = getattr(self, kind).get(grant.name)
        if to and (kind == "filesystem" or (kind == "kernel" and Path(to).name != to)):
            return str(root / os.path.expanduser(to))  # noqa: PTH111 - Path's raises on ~typo.
        return to
