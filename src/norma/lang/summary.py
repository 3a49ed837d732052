"""What the checker knows of a definition: its type, its effects and its worst-case cost."""

import math
from typing import NamedTuple

from .checker import Checker
from .cost import worst_case
from .notation import amount
from .syntax import Global
from .values import Money


class Summary(NamedTuple):
    name: str
    type: str
    where: list[str]
    effects: list[str]
    cost: str | None
    """None where no bound was found."""

    @classmethod
    def of(cls, target: Global, checker: Checker) -> "Summary":
        text, effects, where = checker.describe(target)
        free = all(effect.startswith(("call", "observe")) for effect in effects)
        worst = 0 if free and target.kind == "define" else worst_case(target)
        cost = None if worst == math.inf else amount(Money(int(worst)))
        return cls(target.name, text, where, effects, cost)

    def __str__(self) -> str:
        lines = [f"{self.name} : {self.type}"]
        lines += [f"  where   {', '.join(self.where)}"] if self.where else []
        lines += [f"  effects {', '.join(self.effects)}"] if self.effects else []
        if self.cost != "$0.00":
            bound = f"at most {self.cost}" if self.cost else "no bound of its own"
            lines.append(f"  cost    {bound}")
        return "\n".join(lines)
