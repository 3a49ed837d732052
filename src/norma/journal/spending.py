"""What has been spent, over all of a journal's sessions."""

import time
from collections.abc import AsyncIterator, Callable, Collection, Sequence
from dataclasses import dataclass, field

from msgspec.structs import replace

from ..core.failures import SetupError
from ..core.limits import OWN
from ..core.messages import Usage
from .cache_misses import KINDS, CacheWatch
from .facts import Asked, Began, Settled
from .owners import ANYONE, Tenancy
from .store import About, ExpiredAsk, Journal, Stored

Grouping = Callable[[float, str, About], str]
"""Names an ask's group, from its time, its model and its top session."""

GROUPS: dict[str, Grouping] = {
    "day": lambda at, model, session: time.strftime("%Y-%m-%d", time.localtime(at)),
    "model": lambda at, model, session: model,
    "session": lambda at, model, session: session.id,
    "project": lambda at, model, session: session.root or "",
    "owner": lambda at, model, session: session.owner or "",
    "budget": lambda at, model, session: session.labels.get("budget", ""),
    "key": lambda at, model, session: session.labels.get("key", ""),
    "program": lambda at, model, session: session.labels.get("program", ""),
}
LABEL = "label:"
"""With a label's name after it, this groups by that label."""
_SPENDING = ("asked", "settled")


def grouping(name: str) -> Grouping:
    """The grouping of this name. Raises `SetupError` if there is none."""
    if name in GROUPS:
        return GROUPS[name]
    if not (isinstance(name, str) and name.startswith(LABEL) and name != LABEL):
        raise SetupError(f"cannot group by {name!r}: use {', '.join(GROUPS)} or {LABEL}NAME")
    label = name.removeprefix(LABEL)
    return lambda at, model, session: session.labels.get(label, "")


@dataclass
class Total:
    """Money is in micro-dollars."""

    asks: int = 0
    cost: int = 0
    """As providers reported it."""
    up_to: int = 0
    """The worst case of the asks for which they reported nothing, on top of `cost`."""
    unpriced: int = 0
    """How many asks had an unknown price, and so are in neither."""
    usage: Usage = field(default_factory=Usage)
    saved_on_rates: int = 0
    """What cache and batch rates took off list price. Writes that nobody read make it negative."""
    saved_by_clearing: int = 0
    """An estimate of what it would have cost to carry the results that were cleared."""

    @property
    def saved(self) -> int:
        """All that was saved, which can be negative."""
        return self.saved_on_rates + self.saved_by_clearing

    @property
    def savings(self) -> dict[str, int]:
        """The parts of `saved` that are not zero, by what saved them."""
        parts = {"caching and batches": self.saved_on_rates, "clearing": self.saved_by_clearing}
        return {means: amount for means, amount in parts.items() if amount}

    def add(self, fact: Settled) -> None:
        """Count one more ask, with its cost and its tokens."""
        self.asks += 1
        self.unpriced += fact.cost is None
        self.cost += (fact.cost or 0) * fact.confirmed
        self.up_to += (fact.cost or 0) * (not fact.confirmed)
        if fact.usage is not None:
            self.usage += fact.usage
        self.saved_by_clearing += fact.cleared
        if fact.list_cost is not None and fact.cost is not None:
            self.saved_on_rates += fact.list_cost - fact.cost


async def spending(
    journal: Journal,
    by: list[str],
    since: float = 0,
    root: str | None = None,
    caches: CacheWatch | None = None,
    tenancy: Tenancy = ANYONE,
) -> tuple[dict[tuple[str, ...], Total], Total]:
    """The total of each group, and of all. A subagent's asks go to the session above it.

    An ask is recorded in every run around it, and again by an import, always under one id.
    `caches` is shown the entries of the same sessions, which saves reading them twice.
    `tenancy` keeps to the sessions that it picks. Expired sessions count as they did before.
    """
    groupings = [grouping(name) for name in by]
    if "budget" in by:
        groupings[by.index("budget")] = await _by_budget(journal, tenancy.owner)
    groups: dict[tuple[str, ...], Total] = {}
    everything = Total()
    tops: dict[str, About | None] = {}
    seen: set[str] = set()
    unsettled: dict[str, tuple[Total, int | None]] = {}

    def is_wanted(top: About) -> bool:
        return root in (None, top.root) and tenancy.picks(top.tenancy)

    def group_of(at: float, model: str, top: About) -> Total:
        return groups.setdefault(tuple([name(at, model, top) for name in groupings]), Total())

    async for old in journal.expired(since, tenancy.owner):
        seen.add(old.settled.ask)
        gone = About(old.session, "", old.root, None, "expired", 0, 0, old.owner, old.labels)
        if is_wanted(gone):
            for total in (group_of(old.at, old.model, gone), everything):
                total.add(old.settled)
    kinds = _SPENDING if caches is None else KINDS
    async for _, session, (at, fact) in _entries(journal, kinds, since, tenancy.owner):
        if session not in tops:
            top = await _top(journal, session)
            tops[session] = top if top and is_wanted(top) else None
        top = tops[session]
        if top and caches is not None:
            caches.add(session, at, fact)
        if isinstance(fact, Asked) and fact.ask not in seen:
            seen.add(fact.ask)
            if top:
                unsettled[fact.ask] = group_of(at, fact.model, top), fact.held
        elif isinstance(fact, Settled) and fact.ask in unsettled:
            for total in (unsettled.pop(fact.ask)[0], everything):
                total.add(fact)
    for ask, (group, held) in unsettled.items():
        for total in (group, everything):
            total.add(Settled(ask, held, confirmed=False))
    return groups, everything


async def _by_budget(journal: Journal, owner: str | None) -> Grouping:
    """The named budgets that an ask's run began under. An expired session has only its label."""
    runs: dict[str, list[tuple[float, str]]] = {}
    async for _, session, (at, fact) in _entries(journal, ("began",), 0, owner):
        if isinstance(fact, Began):
            names = {each.name for each in (*fact.limits.accounts, *fact.outer.accounts)}
            shown = ", ".join(sorted(name for name in names if not name.startswith(OWN)))
            if shown or session in runs:
                runs.setdefault(session, []).append((at, shown))

    def budget(at: float, model: str, session: About) -> str:
        earlier = (name for began, name in reversed(runs.get(session.id, ())) if began <= at)
        return next(earlier, GROUPS["budget"](at, model, session))

    return budget


async def asks_to_keep(journal: Journal, top: About, family: Sequence[str]) -> list[ExpiredAsk]:
    """What `spending` needs of a session and its subagents, once their entries are gone."""
    asks: dict[str, ExpiredAsk] = {}
    for session in family:
        async for _, _, (at, fact) in journal.scan(_SPENDING, session=session):
            if isinstance(fact, Asked) and fact.ask not in asks:
                asks[fact.ask] = ExpiredAsk(
                    at=at,
                    model=fact.model,
                    settled=Settled(fact.ask, fact.held, confirmed=False),
                    session=top.id,
                    root=top.root,
                    owner=top.owner,
                    labels=dict(top.labels),
                )
            elif isinstance(fact, Settled) and fact.ask in asks:
                figures = replace(fact, reply=None, error=None)
                asks[fact.ask] = replace(asks[fact.ask], settled=figures)
    return list(asks.values())


async def _entries(
    journal: Journal, kinds: Collection[str], since: float, owner: str | None
) -> AsyncIterator[Stored]:
    """One owner's are read session by session, so the others' cost no time."""
    for session in [None] if owner is None else await journal.owned(owner):
        async for stored in journal.scan(kinds, since, session):
            yield stored


async def _top(journal: Journal, session: str) -> About | None:
    about = await journal.about(session)
    return (about and about.parent and await _top(journal, about.parent)) or about
