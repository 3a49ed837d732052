"""The files that hold what blocks replaced, for the model to read or search."""

import hashlib
import re
from collections.abc import Collection, Iterable, Iterator
from datetime import UTC, datetime
from pathlib import Path

import msgspec

from ...core.failures import SetupError
from ...core.messages import Media, Text, ToolCall, ToolResult
from ...journal.facts import Compacted
from ...journal.store import Journal
from ...system.paths import private_dir
from ...system.threads import in_thread
from .. import documents
from .folding import Fold
from .parts import Part, split


def session_folder(folder: Path, session: str) -> Path:
    """An id can be any text, so one that is not a plain name is hashed."""
    if not re.fullmatch(r"[a-z0-9][a-z0-9_-]{0,99}", session):
        session = f"_{hashlib.sha256(session.encode()).hexdigest()[:24]}"
    return folder / session


def write(folds: Iterable[Fold], session: str) -> None:
    """Raises `OSError`. This blocks."""
    for fold in folds:
        block, absorbed, path = fold.block, fold.absorbed, Path(fold.block.archive)
        messages = sum(len(part.messages) for part in absorbed if not part.tier)
        consumed = [part.id for part in absorbed if part.tier]
        fields = {
            "block": block.id,
            "tier": block.tier,
            "session": session,
            "created": datetime.now(UTC).isoformat(timespec="seconds"),
            "range": "-".join(block.span),
            "consumed_blocks": consumed,
            "loose_messages" if consumed else "message_count": messages,
            "original_tokens": sum(part.bytes for part in absorbed) // 4,
            "topic": fold.topic,
        }
        body = [block.summary, *(text for part in absorbed for text in _sections(part))]
        private_dir(path.parent.parent)
        private_dir(path.parent)
        documents.write(path, fields, "\n\n".join(body), 0o600)


async def erase(journal: Journal, folder: Path, session: str) -> None:
    """Remove a deleted session's archives, except those of the turns that a fork shares."""
    if not (own := session_folder(folder, session)).is_dir() or own.is_symlink():
        return
    forks = {each.session async for each in journal.scan(["branched"])}
    shared = {
        Path(part.archive)
        for fork in forks
        for _, fact in await journal.read(fork, whole=True)
        if isinstance(fact, Compacted)
        for part in split(fact.messages)
    }
    try:
        await in_thread(_remove, own, shared)
    except OSError as error:
        raise SetupError(f"it is deleted, but its archives in {own} are not: {error}") from None


def _remove(folder: Path, spared: Collection[Path]) -> None:
    for path in folder.iterdir():
        if path.is_dir() and not path.is_symlink():
            _remove(path, spared)
        elif path not in spared:
            path.unlink()
    if not any(folder.iterdir()):
        folder.rmdir()


def _sections(part: Part) -> Iterator[str]:
    yield f"## {part.id}"
    if part.tier:
        yield f"Its originals are in {part.archive}\n\n{_fenced(part.summary)}"
        return
    for message in part.messages:
        speaker = "Note" if message.synthetic else message.role.title()
        for each in message.blocks:
            if isinstance(each, ToolCall):
                input = msgspec.json.encode(each.input).decode()
                yield f"Call of {each.name}:\n{_fenced(input)}"
            elif isinstance(each, ToolResult):
                yield f"Result of {each.name} ({each.status}):\n{_fenced(each.text)}"
            elif isinstance(each, Media):
                yield f"{speaker} attached {each.name or each.mime}, which only the journal has."
            else:
                verb = "said" if isinstance(each, Text) else "thought"
                yield f"{speaker} {verb}:\n{_fenced(each.text)}"


def _fenced(text: str) -> str:
    fence = "`" * (1 + max(map(len, re.findall("`{3,}", text)), default=2))
    return f"{fence}\n{text}\n{fence}"
