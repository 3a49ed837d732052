"""Cutting a session at a turn, to fork or rewind it."""

import time
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager
from dataclasses import dataclass

from ..core.failures import SetupError
from ..core.messages import Message, Status, ToolResult
from .facts import Asked, Began, Branched, Entry, Fact, Finished, Prepared, Replied, Said, Settled
from .owners import ANYONE, Tenancy
from .state import State
from .store import Claim, Journal, Stored, check_id, unknown

_UNKNOWN = "This call had started when the conversation branched, so its outcome is unknown."
_NOT_RUN = "This call did not run, because the conversation branched first."


@dataclass
class Cut:
    """A session, split just after a turn. Turns count from 1, through all of its runs."""

    turn: int
    kept: Sequence[Stored]
    dropped: Sequence[Stored]

    @classmethod
    def at(cls, stored: Sequence[Stored], turn: int | None) -> "Cut":
        """Split a lineage after a turn. None is its end, and a negative turn counts back.

        Raises:
            SetupError: There is no such turn.
        """
        ends = _turn_ends(stored)
        last = len(ends) - 1
        if turn is None:
            return cls(last, stored, ())
        if type(turn) is not int or not -last <= turn <= last:
            raise SetupError(
                f"there is no turn {turn!r}: give 0 to {last}, or a negative number to count back"
            )
        if turn < 0:
            turn += last
        return cls(turn, stored[: ends[turn]], stored[ends[turn] :])

    def forked(self, source: str) -> list[Entry]:
        """What a fork starts with. It gets no approval, and no call that waits for one."""
        state = State(each.entry for each in self.kept)
        return _closing(state, Branched(source, self.turn, state.asks))

    def rewound(self) -> list[Entry]:
        """What follows a rewind, which takes back neither money, rules nor the ids of calls."""
        state = State(each.entry for each in self.kept)
        after = State(each.entry for each in self.kept)
        spend = state.run.spend.counted
        call_ids: list[str] = []
        same_run = True
        for _, _, entry in self.dropped:
            after.apply(entry)
            match entry.fact:
                case Began(resumed=False):
                    same_run = False
                case Settled(reply=Message() as reply) | Replied(reply):
                    call_ids += [call.id for call in reply.calls]
                case Branched(call_ids=earlier):
                    call_ids += earlier
            if same_run:
                spend = after.run.spend.counted
        spent = max(0, spend - state.run.spend.counted)
        fact = Branched(
            source=None,
            turn=self.turn,
            asks=after.asks,
            call_ids=tuple(call_ids),
            rules=tuple(after.rules),
            spent=spent,
        )
        return _closing(state, fact)


def _turn_ends(stored: Sequence[Stored]) -> list[int]:
    """For each turn, how many entries come before whatever leads to the next."""
    ends = [0]
    state = State()
    going = False
    for index, (_, _, entry) in enumerate(stored):
        fact = entry.fact
        leads = isinstance(fact, Said | Began | Prepared) or _is_own(fact)
        is_reply = isinstance(fact, Replied) or (
            isinstance(fact, Settled) and fact.reply and _is_own(state.run.spend.open.get(fact.ask))
        )
        if leads and not state.turn.calls:
            going = False
        if is_reply:
            ends.append(index)
            going = True
        state.apply(entry)
        if going:
            ends[-1] = index + 1
    return ends


def _is_own(fact: Fact | None) -> bool:
    return isinstance(fact, Asked) and fact.by is None


def _closing(state: State, branched: Branched) -> list[Entry]:
    """`branched` comes first, so that the time since the last entry is not counted as work."""
    facts: list[Fact] = [branched]
    for call in state.turn.open:
        started = call.id in state.turn.started
        text = _UNKNOWN if started else _NOT_RUN
        status: Status = "unknown" if started else "not_run"
        facts.append(Finished(ToolResult(call.id, call.name, text, status)))
    return [Entry(time.time(), fact) for fact in facts]


@asynccontextmanager
async def claimed(
    journal: Journal,
    session: str,
    root: str | None = None,
    parent: str | None = None,
    tenancy: Tenancy = ANYONE,
) -> AsyncIterator[Claim]:
    """Be a session's one writer for a block. Raises `SessionBusy` if it has another."""
    claim = await journal.claim(session, root=root, parent=parent, tenancy=tenancy)
    try:
        yield claim
    finally:
        await journal.release(claim, finished=False)


@asynccontextmanager
async def creating(
    journal: Journal,
    session: str,
    root: str | None,
    parent: str | None = None,
    tenancy: Tenancy = ANYONE,
) -> AsyncIterator[Claim]:
    """Claim a name that no session has."""
    check_id(session)
    taken = SetupError(f"this journal already has a session {session!r}: give another id")
    found = await journal.tenancy(session)
    if await journal.about(session) or (found and found.owner != tenancy.owner):
        raise taken
    async with claimed(journal, session, root, parent, tenancy) as claim:
        if await journal.about(session):
            raise taken
        yield claim


async def fork(
    journal: Journal,
    session: str,
    turn: int | None,
    id: str | None = None,
    tenancy: Tenancy = ANYONE,
) -> str:
    """Make a session that shares another's entries up to a turn, and give its id.

    The source may be running meanwhile, and is not changed. The fork has its owner and labels.

    Raises:
        SetupError: There is no such session or turn, or `id` is taken.
        WrongOwner: The source is not the owner's that `tenancy` names.
    """
    about = await journal.about(session)
    if about is None:
        raise unknown(session)
    tenancy.check(session, about.tenancy)
    cut = Cut.at(await journal.lineage(session), turn)
    if id is None:
        id = journal.new_id()
    async with creating(journal, id, about.root, tenancy=tenancy.over(about.tenancy)) as claim:
        await journal.graft(claim, cut.kept, cut.forked(session))
    return claim.session
