"""Write, Edit and MultiEdit."""

import asyncio
import os
import stat
import weakref
from collections.abc import AsyncIterator, Callable, Sequence
from contextlib import AsyncExitStack, asynccontextmanager
from functools import partial
from pathlib import Path
from typing import Annotated, Any

import msgspec
from msgspec import Meta

from ...core.changes import Change, Content
from ...core.failures import ToolError
from ...core.messages import Json
from ...permissions.actions import Touches
from ...system.atomic import write_atomic
from ...system.threads import in_thread
from ..context import Context
from ..file_digests import FileDigests, stale
from ..functions import tool
from ..paths import explained, locate, missing, open_regular
from ..secrets import known_secrets
from .document import Document, check_size, is_binary
from .read import MAX_EDIT_BYTES
from .undo import announce, check_folders, digest, new_folders

MAX_EDITS = 200

_locks: weakref.WeakValueDictionary[tuple[object, Path], asyncio.Lock]
_locks = weakref.WeakValueDictionary()


class Replacement(msgspec.Struct):
    old_string: str
    new_string: str
    replace_all: bool | None = None


def _touches(given: Json) -> Touches:
    return Touches(writes=(given["file_path"],))


@tool(name="Write", touches=_touches)
async def write(ctx: Context[Any], file_path: str, content: str) -> str:
    """Create a file, with any missing folders, or replace all of it. To change a part, use Edit."""
    if file_path.endswith("/"):
        raise ToolError(f"{file_path} names a folder: give a file's name, or use Mkdir")

    def change(path: Path, before: bytes | None) -> tuple[bytes, str]:
        old = Document() if before is None or is_binary(before) else Document.decode(before)
        after = old.overwritten(content).encode()
        verb = "Created" if before is None else "Overwrote"
        return after, f"{verb} {file_path} ({len(after):,} byte{'s' * (len(after) != 1)})."

    return await _rewrite(ctx, file_path, change)


@tool(name="Edit", touches=_touches)
async def edit(
    ctx: Context[Any],
    file_path: str,
    old_string: Annotated[str, "The exact text, without Read's line numbers"],
    new_string: str,
    replace_all: Annotated[bool, "Otherwise old_string must occur just once"] = False,
) -> str:
    """Replace text in a file. Its line endings and encoding are kept for you."""
    return await _replace(ctx, file_path, [Replacement(old_string, new_string, replace_all)])


@tool(name="MultiEdit", touches=_touches)
async def multi_edit(
    ctx: Context[Any],
    file_path: str,
    edits: Annotated[list[Replacement], Meta(max_length=MAX_EDITS)],
) -> str:
    """Make several edits to one file, each on the outcome of the last: all of them, or none."""
    if not edits:
        raise ToolError("edits is empty: give at least one old_string and new_string")
    return await _replace(ctx, file_path, edits)


async def _replace(ctx: Context[Any], file_path: str, edits: Sequence[Replacement]) -> str:
    def change(path: Path, before: bytes | None) -> tuple[bytes, str]:
        if before is None:
            raise missing(ctx, path)
        if is_binary(before):
            raise ToolError(f"{file_path} is a binary file, and only text can be edited")
        document, total = Document.decode(before), 0
        for number, each in enumerate(edits, 1):
            try:
                document, count = document.edited(
                    each.old_string, each.new_string, bool(each.replace_all)
                )
            except ToolError as error:
                which = f"edit {number} failed, so none was made: " if len(edits) > 1 else ""
                raise ToolError(f"{file_path}: {which}{error}") from None
            total += count
        return document.encode(), f"Made {total} replacement{'s' * (total > 1)} in {file_path}."

    is_exact = not any(each.replace_all for each in edits)
    return await _rewrite(ctx, file_path, change, is_exact=is_exact)


async def _rewrite(
    ctx: Context[Any],
    given: str,
    change: Callable[[Path, bytes | None], tuple[bytes, str]],
    *,
    is_exact: bool = False,
) -> str:
    """`change` goes from the file's content, if it has any, to the new content and a receipt.

    One that `is_exact` replaces only text that the model quoted. It needs no new Read after the
    session's own command, but the rest of the file still counts as unseen.
    """
    path, seen = locate(ctx.root, given), ctx.kit.get(FileDigests)
    is_unseen = False

    def plan() -> tuple[Content | None, bytes, list[Change], str]:
        nonlocal is_unseen
        if before := _content(path, given):
            is_unseen = is_exact and seen.is_own_change(path, before.data)
            if not is_unseen:
                seen.check(path, before.data, given)
        after, receipt = known_secrets(ctx).rewrite(
            before.data if before else None, partial(change, path)
        )
        check_size(len(after))
        if before and after == before.data:
            return before, after, [], receipt
        check_folders([path])
        made = Change(str(path), before, digest(Content("file", 0, after)))
        return before, after, [*new_folders(path.parent), made], receipt

    def commit(before: Content | None, after: bytes) -> None:
        if _content(path, given) != before:
            raise stale(given)
        path.parent.mkdir(parents=True, exist_ok=True)
        if is_unseen:
            with seen.own_changes():
                write_atomic(path, after)
        else:
            write_atomic(path, after)
            seen.note(path, after)

    async with turn_at(path):
        with explained(given):
            before, after, changes, receipt = await in_thread(plan)
            if changes:
                await announce(ctx, changes)
                await in_thread(commit, before, after)
    return receipt + " The file had changed while a command of yours ran." * is_unseen


@asynccontextmanager
async def turn_at(*paths: Path) -> AsyncIterator[None]:
    """Let changes to these real paths be made one at a time, in the order they were asked for."""
    loop = asyncio.get_running_loop()
    async with AsyncExitStack() as stack:
        for path in sorted(set(paths)):
            await stack.enter_async_context(_locks.setdefault((loop, path), asyncio.Lock()))
        yield


def _content(path: Path, given: str) -> Content | None:
    try:
        file = open_regular(path, given)
    except FileNotFoundError:
        return None
    with file:
        found = os.fstat(file.fileno())
        # A rename would replace it all the same.
        if not (found.st_mode & 0o222 and os.access(path, os.W_OK)):
            raise ToolError(f"{given} is read-only: if it should change, make it writable first")
        if found.st_size > MAX_EDIT_BYTES:
            raise ToolError(f"{given} is over {MAX_EDIT_BYTES >> 20} MB: change it with a command")
        return Content("file", stat.S_IMODE(found.st_mode), file.read())
