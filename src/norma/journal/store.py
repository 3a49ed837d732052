"""What every kind of journal storage does."""

from collections.abc import AsyncIterator, Collection, Mapping, Sequence
from typing import NamedTuple, Protocol

from ..core.failures import SessionBusy, SetupError
from ..core.messages import Value
from ..core.text import one_line
from .facts import Began, Branched, Ended, Entry, Fact, InboxNote, Said, Settled
from .owners import ANYONE, Tenancy
from .state import State

MAX_ID = 512


class Claim(NamedTuple):
    """The right to write to a session, until it is released or its process dies."""

    session: str
    epoch: int


class Stored(NamedTuple):
    """An entry, with where the journal keeps it."""

    id: int
    """Greater than that of any entry stored before it, in whichever session."""
    session: str
    """The one that wrote it. In a fork, that may be another."""
    entry: Entry


class About(NamedTuple):
    """A session, as a list shows it."""

    id: str
    title: str
    root: str | None
    parent: str | None
    """The session whose subagent it is."""
    status: str
    """The reason that its last run ended, or "running", "crashed" or "branched"."""
    created: float
    updated: float
    owner: str | None
    labels: Mapping[str, str]

    @property
    def tenancy(self) -> Tenancy:
        """Its owner and labels."""
        return Tenancy(self.owner, self.labels)

    def to_dict(self) -> dict[str, object]:
        """As plain data for a user's list of chats, so without the server's path in `root`."""
        return {name: value for name, value in self._asdict().items() if name != "root"}


class ExpiredAsk(Value, frozen=True):
    """What is kept of an ask once its session has expired. It is stored: only add to it."""

    at: float
    model: str
    settled: Settled
    """Without its reply or its error."""
    session: str
    """The top session that it was made for, whose project, owner and labels follow."""
    root: str | None
    owner: str | None
    labels: dict[str, str]


class Tip(NamedTuple):
    """Where a session ends."""

    leaf: int
    """The id of its last entry."""
    reason: str | None
    """How its last run ended, if it has."""


class Journal(Protocol):
    """Storage for sessions, their entries and their inboxes.

    A session exists once it has an entry. Writing with a claim that has passed to another raises
    `SessionBusy`, and storage that fails raises `JournalError`.
    """

    stored: bool = False
    """Whether it is a database, and so can keep named budgets too."""
    remote: bool = False
    """Whether other tasks run, and a cancel can arrive, while an entry is being written."""
    commit_lag: float = 0
    """Seconds for which a note may stay unseen after one with a higher id has been seen."""

    def new_id(self) -> str:
        """A name for a session that was given none."""

    async def read(self, session: str, *, whole: bool = False) -> Sequence[Entry]:
        """The entries down to the session's leaf; none if it does not exist.

        They start at its latest compaction, or with `whole` at its root.
        """

    async def state(self, session: str) -> State:
        """What the session's entries come to."""
        return State(await self.read(session))

    async def keep(self, claim: Claim, state: State) -> None:
        """Offer the state at the leaf. A database stores it, to answer `state` sooner."""

    async def lineage(self, session: str) -> Sequence[Stored]:
        """All entries from the session's root to its leaf, with where they are stored."""

    async def tail(self, session: str, start: int = 0) -> Sequence[Stored]:
        """The end of `lineage`: from the entry `start`, or else from the latest `Began`.

        The `session` of each is left empty.
        """

    def scan(
        self, kinds: Collection[str], since: float = 0, session: str | None = None
    ) -> AsyncIterator[Stored]:
        """Every session's own entries with these tags, or one's: oldest first, rewound ones too."""

    def expired(self, since: float = 0, owner: str | None = None) -> AsyncIterator[ExpiredAsk]:
        """What was kept of the asks of expired sessions: all of them, or one owner's."""

    async def about(self, session: str) -> About | None:
        """The session as a list shows it, or None if it does not exist."""

    async def tenancy(self, session: str) -> Tenancy | None:
        """A session's owner and labels, or None if the name is free.

        An owner has the name from their first claim on, even before there is an entry.
        """

    async def owned(self, owner: str) -> list[str]:
        """Every name that an owner has, those of subagents included."""

    async def sessions(
        self,
        *,
        root: str | None = None,
        parent: str | None = None,
        limit: int | None = None,
        tenancy: Tenancy = ANYONE,
        before: float | None = None,
    ) -> list[About]:
        """List sessions, the last used first. Subagents are listed only under their `parent`.

        `tenancy` keeps to those that it picks, and `before` to those not used since that time.
        """

    async def latest(self, root: str) -> str | None:
        """The session that was last used in a project."""
        return next((each.id for each in await self.sessions(root=root, limit=1)), None)

    async def claim(
        self,
        session: str,
        *,
        root: str | None = None,
        parent: str | None = None,
        tenancy: Tenancy = ANYONE,
    ) -> Claim:
        """Become the session's one writer, making it if needed.

        A new session gets the owner in `tenancy`, and any session its labels. A subagent's gets
        those of its `parent` instead.

        Raises:
            WrongOwner: `tenancy` names an owner whose session this is not.
            SessionBusy: It has another writer.
        """

    async def append(self, claim: Claim, entry: Entry, note: int | None = None) -> None:
        """Add an entry below the leaf, and with it take the note that it came from."""

    async def extend(self, claim: Claim, entries: Sequence[Entry]) -> None:
        """`append` each. A database does so in one transaction."""
        for entry in entries:
            await self.append(claim, entry)

    async def graft(self, claim: Claim, kept: Sequence[Stored], added: Sequence[Entry]) -> None:
        """Make the session `kept`, the start of some `lineage`, and then `added`: all, or nothing.

        What is kept is shared, not copied. The session's inbox is emptied.
        """

    async def plant(self, new: Sequence[tuple[Claim, Sequence[Entry]]]) -> None:
        """Give sessions that have no entries their first: all of the sessions, or none."""

    async def erase(self, claims: Sequence[Claim], kept: Sequence[ExpiredAsk] = ()) -> None:
        """Remove sessions, except for the entries that a fork shares, and store `kept` instead."""

    async def erase_expired(self, owner: str) -> None:
        """Remove what was kept of an owner's asks."""

    async def scrub(self) -> None:
        """Put all that was erased beyond recovery, where the storage would keep traces of it."""

    async def sync(self) -> None:
        """Wait until what was appended would survive a power cut, not only a crash."""

    async def release(self, claim: Claim, *, finished: bool) -> None:
        """Give up a claim. `finished` says that the session's last run completed."""

    async def post(self, session: str, note: InboxNote) -> None:
        """Leave a note in a session's inbox, with no claim.

        Raises `SetupError` if it is unknown.
        """

    async def inbox(self, session: str) -> list[tuple[int, InboxNote]]:
        """The notes that wait in a session's inbox, oldest first, each after its id."""

    async def discard(self, session: str, note: int) -> None:
        """Take the note with this id out of a session's inbox."""

    async def posted(self, after: int) -> dict[str, int]:
        """The sessions whose inbox has a note with an id above `after`, each with its highest."""

    async def tips(self, sessions: Collection[str]) -> dict[str, Tip]:
        """Where each of these sessions ends. Those that do not exist are left out."""

    async def crashed(self, sessions: Collection[str]) -> list[str]:
        """Those of these sessions whose last run has no end, and no living writer."""
        abouts = [await self.about(id) for id in sessions]
        return [each.id for each in abouts if each and each.status == "crashed"]


def retitle(fact: Fact, title: str | None, reason: str | None) -> tuple[str | None, str | None]:
    """A session's title and ending after one more fact. Only the kinds in `TITLING` matter."""
    match fact:
        case Said(message) if title is None and message.role == "user" and not message.synthetic:
            title = one_line(message.text.lstrip(), 80).replace("\0", " ") or None
        case Began():
            reason = None
        case Branched():
            reason = "branched"
        case Ended():
            reason = fact.reason
    return title, reason


TITLING = (Said, Began, Branched, Ended)


def status(running: bool, reason: str | None) -> str:
    """A session's status: why its last run ended or, if that has no end, whether it still runs."""
    if reason:
        return reason
    return "running" if running else "crashed"


def check_id(id: object) -> None:
    """Raise `SetupError` unless this can be a session's id."""
    if not (isinstance(id, str) and 0 < len(id) <= MAX_ID and id.isprintable()):
        raise SetupError(f"a session's id is one line of 1 to {MAX_ID} characters, not {id!r}")


def busy(session: str) -> SessionBusy:
    """The failure for a session that has another writer."""
    return SessionBusy(f"another run is writing to session {session!r}: wait for it, or cancel it")


def unknown(session: str) -> SetupError:
    """The failure for a session that the journal does not have."""
    return SetupError(f"this journal has no session {session!r}: check the id and the journal")


def child_id(session: str, call_id: str) -> str:
    """The session of the subagent that a call runs."""
    return f"{session}/{call_id}"
