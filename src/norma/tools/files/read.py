"""Read: any part of a file of any size, in bounded memory."""

import hashlib
import io
import os
from typing import Annotated, Any, BinaryIO, TextIO

from msgspec import Meta

from ...core.failures import ToolError
from ...core.messages import Media
from ..context import Context
from ..file_digests import FileDigests
from ..functions import tool
from ..paths import ROOM, explained, locate, missing, open_regular
from ..spill import reading
from .document import MAX_BYTES, SNIFF_BYTES, encoding_of, has_cr_endings, is_binary

MAX_EDIT_BYTES = MAX_BYTES
MAX_LINE = 2000

_MEDIA = {
    b"\x89PNG\r\n\x1a\n": "image/png",
    b"\xff\xd8\xff": "image/jpeg",
    b"GIF87a": "image/gif",
    b"GIF89a": "image/gif",
    b"%PDF-": "application/pdf",
}
# With a third added for base64, these are the 5 MB and 32 MB that the strictest provider takes.
_MAX_IMAGE_BYTES = 3_750_000
_MAX_PDF_BYTES = 20_000_000


@tool(name="Read", read_only=True, touches=lambda given: reading(given["file_path"]))
def read(
    ctx: Context[Any],
    file_path: Annotated[str, "Absolute, or relative to the project's root"],
    offset: Annotated[int, Meta(ge=0), "The first line to show, counted from 1"] = 1,
    limit: Annotated[int, Meta(ge=1), "How many lines"] = 2000,
) -> str | list[str | Media]:
    """Read a text file, with a number and a tab before each line; or see an image or a PDF."""
    path = locate(ctx.root, file_path)
    with explained(file_path):
        if not path.exists():
            raise missing(ctx, path)
        with open_regular(path, file_path) as file:
            size = os.fstat(file.fileno()).st_size
            if size <= MAX_EDIT_BYTES:
                ctx.kit.get(FileDigests).set(path, hashlib.file_digest(file, "sha256").hexdigest())
                file.seek(0)
            start = file.read(SNIFF_BYTES)
            if mime := media_type(start):
                return _media(file, path.name, mime, size)
            if is_binary(start):
                return f"{file_path} is a binary file of {size:,} bytes."
            return _page(file, start, size, first=max(offset, 1), limit=limit)


def media_type(start: bytes) -> str | None:
    """The MIME type of an image or a PDF that starts with these bytes, or else None."""
    if start[:4] == b"RIFF" and start[8:12] == b"WEBP":
        return "image/webp"
    return next((mime for magic, mime in _MEDIA.items() if start.startswith(magic)), None)


def _media(file: BinaryIO, name: str, mime: str, size: int) -> list[str | Media]:
    most = _MAX_PDF_BYTES if mime == "application/pdf" else _MAX_IMAGE_BYTES
    if size > most:
        raise ToolError(
            f"{name} has {size:,} bytes, over the {most:,} that fit: read a smaller copy"
        )
    file.seek(0)
    return [f"{name} ({mime}, {size:,} bytes)", Media(mime, file.read(most), name=name)]


def _page(file: BinaryIO, start: bytes, size: int, *, first: int, limit: int) -> str:
    bom, encoding = encoding_of(start)
    file.seek(len(bom))
    # The last character may be the first half of a CRLF.
    by_cr = has_cr_endings(start.decode(encoding, "replace").removesuffix("\r"))
    passed = _pass_lines(file, first - 1) if encoding == "utf-8" and not by_cr else 0
    with io.TextIOWrapper(file, encoding, "replace", newline=None if by_cr else "\n") as text:
        while passed < first - 1 and _next_line(text) is not None:
            passed += 1
        lines: list[str] = []
        room = ROOM
        while (line := _next_line(text)) is not None:
            number = first + len(lines)
            room -= len(line) + 12
            if len(lines) == limit or room < 0:
                length = f"{size:,} bytes"
                if size <= MAX_EDIT_BYTES:
                    length = f"{number + _count_lines(text):,} lines"
                lines.append(f"[The file has {length}: read on with offset={number}.]")
                break
            lines.append(f"{number:6}\t{line}")
    if lines:
        return "\n".join(lines)
    return f"[The file ends at line {passed}, before line {first}.]" if passed else "[Empty file.]"


def _pass_lines(file: BinaryIO, count: int) -> int:
    """Move past whole blocks of at most `count` lines, and say how many lines that was."""
    passed, position = 0, file.tell()
    while count and (block := file.read(1 << 16)):
        if passed + (newlines := block.count(b"\n")) > count:
            break
        if newlines:
            passed += newlines
            position = file.tell() - len(block) + block.rindex(b"\n") + 1
    file.seek(position)
    return passed


def _count_lines(text: TextIO) -> int:
    """How many are left to read."""
    count, last = 0, "\n"
    while block := text.read(1 << 16):
        count, last = count + block.count("\n"), block[-1]
    return count + (last != "\n")


def _next_line(text: TextIO) -> str | None:
    if not (line := text.readline(MAX_LINE + 2)):
        return None
    rest = line
    while rest and not rest.endswith("\n"):
        rest = text.readline(1 << 16)
    line = line.removesuffix("\n").removesuffix("\r")
    return line if len(line) <= MAX_LINE else f"{line[:MAX_LINE]}[... the line goes on]"
