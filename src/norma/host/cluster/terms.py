"""A queue's budget and rules, which bind every worker whatever its own flags say.

The first worker sets them. A later one adds to them what it forbids, and for itself may allow less.
"""

import dataclasses
import os
import sys
from collections.abc import Iterable, Sequence
from typing import Self, TypeVar

from msgspec import Struct
from msgspec.structs import replace

from ...core.limits import DEFAULT_TURNS, Limits
from ...core.money import Money
from ...permissions import Permissions, Sandbox

T = TypeVar("T")

_BYPASS = "bypassPermissions"
_NARROWEST_FIRST = ("plan", "dontAsk", "default", "acceptEdits", "auto", _BYPASS)


class QueueTerms(Struct, frozen=True, omit_defaults=True, forbid_unknown_fields=True):
    """The parts of a `Budget` and of `Permissions` that can be stored."""

    limits: Limits = Limits()
    """The named budgets that every job draws on, and the limits of a job that gives none."""
    mode: str = "default"
    allow: tuple[str, ...] = ()
    deny: tuple[str, ...] = ()
    ask: tuple[str, ...] = ()
    roots: tuple[str, ...] = ()
    env: tuple[str, ...] = ()
    mask: bool = True
    sandbox: bool = True
    network: bool = False
    writable: tuple[str, ...] = ()
    readable: tuple[str, ...] = ()

    @classmethod
    def of(cls, rules: Permissions, limits: Limits) -> Self:
        """The terms that a worker's own settings come to."""
        sandbox = rules.sandbox if isinstance(rules.sandbox, Sandbox) else Sandbox()
        return cls(
            limits=limits,
            mode=rules.mode,
            allow=rules.allow,
            deny=rules.deny,
            ask=rules.ask,
            roots=_texts(rules.roots),
            env=rules.env,
            mask=rules.mask,
            sandbox=bool(rules.sandbox),
            network=sandbox.network,
            writable=_texts(sandbox.writable),
            readable=_texts(sandbox.readable),
        )

    def joined_by(self, worker: "QueueTerms") -> Self:
        """With the named budgets, the deny and ask rules and the limits that they lacked.

        Turns are left as they are: where none are given there is a default, which they could raise.
        """
        return replace(
            self,
            limits=self.limits.over(replace(worker.limits, turns=None)),
            deny=_in_either(self.deny, worker.deny),
            ask=_in_either(self.ask, worker.ask),
        )

    def narrow(self, rules: Permissions) -> Permissions:
        """What both these terms and a worker's own permissions allow."""
        own = QueueTerms.of(rules, Limits())
        allow = _in_both(own.allow, self.allow)
        if self.mode == _BYPASS:
            allow = own.allow
        elif own.mode == _BYPASS:
            allow = self.allow
        return rules.replace(
            mode=min(own.mode, self.mode, key=_NARROWEST_FIRST.index),
            allow=allow,
            deny=_in_either(own.deny, self.deny),
            ask=_in_either(own.ask, self.ask),
            roots=_in_both(own.roots, self.roots),
            env=_in_both(own.env, self.env),
            mask=own.mask or self.mask,
            sandbox=self._narrow_sandbox(rules.sandbox),
        )

    def _narrow_sandbox(self, own: bool | Sandbox) -> bool | Sandbox:
        if not self.sandbox or own is True:
            return own
        if own is False:
            return Sandbox(network=self.network, writable=self.writable, readable=self.readable)
        return dataclasses.replace(
            own,
            network=own.network and self.network,
            writable=_in_both(_texts(own.writable), self.writable),
            readable=_in_both(_texts(own.readable), self.readable),
        )

    def __str__(self) -> str:
        limits = self.limits
        parts = [f"budget {each.name}" for each in limits.accounts] or ["no named budget"]
        if limits.cost is not None:
            parts.append(f"{Money(limits.cost)} a job")
        if limits.seconds is not None:
            parts.append(f"{limits.seconds:g} s a job")
        if limits.turns == sys.maxsize:
            parts.append("no limit on turns")
        elif limits.turns not in (None, DEFAULT_TURNS):
            parts.append(f"{limits.turns} turns a run")
        parts.append(f"{self.mode} mode")
        for name in ("allow", "deny", "ask", "roots", "env", "writable", "readable"):
            if listed := getattr(self, name):
                parts.append(f"{name} {', '.join(listed)}")
        if not self.sandbox:
            parts.append("no sandbox")
        elif self.network:
            parts.append("network")
        return "; ".join(parts)


def _texts(paths: Iterable[str | os.PathLike[str]]) -> tuple[str, ...]:
    return tuple(map(str, paths))


def _in_either(ours: Sequence[T], theirs: Sequence[T]) -> tuple[T, ...]:
    return tuple(dict.fromkeys([*ours, *theirs]))


def _in_both(ours: Sequence[T], theirs: Sequence[T]) -> tuple[T, ...]:
    return tuple(each for each in ours if each in theirs)
