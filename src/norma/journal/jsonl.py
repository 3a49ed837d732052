"""Sessions as JSON Lines: a heading for each session, and then a line for each of its entries."""

import io
import json
import os
from collections.abc import Iterator, Sequence
from contextlib import AsyncExitStack
from typing import Annotated

import msgspec
from msgspec.structs import replace

from ..core.database_files import open_file
from ..core.failures import SetupError
from ..core.limits import Limits
from ..core.messages import Value
from .branches import creating
from .facts import (
    Answered,
    Asked,
    Began,
    Branched,
    Changed,
    Compacted,
    Entry,
    Fact,
    Remembered,
    Settled,
    Switched,
)
from .owners import Tenancy
from .records import SessionRecord
from .state import State
from .store import Claim, Journal, Stored, check_id, child_id

FORMAT = 1
MAX_BYTES = 1 << 30
MAX_LINE = 1 << 27
_MAX_AMOUNT = 1 << 62
_MAX_DEPTH = 32
_TOO_LARGE = f"the file is over {MAX_BYTES >> 30} GB: export fewer sessions to one"


class _Heading(Value, frozen=True):
    norma: int
    """The version of the format."""
    session: str
    root: str | None = None
    parent: str | None = None
    entries: int | None = None
    """How many follow, by which a file that lost lines is noticed."""
    owner: str | None = None
    labels: dict[str, str] | None = None


class _Line(Value, frozen=True):
    at: Annotated[float, msgspec.Meta(ge=0, le=2**34)]
    fact: Fact


_encode = msgspec.json.Encoder().encode
_lines = msgspec.json.Decoder(_Line)


def export(
    record: SessionRecord, id: str | None = None, parent: str | None = None
) -> Iterator[bytes]:
    """The lines of a session, and then of its subagents.

    Args:
        record: The session.
        id: The name to export it under, if not its own.
        parent: The exported name of the session whose subagent it is.
    """
    id = id or record.id
    owner, labels = record.tenancy
    count = len(record.stored)
    heading = _Heading(FORMAT, id, record.root, parent, count, owner, dict(labels) or None)
    yield _encode(heading) + b"\n"
    for stored in record.stored:
        yield _encode(_Line(*stored.entry)) + b"\n"
    for call_id, subagent in record.subagents.items():
        yield from export(subagent, child_id(id, call_id), id)


def read(path: str | os.PathLike[str]) -> list[SessionRecord]:
    """The sessions in an exported file, each with its subagents.

    Raises:
        SetupError: The file cannot be read, is too large, or has a wrong line, which is named.
    """
    try:
        with open_file(path) as file:
            if os.fstat(file.fileno()).st_size > MAX_BYTES:
                raise SetupError(f"{path}: {_TOO_LARGE}")
            return _parse(file, str(path))
    except OSError as error:
        raise SetupError(f"cannot read {path}: {error.strerror}") from None


def parse(data: bytes, name: str) -> list[SessionRecord]:
    """`read`, for bytes that are at hand. `name` is what errors call them."""
    return _parse(io.BufferedReader(io.BytesIO(data)), name)


def _parse(file: io.BufferedReader, name: str) -> list[SessionRecord]:
    """The sessions in a file. Whatever is wrong with it is found here, and named with its line."""
    reader = _Reader()
    size = 0
    encoding = json.detect_encoding(file.peek(4)[:4])
    with io.TextIOWrapper(file, encoding, errors="surrogateescape") as text:
        try:
            while line := text.readline(MAX_LINE + 1):
                reader.add(line)
                size += len(line)
                if size > MAX_BYTES:  # A pipe has no size to go by.
                    raise ValueError(_TOO_LARGE)
            reader.end_session()
        except (ValueError, RecursionError) as error:
            why = "this is not UTF-8 text: save it so" if isinstance(error, UnicodeError) else error
            raise SetupError(f"{name}, line {reader.number or 1}: {why}") from None
    if not reader.top:
        raise SetupError(f"{name} is empty: make it with `norma sessions export`")
    return reader.top


class _Reader:
    def __init__(self) -> None:
        self.number = 0
        self.top: list[SessionRecord] = []
        self._all: dict[str, tuple[SessionRecord, int]] = {}
        self._heading: tuple[_Heading, int] | None = None
        self._stored: list[Stored] = []
        self._state = State()

    def add(self, line: str) -> None:
        self.number += 1
        if len(line) > MAX_LINE:
            raise ValueError(f"a line holds at most {MAX_LINE >> 20} MB: remove its attachments")
        line = line.strip("\ufeff \t\xa0\n")  # Joined files may each have had a BOM.
        if not line:
            return None
        try:
            at, fact = msgspec.structs.astuple(_lines.decode(line))
        except msgspec.DecodeError as error:
            as_entry = None if self._heading is None else error
            return self._begin_session(_heading(line, as_entry))
        if self._heading is None:
            raise ValueError("an entry comes before any session's heading: put that line back")
        if isinstance(fact, Asked) and fact.by is None and self._state.turn.open:
            call = self._state.turn.open[0]
            raise ValueError(f"the call {call.id} has no result before this: a line is missing")
        if not all(0 <= amount < _MAX_AMOUNT for amount in _amounts(fact)):
            raise ValueError("what was spent cannot be negative, or so large")
        entry = Entry(at, fact)
        try:
            self._state.apply(entry)
        except LookupError:
            raise ValueError("this refers to messages that are not in the file") from None
        self._stored.append(Stored(self.number, self._heading[0].session, entry))
        return None

    def _begin_session(self, heading: _Heading) -> None:
        self.end_session()
        id = heading.session
        parent = heading.parent
        depth = 0
        check_id(id)
        if id in self._all:
            raise ValueError(f"the session {id!r} is here twice: remove one")
        self._heading = heading, self.number
        self._stored = []
        self._state = State()
        tenancy = Tenancy.of(heading.owner, heading.labels)
        record = SessionRecord(id, heading.root, self._stored, tenancy=tenancy)
        if parent is None:
            self.top.append(record)
        elif parent in self._all and id.startswith(child_id(parent, "")):
            above, depth = self._all[parent]
            call_id = id.removeprefix(child_id(parent, ""))
            above.subagents[call_id] = record
        else:
            raise ValueError(f"{id!r} is no subagent of a session above it: remove its parent")
        if depth >= _MAX_DEPTH:
            raise ValueError(f"subagents go only {_MAX_DEPTH} deep")
        self._all[id] = record, depth + 1

    def end_session(self) -> None:
        if self._heading is None:
            return
        heading, number = self._heading
        count = len(self._stored)
        if not count or heading.entries not in (None, count):
            self.number = number
            raise ValueError(
                f"{count:,} entries follow, not {heading.entries or 'one or more'}: export it "
                'again or, if you changed it on purpose, remove "entries" from this line'
            )


def _amounts(fact: Fact) -> Sequence[float]:
    """What it counts against a budget. A negative one would make room under any cap."""
    match fact:
        case Asked(held=amount) | Settled(cost=amount) | Branched(spent=amount):
            return [amount or 0]
        case Compacted(carried=was):
            return [was.settled, was.seconds, was.turns, *(each.held or 0 for each in was.open)]
    return ()


def _heading(line: str, as_entry: Exception | None) -> _Heading:
    """`as_entry` is why the line is not an entry, if one could stand here."""
    try:
        value = msgspec.json.decode(line)
    except msgspec.DecodeError as error:
        if line in ("{", "[", "[{"):
            raise ValueError("each object must be on one line, as `jq -c` puts it") from None
        raise ValueError(f"this is not one whole JSON object ({error})") from None
    if not isinstance(value, dict) or "norma" not in value:
        if as_entry is None:
            raise ValueError("this is not a session's heading, as `norma sessions export` writes")
        raise ValueError(f"this is not a journal entry ({as_entry})")
    if isinstance(value["norma"], int) and value["norma"] != FORMAT:
        raise ValueError(f"its format is not {FORMAT}, which this Norma reads: upgrade Norma")
    return msgspec.convert(value, _Heading)


async def import_sessions(
    journal: Journal,
    records: Sequence[SessionRecord],
    id: str | None = None,
    root: str | None = None,
) -> list[str]:
    """Add all of them, or none. `id` renames one, and `root` files them under another project."""
    if id is not None and len(records) > 1:
        raise SetupError(f"one id cannot name {len(records)} sessions: leave it out")
    names = [record.id if id is None else id for record in records]
    due: list[tuple[str, str | None, SessionRecord]] = [
        (name, None, record) for name, record in zip(names, records, strict=True)
    ]
    async with AsyncExitStack() as stack:
        new: list[tuple[Claim, Sequence[Entry]]] = []
        for name, parent, record in due:
            made = creating(journal, name, root or record.root, parent, record.tenancy)
            claim = await stack.enter_async_context(made)
            new.append((claim, list(_powerless(record.entries))))
            due += [(child_id(name, call), name, each) for call, each in record.subagents.items()]
        await journal.plant(new[::-1])  # So that they are listed in the file's order.
    return names


def _powerless(entries: Sequence[Entry]) -> Iterator[Entry]:
    """A file may be anyone's, so it grants no right, and gives a rewind nothing to write."""
    for at, fact in entries:
        match fact:
            case Answered() | Remembered() | Switched() | Changed():
                continue
            case Began():
                fact = _harmless(fact)
            case Compacted(carried=was):
                carried = replace(was, began=_harmless(was.began), rules=(), mode=None)
                fact = replace(fact, carried=carried)
            case Branched():
                fact = replace(fact, rules=())
        yield Entry(at, fact)


def _harmless(began: Began) -> Began:
    """A resume would run its verify commands unasked, and set the limits of its named budgets."""

    def by_name(limits: Limits) -> Limits:
        named = [replace(each, cost=None, per="", owner="") for each in limits.accounts]
        return replace(limits, accounts=tuple(named))

    terms = None if began.terms is None else replace(began.terms, verify=())
    return replace(began, limits=by_name(began.limits), outer=by_name(began.outer), terms=terms)
