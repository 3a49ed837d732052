"""Runs in which something other than a model of ours decides what to call."""

from typing import Any

from ..core.failures import SetupError
from ..models.model import Model


class NoModel(Model):
    """Stands where a gateway wants a model, and refuses to be asked."""

    def __init__(self, name: str) -> None:
        super().__init__("llamacpp:none")
        self.name = name

    async def send(self, *args: Any, **kwargs: Any) -> None:
        raise SetupError(f"{self.name} has no model to ask: name one")
