"""A budget's limits as plain numbers: micro-dollars, seconds and turns. None is no limit."""

from __future__ import annotations

from .messages import Value


class Limits(Value, frozen=True):
    cost: int | None = None
    seconds: float | None = None
    turns: int | None = None

    def over(self, other: Limits) -> Limits:
        """These limits, and the other's wherever these have none."""
        return Limits(
            other.cost if self.cost is None else self.cost,
            other.seconds if self.seconds is None else self.seconds,
            other.turns if self.turns is None else self.turns,
        )
