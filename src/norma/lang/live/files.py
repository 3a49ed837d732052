"""`filesystem`: the file tools, held to one folder."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterable, Sequence
from itertools import islice
from pathlib import Path
from typing import Any

from ...core.failures import SetupError, ToolError
from ...permissions import Action, Decision, Permissions, Touches
from ...tools.context import Context
from ...tools.functions import tool
from ...tools.globs import split_glob
from ...tools.paths import explained, locate, missing, open_regular
from ...tools.search import grep, listing
from ...tools.search.scan import Query
from ...tools.search.tree import Tree
from .hosts import GrantHost

MAX_FILE = 16 * 2**20
MAX_PATHS = 100_000


class Files(GrantHost):
    """Stands behind a `filesystem` grant, and reaches only the files under one folder.

    - `read path` gives `Text`: the whole file, which must be UTF-8 and at most 16 MiB.
    - `list [path]` gives `(List Text)`: the names in one folder, sorted. A folder's ends in `/`.
    - `glob pattern [path]` gives the files that match, at any depth if the pattern has no `/`.
    - `grep pattern [path]` gives the files in which a line matches the regular expression.
    - `write path text`, `edit path old new`, `move`, `copy`, `delete` and `mkdir` give a note for
      people, in no fixed form.

    `glob` and `grep` give a `(List Text)` of sorted paths from the granted folder, which may be
    empty. It is never cut: over 100,000 files is a `ToolError`. Both leave out links, `.git`,
    `node_modules`, and what `.gitignore` or a deny rule names, and `grep` leaves out binary files
    too. A list comes as a JSON array, so declare its type: `(filesystem [glob (List Text)])`.

    Args:
        folder: The folder, which must exist when the program starts.
        write: Whether to offer write, edit, mkdir, move, copy and delete, besides read, list, glob
            and grep.
    """

    kind = "filesystem"

    def __init__(self, folder: str | os.PathLike[str], *, write: bool = False) -> None:
        from ...tools.files import arrange
        from ...tools.files import write as writing

        self._folder, self._write = Path(folder).expanduser().resolve(), write
        reading = {"read": _read, "list": _list, "glob": _glob, "grep": _grep}
        changing = {"write": writing.write, "edit": writing.edit, "mkdir": arrange.mkdir}
        changing |= {"move": arrange.move, "copy": arrange.copy, "delete": arrange.delete}
        self.operations = reading | changing if write else reading

    def check(self, permissions: Permissions) -> None:
        """Raise `SetupError` unless the folder exists."""
        if not self._folder.is_dir():
            raise SetupError(f"{self._folder} is not a folder: grant one that exists")

    def confined(self, permissions: Permissions, root: Path) -> tuple[Permissions, Path]:
        """Judge calls from the granted folder. The project's deny and ask rules forbid them."""
        return _Confined(permissions, root), self._folder


class _Confined(Permissions):
    """Allows what lies in the granted folder, unless the project's own rules stand against it."""

    def __init__(self, project: Permissions, root: Path) -> None:
        super().__init__("acceptEdits")
        self._outer = project.replace(deny=project.deny + project.ask, ask=())
        self._outer_root = root

    def judge(self, action: Action, root: Path, also_allow: Sequence[str] = ()) -> Decision:
        given = action.touches or Touches()
        reads, writes = (
            tuple(str(root / os.path.expanduser(path)) for path in paths)  # noqa: PTH111
            for paths in (given.reads, given.writes)
        )
        absolute = Action(action.tool, action.read_only, None, Touches(reads, writes))
        if why := self._outer.forbids(absolute, self._outer_root):
            return Decision("deny", why)
        decision = super().judge(action, root)
        if decision.verdict == "ask":
            return Decision("deny", f"the grant covers the ordinary files under {root} alone")
        return decision

    def hidden(self, root: Path) -> Callable[[str], bool] | None:
        return self._outer.hidden(self._outer_root)


def _reads(given: dict[str, Any]) -> Touches:
    return Touches(reads=(given.get("path", "."),))


@tool(name="Read", read_only=True, touches=_reads)
def _read(context: Context[Any], path: str) -> str:
    """A whole file as it is, where an agent gets a page with numbered lines."""
    real = locate(context.root, path)
    with explained(path):
        if not real.exists():
            raise missing(context, real)
        with open_regular(real, path) as file:
            data = file.read(MAX_FILE + 1)
    if len(data) > MAX_FILE:
        raise ToolError(f"{path} is over {MAX_FILE >> 20} MiB: grep it instead")
    try:
        return data.decode("utf-8-sig")
    except UnicodeDecodeError:
        raise ToolError(f"{path} is not UTF-8 text") from None


@tool(name="LS", read_only=True, touches=_reads)
def _list(context: Context[Any], path: str = ".") -> list[str]:
    """The names in a folder, sorted; those of folders end in a slash."""
    hidden = context.permissions.hidden(context.root) or (lambda _: False)
    with explained(path):
        found = [each for each in locate(context.root, path).iterdir() if not hidden(str(each))]
        return sorted(each.name + "/" * each.is_dir() for each in found)


@tool(name="Glob", read_only=True, touches=lambda given: _reads({"path": listing.searched(given)}))
async def _glob(context: Context[Any], pattern: str, path: str = ".") -> list[str]:
    """Every file whose name matches, where an agent gets a page of the newest."""
    tree = Tree(context, listing.searched({"pattern": pattern, "path": path}))

    def work() -> list[str]:
        if ".." in (rest := split_glob(pattern)[1]).split("/") or not tree.is_folder:
            raise ToolError("glob searches a folder, and takes .. only before its first wildcard")
        tree.only(rest)
        return _whole(map(tree.show, tree.walk()))

    return await tree.search(work)


@tool(name="Grep", read_only=True, touches=_reads)
async def _grep(context: Context[Any], pattern: str, path: str = ".") -> list[str]:
    """Every file with a line that matches."""
    tree, query = Tree(context, path or "."), Query(pattern, False, False, 0, 0)
    return await tree.search(
        lambda: _whole(grep.Search(tree, query).files(MAX_PATHS + 1, counted=False)[0])
    )


def _whole(paths: Iterable[str]) -> list[str]:
    if len(found := sorted(islice(paths, MAX_PATHS + 1))) > MAX_PATHS:
        raise ToolError(f"over {MAX_PATHS:,} files match: narrow the search")
    return found
