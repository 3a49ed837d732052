"""LS and Glob."""

import heapq
import os
from collections.abc import Iterable
from itertools import islice
from typing import Annotated, Any

from ...core.failures import ToolError
from ...core.messages import Json
from ...permissions.actions import Touches
from ..context import Context
from ..functions import tool
from ..paths import explained, first_of, locate, missing, page
from .globs import split_glob
from .ripgrep import Ripgrep, Unsupported
from .tree import Tree

_MAX_FILES = 1000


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
) -> str:
    """Find files by name, newest first. Leaves out what .gitignore names."""
    if ".." in (rest := split_glob(pattern)[1]).split("/"):
        raise ToolError("a glob may have .. only before its first wildcard")
    skip = () if "vendor" in pattern else ("vendor",)
    tree = Tree(ctx, searched({"pattern": pattern, "path": path}), skip)

    def work() -> str:
        if not tree.is_folder:
            raise ToolError(f"{tree.start} is a file, and Glob searches a folder")
        tree.only(rest)
        try:
            ripgrep = Ripgrep(tree)
            ripgrep.vet(names := _newest(tree, map(tree.matching, ripgrep.candidates())))
        except Unsupported:
            names = _newest(tree, [tree.walk()])
        if not names:
            return "No files match."
        lines = list(map(tree.show, names[:_MAX_FILES]))
        return page(lines, None, len(names), exact=len(names) <= _MAX_FILES)

    return await tree.search(work)


def _newest(tree: Tree, batches: Iterable[Iterable[str]]) -> list[str]:
    """One more than are shown, if there are so many. The rules are asked about no others."""
    heap: list[tuple[int, str]] = []
    top = tree.absolute
    for batch in batches:
        for name in batch:
            try:
                age = -os.lstat(top + name).st_mtime_ns
            except OSError:
                age = 0
            heapq.heappush(heap, (age, name))
    in_order = (heapq.heappop(heap)[1] for _ in range(len(heap)))
    return list(islice(filter(tree.covers, in_order), _MAX_FILES + 1))
