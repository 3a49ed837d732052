"""What stands behind a tool's grant."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from typing import Any, ClassVar

from ...permissions import Permissions
from ...tools.definition import Tool
from ...tools.functions import tool


class GrantHost:
    """The base of all that can stand behind a tool's grant. It has a tool for each operation."""

    kind: ClassVar[str | None] = None
    """The kind of grant that it can stand behind; None for any."""
    operations: Mapping[str, Tool]

    def tool(self, operation: str) -> Tool | None:
        """Return the tool that carries out an operation, or None if it is not offered."""
        return self.operations.get(operation)

    def check(self, permissions: Permissions) -> None:
        """Raise `SetupError` if this host cannot start."""

    def confined(self, permissions: Permissions, root: Path) -> tuple[Permissions, Path]:
        """The rules and the folder that its calls are judged by."""
        return permissions, root


HostFunction = Tool | Callable[..., Any]


class Functions(GrantHost):
    """Python functions. Granting one approves it, unless the tool itself asks for approval."""

    def __init__(self, given: Mapping[str, HostFunction] | Iterable[HostFunction]) -> None:
        if isinstance(given, Mapping):
            self.operations = {name: _granted(function) for name, function in given.items()}
        else:
            self.operations = {each.name: each for each in map(_granted, given)}


def _granted(function: HostFunction) -> Tool:
    made: Tool = function if isinstance(function, Tool) else tool(function)
    return dataclasses.replace(made, approval=made.approval or False)
