"""What an agent's permissions come to on this machine, for telling a model or a person."""

from typing import Literal

from ..core.messages import Value


class Situation(Value, frozen=True):
    """The mode, and what commands can reach. `Permissions.situation` gives it."""

    mode: str
    sandboxed: bool
    """Whether commands run in a sandbox. In plan mode that has the project read-only."""
    network: Literal["all", "hosts", "none"]
    """With "hosts", commands reach those in `hosts`, and one that meets another fails. The user is
    then asked about it, unless the mode is dontAsk."""
    hosts: tuple[str, ...] = ()
    """As the allow rules name them, such as "registries" and "*.example.com"."""
