"""Whose a session is, and how it is labelled.

The rule: a session's owner is set when it is made, and never changes. Whoever names an owner
reaches only that owner's sessions. Whoever names none is the operator, and reaches them all.
"""

import re
from collections.abc import Mapping
from typing import NamedTuple

from ..core.failures import SetupError, WrongOwner

MAX_LENGTH = 200
MAX_LABELS = 32

_LABEL_NAME = re.compile(r"[\w.-]{1,64}")


class Tenancy(NamedTuple):
    """An owner and labels: those of a session, or those that sessions are picked by."""

    owner: str | None = None
    labels: Mapping[str, str] = {}

    @classmethod
    def of(cls, owner: str | None, labels: Mapping[str, str] | None) -> "Tenancy":
        """From what a user gave. Raises `SetupError` if either cannot be used."""
        if owner is not None:
            check_owner_name(owner)
        if labels is None:
            return cls(owner)
        if not isinstance(labels, Mapping) or len(labels) > MAX_LABELS:
            raise SetupError(f'labels= takes up to {MAX_LABELS} pairs, as in {{"plan": "free"}}')
        for name, value in labels.items():
            if not (isinstance(name, str) and _LABEL_NAME.fullmatch(name)):
                raise SetupError(
                    f"{name!r} cannot name a label: use up to 64 letters, digits and . _ -"
                )
            _check_line(f"the label {name}", value)
        return cls(owner, dict(labels))

    def picks(self, other: "Tenancy") -> bool:
        """Whether the other has this owner, if there is one, and all of these labels."""
        return self.owner in (None, other.owner) and self.labels.items() <= other.labels.items()

    def check(self, session: str, found: "Tenancy | None") -> None:
        """Raise `WrongOwner` unless it may use a session that is `found` so. None is no session."""
        if found is not None and self.owner not in (None, found.owner):
            raise WrongOwner(f"session {session!r} is not this owner's: use another id")

    def over(self, found: "Tenancy | None") -> "Tenancy":
        """What a session has once it is claimed with this. New labels join its old ones."""
        if found is None:
            return self
        return Tenancy(found.owner or self.owner, {**found.labels, **self.labels})


ANYONE = Tenancy()


def check_owner_name(owner: object) -> None:
    """Raise `SetupError` unless this can be an owner."""
    _check_line("an owner", owner)


def _check_line(what: str, text: object) -> None:
    if not (isinstance(text, str) and 0 < len(text) <= MAX_LENGTH and text.isprintable()):
        raise SetupError(f"{what} is a str of 1 to {MAX_LENGTH} characters on a line, not {text!r}")
