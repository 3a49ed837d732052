"""LS and Glob."""

import os
import sys
from collections.abc import Iterator
from itertools import chain, islice
from typing import Annotated, Any

from ...core.failures import ToolError
from ...core.messages import Json
from ...permissions.actions import Touches
from ..context import Context
from ..functions import tool
from ..globs import split_glob
from ..paths import explained, first_of, locate, missing, page
from .ripgrep import Ripgrep, Unsupported
from .tree import Tree

_MAX_FILES = 1000
_MAX_TIMED = 2500
"""Reading a file's time takes twice as long as finding the file."""
_BY_PATH = f"[Over {_MAX_TIMED:,} match, so these are in path order. newest=true sorts by time.]"


@tool(name="LS", read_only=True, touches=lambda given: Touches(reads=(given.get("path") or ".",)))
def ls(ctx: Context[Any], path: str = ".") -> str:
    """List one folder: its folders, then its files with their sizes in bytes."""
    folder = locate(ctx.root, path or ".")
    hidden = ctx.permissions.hidden(ctx.root)
    with explained(path):
        if not folder.exists():
            raise missing(ctx, folder)
        if not folder.is_dir():
            raise ToolError(f"{path} is a file: Read shows it")
        with os.scandir(folder) as found:
            visible = (entry for entry in found if not (hidden and hidden(entry.path)))
            entries, total = first_of(
                visible, _MAX_FILES, lambda e: (not e.is_dir(follow_symlinks=False), e.name)
            )
    return page(list(map(_describe, entries)), None, total) if total else "[Empty folder.]"


def _describe(entry: os.DirEntry[str]) -> str:
    try:
        if entry.is_symlink():
            return f"{entry.name} -> {os.readlink(entry)}"  # noqa: PTH115
        return f"{entry.name}/" if entry.is_dir() else f"{entry.name}\t{entry.stat().st_size}"
    except OSError:
        return entry.name


def searched(given: Json) -> str:
    """The folder that is really searched, since a pattern may lead out of `path`."""
    folder, path = split_glob(given["pattern"])[0], given.get("path") or "."
    return folder if path == "." or folder[0] in "/~" else f"{path}/{folder}"


@tool(name="Glob", read_only=True, touches=lambda given: Touches(reads=(searched(given),)))
async def glob(
    ctx: Context[Any],
    pattern: Annotated[str, "Such as src/**/*.{ts,tsx}. With no slash, it matches at any depth"],
    path: Annotated[str, "The folder to search"] = ".",
    newest: Annotated[bool, "Sort by time however many match, which is slower"] = False,
) -> str:
    """Find files by name, newest first unless thousands match. Leaves out what .gitignore names."""
    if ".." in (rest := split_glob(pattern)[1]).split("/"):
        raise ToolError("a glob may have .. only before its first wildcard")
    skip = () if "vendor" in pattern else ("vendor",)
    tree = Tree(ctx, searched({"pattern": pattern, "path": path}), skip)
    most_timed = sys.maxsize if newest else _MAX_TIMED

    def work() -> str:
        if not tree.is_folder:
            raise ToolError(f"{tree.start} is a file, and Glob searches a folder")
        tree.only(rest)
        try:
            ripgrep = Ripgrep(tree)
            names, is_timed = _first(tree, ripgrep.candidates(), most_timed)
            ripgrep.vet(names)
        except Unsupported:
            names, is_timed = _first(tree, ([name] for name in tree.walk()), most_timed)
        if not names:
            return "No files match."
        lines = list(map(tree.show, names[:_MAX_FILES]))
        text = page(lines, None, len(names), exact=len(names) <= _MAX_FILES)
        return text if is_timed else f"{text}\n{_BY_PATH}"

    return await tree.search(work)


def _first(tree: Tree, batches: Iterator[list[str]], most_timed: int) -> tuple[list[str], bool]:
    """One more than are shown, if there are so many, and whether they are the newest."""
    names: list[str] = []
    ages: list[int] = []
    for batch in batches:
        names += filter(tree.covers, tree.matching(batch))
        if len(names) > most_timed:
            last = sorted(names)[_MAX_FILES]
            names = [name for each in chain([names], batches) for name in each if name <= last]
            covered = filter(tree.covers, sorted(names))
            return list(islice(covered, _MAX_FILES + 1)), False
        ages += [_age(tree, name) for name in names[len(ages) :]]
    return [name for _, name in sorted(zip(ages, names, strict=True))[: _MAX_FILES + 1]], True


def _age(tree: Tree, name: str) -> int:
    try:
        return -os.lstat(tree.absolute + name).st_mtime_ns
    except OSError:
        return 0
