"""A budget's limits as plain numbers: micro-dollars, seconds and turns. None is no limit."""

from __future__ import annotations

from msgspec.structs import replace

from .messages import Value

DEFAULT_TURNS = 200
"""For a run, with its subagents, that is given no limit on turns."""
OWN = "~"
"""Starts the name of a budget that Norma made for itself. Lists leave those out."""
EACH_OWNER = "{owner}"
"""As a part of a budget's name, it gives each session's owner a budget of their own."""
PERIODS = ("hour", "day", "week", "month")


class Account(Value, frozen=True):
    """A named budget, as a program speaks of it."""

    name: str
    cost: int | None = None
    per: str = ""
    place: str = ""
    """A digest of its journal's address, if that was given. The address may hold a password."""
    owner: str = ""
    """Whose it is, once `for_owner` has put them into its name."""

    @property
    def lacks_owner(self) -> bool:
        """Whether its name still has `EACH_OWNER` in it."""
        return not self.owner and EACH_OWNER in self.name

    def for_owner(self, owner: str | None) -> Account:
        """With the owner in place of `EACH_OWNER`, quoted so that a slash makes no new level."""
        if owner is None or not self.lacks_owner:
            return self
        part = owner.replace("%", "%25").replace("/", "%2F")
        return replace(self, name=self.name.replace(EACH_OWNER, part), owner=owner)

    @property
    def family(self) -> str:
        """The topmost budget that it draws on."""
        return self.name.partition("/")[0]

    @property
    def drawn_on(self) -> list[str]:
        """Its own name, and those of the budgets that may be above it."""
        parts = self.name.split("/")
        return ["/".join(parts[: n + 1]) for n in range(len(parts))]


class Limits(Value, frozen=True):
    """The most micro-dollars, seconds and turns allowed, and the named budgets to draw on."""

    cost: int | None = None
    seconds: float | None = None
    turns: int | None = None
    accounts: tuple[Account, ...] = ()

    def over(self, other: Limits) -> Limits:
        """These limits, and the other's wherever these have none."""
        return Limits(
            other.cost if self.cost is None else self.cost,
            other.seconds if self.seconds is None else self.seconds,
            other.turns if self.turns is None else self.turns,
            tuple({each.name: each for each in other.accounts + self.accounts}.values()),
        )

    def within(self, other: Limits) -> Limits:
        """The lower of each limit, and the named budgets of both."""
        ours, theirs = self.over(other), other.over(self)
        return Limits(
            ours.cost and theirs.cost and min(ours.cost, theirs.cost),
            ours.seconds and theirs.seconds and min(ours.seconds, theirs.seconds),
            ours.turns and theirs.turns and min(ours.turns, theirs.turns),
            ours.accounts,
        )
