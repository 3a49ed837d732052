"""Taking a session, and the files that it changed, back to an earlier turn."""

import os
import tempfile
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from ..core.changes import Change, Content, real_path, storable
from ..core.text import clean
from ..journal import timeline
from ..journal.branches import Cut, claimed
from ..journal.facts import Changed
from ..journal.pieces import Joiner
from ..journal.records import SessionRecord, subagents_of
from ..journal.store import Journal, unknown
from ..system.threads import in_thread
from ..tools.files.sealing import unseal
from ..tools.files.undo import content_at, put, restore

_SHELL = ("Bash", "shell_send")
_FILE_TOOLS = ("Write", "Edit", "MultiEdit", "Move", "Copy", "Delete", "Mkdir")
"""They announce each change first, so one that failed without announcing any made none."""


@dataclass(frozen=True)
class Rewound:
    """What a rewind did: the turn that it went back to, and what it could and could not undo."""

    turn: int
    restored: list[str]
    """The paths that were put back."""
    not_undone: list[timeline.CallStep]
    """Commands, and other calls that may have changed things. What a command did to the project's
    unignored files is undone, and is in its `changed`. Any other effect remains."""
    copies: str | None
    """A folder with the restored files that a command had changed, as they last were."""

    def about_files(self) -> list[str]:
        """A line for each path that was put back, saying if it was restored or removed."""
        return [
            f"{'Restored' if os.path.lexists(path) else 'Removed'}: {clean(path)}"
            for path in self.restored
        ]

    def about_calls(self, describe: Callable[[timeline.CallStep], str]) -> list[str]:
        """A line for each call in `not_undone`, which `describe` puts into words."""
        return [
            f"{'Undone only in those files' if call.changed else 'Not undone'}: {describe(call)}"
            for call in self.not_undone
        ]


@dataclass(frozen=True)
class ChangedFile:
    """A file or link that the agent changed: what it held then, and what it holds now."""

    path: str
    before: bytes | None
    """None if it did not exist. For a link, it is the target."""
    after: bytes | None


async def rewind(journal: Journal, session: str, turn: int) -> Rewound:
    """Take a session, and what its file tools and commands changed, back to just after `turn`.

    Files go first. If it is cut short after them, it can simply be done again.
    """
    if await journal.about(session) is None:
        raise unknown(session)
    async with claimed(journal, session) as claim:
        cut = Cut.at(await journal.lineage(session), turn)
        later = await _dropped(journal, session, cut)
        steps = [step for _, _, step in timeline.timeline(later).steps()]
        calls = [step for step in steps if isinstance(step, timeline.CallStep)]
        copies = _Copies({path for call in calls if call.name in _SHELL for path in call.changed})
        restored = await in_thread(lambda: restore(_changes(later), copies.take))
        await journal.graft(claim, cut.kept, cut.rewound())
    not_undone = list(filter(_remains, calls))
    return Rewound(cut.turn, restored=restored, not_undone=not_undone, copies=copies.folder)


async def changed_since(journal: Journal, session: str, turn: int) -> list[ChangedFile]:
    """The files that a rewind to `turn` would put back, in the order of their paths."""
    if await journal.about(session) is None:
        raise unknown(session)
    later = await _dropped(journal, session, Cut.at(await journal.lineage(session), turn))

    def compare() -> list[ChangedFile]:
        first = {change.path: change for change in reversed(_changes(later))}
        files = [
            ChangedFile(
                str(real_path(path)), _data(unseal(change).before), _data_at(real_path(path))
            )
            for path, change in sorted(first.items())
        ]
        return [each for each in files if each.before != each.after]

    return await in_thread(compare)


async def _dropped(journal: Journal, session: str, cut: Cut) -> SessionRecord:
    return SessionRecord(session, None, cut.dropped, await subagents_of(journal, cut.dropped))


def _changes(record: SessionRecord) -> list[Change]:
    """Those of a session and its subagents, oldest first."""
    stored, join = sorted(each for part in record.walk() for each in part.stored), Joiner().add
    changes = [join(fact, session) for _, session, (_, fact) in stored if isinstance(fact, Changed)]
    return [each for each in changes if each is not None]


def _data(content: Content | None) -> bytes | None:
    return None if content is None or content.kind == "folder" else content.data


def _data_at(path: Path) -> bytes | None:
    with suppress(OSError):
        if os.path.realpath(path.parent) == str(path.parent):
            return _data(content_at(path))
    return None


class _Copies:
    """A person's edit while a command ran looks like the command's, and must not be lost."""

    def __init__(self, paths: set[str]) -> None:
        self._paths = paths
        self.folder: str | None = None

    def take(self, path: Path) -> None:
        if storable(str(path)) in self._paths and path.is_file() and not path.is_symlink():
            self.folder = self.folder or tempfile.mkdtemp(prefix="norma-rewound-")
            put(Path(self.folder, *path.parts[1:]), content_at(path))


def _remains(call: timeline.CallStep) -> bool:
    if call.delegated:
        return call.subagent is None
    undone = call.changed and call.name not in _SHELL
    harmless = call.name in _FILE_TOOLS and call.status == "error"
    return call.mutating and not (undone or harmless)
