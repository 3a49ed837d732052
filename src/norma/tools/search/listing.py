"""LS and Glob."""

import heapq
import os
from typing import Annotated, Any

from ...core.failures import ToolError
from ...core.messages import Json
from ...permissions.actions import Touches
from ..context import Context
from ..functions import tool
from ..paths import explained, locate, missing, page
from .globs import split_glob
from .tree import Tree, Unsupported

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
        entries = [entry for entry in os.scandir(folder) if not (hidden and hidden(entry.path))]
        entries.sort(key=lambda entry: (not entry.is_dir(follow_symlinks=False), entry.name))
    if not entries:
        return "[Empty folder.]"
    return page(list(map(_describe, entries[:_MAX_FILES])), None, len(entries))


def _describe(entry: os.DirEntry[str]) -> str:
    try:
        if entry.is_symlink():
            return f"{entry.name} -> {os.readlink(entry)}"  # noqa: PTH115
        return f"{entry.name}/" if entry.is_dir() else f"{entry.name}\t{entry.stat().st_size}"
    except OSError:
        return entry.name


def _start(given: Json) -> str:
    """The folder that is really searched, since a pattern may lead out of `path`."""
    folder, path = split_glob(given["pattern"])[0], given.get("path") or "."
    return folder if path == "." or folder[0] in "/~" else f"{path}/{folder}"


@tool(name="Glob", read_only=True, touches=lambda given: Touches(reads=(_start(given),)))
async def glob(
    ctx: Context[Any],
    pattern: Annotated[str, "Such as src/**/*.{ts,tsx}. With no slash, it matches at any depth"],
    path: Annotated[str, "The folder to search"] = ".",
) -> str:
    """Find files by name, newest first. Leaves out what .gitignore names."""
    if ".." in (rest := split_glob(pattern)[1]).split("/"):
        raise ToolError("a glob may have .. only before its first wildcard")
    skip = () if "vendor" in pattern else ("vendor",)
    tree = Tree(ctx, _start({"pattern": pattern, "path": path}), skip)

    def age(name: str) -> tuple[int, str]:
        try:
            return -os.lstat(tree.absolute + name).st_mtime_ns, name
        except OSError:
            return 0, name

    def work() -> str:
        if not tree.is_folder:
            raise ToolError(f"{tree.start} is a file, and Glob searches a folder")
        tree.only(rest)
        try:
            found = list(map(age, tree.keep(tree.ripgrep("--files"))))
        except Unsupported:
            found = list(map(age, tree.walk()))
        newest = [tree.show(name) for _, name in heapq.nsmallest(_MAX_FILES, found)]
        return page(newest, None, len(found)) if found else "No files match."

    return await tree.search(work)
