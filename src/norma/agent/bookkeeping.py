"""What an agent can say and do about all of its journal: lists, spend, erasure and expiry."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from datetime import datetime, timedelta
from typing import TYPE_CHECKING, Any, overload

from ..budgets.alerts import BudgetState
from ..budgets.budget import Budget
from ..core.messages import Json, Usage, plain
from ..core.money import Money
from ..journal.owners import Tenancy, check_owner_name
from ..journal.store import About
from .harness import Harness

if TYPE_CHECKING:
    from ..journal.database import Database
    from ..journal.spending import Total


@dataclass(frozen=True)
class SpendTotal:
    """What a group of asks came to."""

    cost: Money
    """`unconfirmed` included. It is unknown if the price of any of them was."""
    unconfirmed: Money
    asks: int
    usage: Usage

    def to_dict(self) -> Json:
        """As plain data, for a web framework or `json.dumps`. Money is in dollars."""
        made: Json = plain(self)
        return made


class Bookkeeping(Harness):
    """The methods of an agent that reach across sessions, whichever agent ran those."""

    async def sessions(
        self,
        *,
        owner: str | None = None,
        labels: Mapping[str, str] | None = None,
        limit: int | None = None,
    ) -> list[About]:
        """The journal's sessions, the last used first. Those of subagents are left out.

        Each has `id`, `title`, `status`, `created`, `updated`, `owner` and `labels`.

        Args:
            owner: Only this owner's.
            labels: Only those that have all of these.
            limit: The most to give.
        """
        return await self.journal.sessions(tenancy=Tenancy.of(owner, labels), limit=limit)

    @overload
    async def spending(
        self,
        by: str,
        *,
        owner: str | None = None,
        labels: Mapping[str, str] | None = None,
        since: datetime | None = None,
    ) -> dict[str, SpendTotal]: ...
    @overload
    async def spending(
        self,
        by: tuple[str, ...],
        *,
        owner: str | None = None,
        labels: Mapping[str, str] | None = None,
        since: datetime | None = None,
    ) -> dict[tuple[str, ...], SpendTotal]: ...
    async def spending(
        self,
        by: str | tuple[str, ...],
        *,
        owner: str | None = None,
        labels: Mapping[str, str] | None = None,
        since: datetime | None = None,
    ) -> dict[Any, SpendTotal]:
        """What the journal's sessions have spent, expired ones included, in groups.

        Args:
            by: "owner", "label:NAME", "day", "model", "session" or "project"; or a tuple of those,
                which makes each key a tuple. Asks with no such owner or label are under "".
            owner: Only this owner's.
            labels: Only sessions that have all of these.
            since: Only asks from this time on.

        Raises:
            SetupError: There is no such grouping.
        """
        from ..journal.spending import spending

        names = [by] if isinstance(by, str) else list(by)
        start = since.timestamp() if since else 0
        groups, _ = await spending(self.journal, names, start, tenancy=Tenancy.of(owner, labels))
        if isinstance(by, str):
            return {key: _in_money(total) for (key,), total in groups.items()}
        return {key: _in_money(total) for key, total in groups.items()}

    async def budgets(self, name: str = "", *, owner: str | None = None) -> list[BudgetState]:
        """Where named budgets stand, in order of name. One that was never drawn on is not there.

        Args:
            name: Only this one, and those below it.
            owner: Only those that were named with "{owner}" for this owner.
        """
        from ..budgets.named import states

        if owner is not None:
            check_owner_name(owner)
        found = [each for base in self._budget_homes() for each in await states(base, name, owner)]
        return sorted(found, key=lambda state: state.name)

    async def erase(self, *, owner: str) -> int:
        """Erase an owner for good: their sessions, the record of their spend, and their budgets.

        The spend of their expired sessions goes too. Like `budgets`, it looks for budgets in the
        agent's journal, and in that of the agent's own budget.

        Returns:
            How many sessions there were, not counting subagents'.

        Raises:
            SessionBusy: One of their sessions is in a run. Nothing is erased.
        """
        from ..budgets.named import erase_owner

        check_owner_name(owner)
        async with self.erasing():
            return await erase_owner(self.journal, owner, self._budget_homes())

    async def expire(
        self,
        older_than: str | timedelta,
        *,
        owner: str | None = None,
        labels: Mapping[str, str] | None = None,
    ) -> int:
        """Erase the sessions that have not been used for a time, and keep what they spent.

        Of each ask, its time, model, tokens and cost are kept, with the session's id, project,
        owner and labels. Paused sessions go too.

        Args:
            older_than: A `timedelta`, or text such as "90 days".
            owner: Only this owner's.
            labels: Only those that have all of these.

        Returns:
            How many went. One that is in a run stays, as does a workflow that waits.
        """
        from ..journal.erasing import expire, time_ago

        before = time_ago(older_than)
        async with self.erasing():
            return await expire(self.journal, before, Tenancy.of(owner, labels))

    def _budget_homes(self) -> list[Database]:
        """The databases in which its runs' named budgets are."""
        from ..budgets.named import homes

        own = self.budget.limits.accounts if isinstance(self.budget, Budget) else ()
        return homes(self.journal, own)


def _in_money(total: Total) -> SpendTotal:
    cost = None if total.unpriced else total.cost + total.up_to
    return SpendTotal(Money(cost), Money(total.up_to), total.asks, total.usage)
