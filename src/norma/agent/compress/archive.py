"""The files that hold what blocks replaced, for the model to read or search."""

import hashlib
import re
from collections.abc import Iterable, Iterator
from datetime import UTC, datetime
from pathlib import Path

import msgspec

from ...core.messages import Media, Text, ToolCall, ToolResult
from ...system.paths import private_dir
from .. import documents
from .folding import Fold
from .parts import Part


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
