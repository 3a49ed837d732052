"""The files that hold what blocks replaced, for the model to read or search."""

import contextlib
import hashlib
import re
from collections.abc import Iterable, Iterator
from datetime import UTC, datetime
from pathlib import Path

import msgspec
from msgspec.structs import replace

from ....core.messages import Media, SearchBlock, Text, ToolCall, ToolResult
from ....journal.facts import Compacted, Fact
from ....journal.store import Journal
from ....system.paths import private_dir
from ... import documents
from .folding import Fold
from .parts import ContextPart, split


def session_folder(folder: Path, session: str) -> Path:
    """Where a session's archives go. An id that is not a plain name is hashed."""
    if not re.fullmatch(r"[a-z0-9][a-z0-9_-]{0,99}", session):
        session = f"_{hashlib.sha256(session.encode()).hexdigest()[:24]}"
    return folder / session


def write(folds: Iterable[Fold], session: str) -> None:
    """Write one archive file for each fold. This blocks, and may raise `OSError`."""
    for fold in folds:
        block, absorbed = fold.block, fold.absorbed
        path = Path(block.archive)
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


async def named_in(journal: Journal, folder: Path) -> set[Path]:
    """The folder's archives that some session of the journal has a block for."""
    facts: list[Fact] = []
    forks: set[str] = set()
    async for _, session, (_, fact) in journal.scan(["compacted", "branched"]):
        if isinstance(fact, Compacted):
            facts.append(replace(fact, messages=tuple(m for m in fact.messages if m.synthetic)))
        else:
            forks.add(session)
    for fork in forks:  # Their sources may be deleted.
        facts += [fact for _, fact in await journal.read(fork, whole=True)]
    blocks = (part for f in facts if isinstance(f, Compacted) for part in split(f.messages))
    paths = {Path(part.archive) for part in blocks if part.tier}
    return {path for path in paths if path.parent.parent.parent == folder}


def remove(paths: Iterable[Path], folder: Path) -> None:
    """Delete archives, and the folders that this empties. This blocks, and may raise `OSError`.

    An imported session may name any path, so only archives inside `folder` are touched.
    """
    for path in paths:
        if path.match("tier?/b*_m*-m*.md") and path.resolve().is_relative_to(folder.resolve()):
            path.unlink(missing_ok=True)
            with contextlib.suppress(OSError):
                path.parent.rmdir()
                path.parent.parent.rmdir()


def _sections(part: ContextPart) -> Iterator[str]:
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
            elif isinstance(each, SearchBlock):
                yield _fenced(each.text)
            elif isinstance(each, Media):
                yield f"{speaker} attached {each.name or each.mime}, which only the journal has."
            else:
                verb = "said" if isinstance(each, Text) else "thought"
                yield f"{speaker} {verb}:\n{_fenced(each.text)}"


def _fenced(text: str) -> str:
    fence = "`" * (1 + max(map(len, re.findall("`{3,}", text)), default=2))
    return f"{fence}\n{text}\n{fence}"
