"""The runs that pay for the service's requests: one for each key and program, in each copy."""

import asyncio
import logging
import time
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass, field
from typing import cast

from ....agent.harness import Harness
from ....agent.run.active import ActiveRun
from ....agent.run.request import RunRequest
from ....budgets.budget import Budget
from ....core.failures import JournalError, SetupError
from ....core.messages import user_message
from ....journal.database import Database
from ....journal.owners import MAX_LENGTH, Tenancy
from ....journal.store import Journal
from ... import log
from ...kept import Kept
from ..metered import MeteredRun
from .keys import KeysThings, KeyStore, ServiceKey
from .webhook import Webhook

_IDLE_SECONDS = 600
_LONGEST_SECONDS = 86_400
"""A run ends after a day, so that its session can expire."""
_MOST_PROGRAMS = 16
"""For one key at a time. Their names are whatever its holder sends."""
_CLOSE_SECONDS = 30


@dataclass(eq=False)
class _Payer:
    run: Kept[MeteredRun]
    opened: float = field(default_factory=time.monotonic)
    used: float = field(default_factory=time.monotonic)
    requests: int = 0


class Payers:
    """Opens a run when a key's program first asks, and ends it once that has gone quiet."""

    def __init__(self, journal: Journal, webhook: Webhook | None) -> None:
        self._harness = Harness("proxy", journal=journal)
        self._base = cast(Database, journal)
        self._webhook = webhook
        self._current: dict[ServiceKey, dict[str, _Payer]] = {}
        self._all: set[_Payer] = set()
        """Also those that take no more requests."""

    @asynccontextmanager
    async def paying(self, key: ServiceKey, program: str) -> AsyncIterator[MeteredRun]:
        """The run for one request. Raises a `Failure` if none can be opened."""
        programs = self._current.setdefault(key, {})
        if program not in programs and len(programs) >= _MOST_PROGRAMS:
            program = "other"
        payer = programs.get(program)
        if payer is None or payer.run.over:
            payer = programs[program] = _Payer(Kept(lambda: self._opened(key, program), self))
            self._all.add(payer)
        payer.requests += 1
        try:
            metered = await payer.run.get()
            try:
                yield metered
            finally:
                if not _report(key, metered) and programs.get(program) is payer:
                    del programs[program]
        finally:
            payer.requests -= 1
            payer.used = time.monotonic()

    def in_flight(self, key: ServiceKey | None = None) -> int:
        """How many requests are under way, for one key or for all."""
        payers = self._all if key is None else self._current.get(key, {}).values()
        return sum(payer.requests for payer in payers)

    async def tidy(self) -> None:
        """End the runs that are no longer needed."""
        now = time.monotonic()
        for key, programs in list(self._current.items()):
            for program, payer in list(programs.items()):
                is_idle = not payer.requests and now - payer.used > _IDLE_SECONDS
                if is_idle or now - payer.opened > _LONGEST_SECONDS:
                    del programs[program]
            if not programs:
                del self._current[key]
        current = {payer for programs in self._current.values() for payer in programs.values()}
        for payer in self._all - current:
            if not payer.requests and (payer.run.over or not (await payer.run.get()).batches):
                await payer.run.close(_CLOSE_SECONDS)
                self._all.discard(payer)

    async def close(self) -> None:
        """End every run. What is still in flight is cut off, and counts as up to its hold."""
        await asyncio.gather(*(payer.run.close(_CLOSE_SECONDS) for payer in self._all))

    @asynccontextmanager
    async def _opened(self, key: ServiceKey, program: str) -> AsyncIterator[MeteredRun]:
        budget = Budget(name=key.budget)
        budget.alerts = self._webhook.alerts(key.budget) if self._webhook else ()
        labels = {"key": key.name, "program": program, "budget": key.budget[:MAX_LENGTH]}
        request = RunRequest(budget=budget, tenancy=Tenancy(labels=labels))
        run = ActiveRun(self._harness, self._harness.journal.new_id(), request)

        def stop_at_overrun() -> None:
            if metered.overrun is not None and not stopping:
                stopping.append(metered.finish(self._stop(key, str(metered.overrun))))

        stopping: list[asyncio.Task[None]] = []
        async with run.claimed(), run.opened() as gateway:
            await run.mailbox.submit(user_message(f"norma proxy: {key.name}, {program}"))
            stored = KeysThings(self._base, key.name)
            metered = MeteredRun(gateway, stop_at_overrun, stored, key.check_model)
            try:
                yield metered
            finally:
                await metered.close(0)

    async def _stop(self, key: ServiceKey, why: str) -> None:
        log.warning("the key %s is suspended, because %s", key.name, why)
        with suppress(JournalError):
            await KeyStore(self._base).set_stopped(key.name, why)


def _report(key: ServiceKey, metered: MeteredRun) -> bool:
    """Log what has become of a run's requests, and say whether it can take more."""
    is_sound = metered.overrun is None
    for refusal in metered.refusals.values():
        is_fault = not isinstance(refusal, SetupError)
        log.log(logging.ERROR if is_fault else logging.INFO, "%s: refused: %s", key.name, refusal)
        is_sound = is_sound and not is_fault
    for line in (*metered.remarks, *filter(None, [metered.cut])):
        log.info("%s: %s", key.name, line)
    metered.refusals.clear()
    metered.remarks.clear()
    metered.cut = None
    return is_sound
