"""Which hosts a session's commands may reach just now, and which they have been refused."""

from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from ..permissions import Action, Decision, Permissions, Touches
from ..permissions.findings import private_refusal
from ..system.addresses import HostPort

MAX_REFUSED = 10
"""Hosts in one note or question. A command that still needs others then fails again."""


class Decider(NamedTuple):
    """The permissions of an agent, or of one above it, with the rules granted along the way."""

    permissions: Permissions
    rules: tuple[str, ...]
    root: Path


def reaching(target: HostPort) -> Action:
    """A command's connection to a host, as the rules see it."""
    return Action("Network", False, touches=Touches(host=target))


class HostAccess:
    """A session's one. The gateway keeps it up to date, and the proxy asks it from its thread."""

    def __init__(self) -> None:
        self.deciders: Sequence[Decider] = ()
        """From the top agent down. Each must allow a host."""
        self.answers: dict[HostPort, bool] = {}
        """What the user has said, so that no host is asked about twice."""
        self._refused: dict[HostPort, Decision] = {}

    def decide(self, target: HostPort) -> Decision:
        """The strictest of the deciders' verdicts, unless the user has answered it."""
        decisions = [
            each.judge(reaching(target), root, rules) for each, rules, root in self.deciders
        ]
        decision = min(decisions, key=lambda each: each.openness)
        if decision.verdict != "ask" or target not in self.answers:
            return decision
        if self.answers[target]:
            return Decision("allow", "the user allowed it")
        return Decision("deny", f"the user did not allow {target.host}")

    def refusal(self, target: HostPort) -> str | None:
        """Why a command may not reach a host, which is then noted as refused. None if it may."""
        decision = self.decide(target)
        if decision.verdict == "allow":
            return None
        self._note(target, decision)
        return f"refused by the sandbox: {decision.why}"

    def may_be_private(self, target: str) -> bool:
        """Whether the address guard is lifted for a `host:port`."""
        permissions, rules, root = self.deciders[0]
        found = HostPort.of(f"//{target}")
        return found is not None and permissions.opens_private(found, root, rules)

    def note_private(self, target: HostPort) -> None:
        """Note that the address guard refused a host."""
        self._note(target, Decision("deny", private_refusal(target)))

    def has_refused(self) -> bool:
        """Whether `take_refused` would give any."""
        return bool(self._refused)

    def take_refused(self) -> dict[HostPort, Decision]:
        """The hosts that were refused since this was last called, each with the reason."""
        refused, self._refused = self._refused, {}
        return refused

    def _note(self, target: HostPort, decision: Decision) -> None:
        if len(self._refused) < MAX_REFUSED:
            self._refused[target] = decision
