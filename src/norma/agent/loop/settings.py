"""The settings of an `Agent` that say how its loop goes."""

from dataclasses import dataclass

from ...gateway.gateway import Gateway
from ...models.request import Setup
from ..context.compaction import Compactor
from ..context.window import Keeper, Strategy


@dataclass(frozen=True)
class LoopSettings:
    """How the loop goes. `Agent` describes each."""

    compaction: bool | Strategy = True
    stop_when_stuck: bool = True
    wrap_up: str | None = None
    clearing: bool = True

    def keeper(self, gateway: Gateway, setup: Setup) -> Keeper:
        """What keeps one run's conversation inside the window."""
        if isinstance(self.compaction, bool):
            return Compactor(gateway, setup, self.compaction)
        return self.compaction.keeper(gateway, setup)
