"""A queue's depth, age and workers, as OpenTelemetry gauges of the global meter provider."""

import functools
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial

from opentelemetry import metrics
from opentelemetry.metrics import CallbackOptions, Observation

from ...core.failures import JournalError
from ...journal.postgres.journal import PostgresJournal
from ...system.threads import run_blocking
from .status import QueueStatus, queue_status

_QUEUE = "norma.queue"

_reported: list[tuple[PostgresJournal, str]] = []


@contextmanager
def reporting(journal: PostgresJournal, queue: str) -> Iterator[None]:
    """Report a queue during a block. The database is read only when a reader collects."""
    _make_gauges()
    _reported.append((journal, queue))
    try:
        yield
    finally:
        _reported.remove((journal, queue))


@functools.cache
def _make_gauges() -> None:
    """Once, as a meter keeps only the first callbacks of an instrument."""
    meter = metrics.get_meter("norma")
    for name, observe, unit, description in (
        ("jobs", _jobs, "{job}", "Jobs by status, except those that are done or cancelled."),
        ("age", _age, "s", "How long the queued job that is longest due has waited."),
        ("workers", _workers, "{worker}", "Living workers."),
        ("paused", _paused, "1", "1 while the queue is paused."),
    ):
        callback = partial(_observed, observe)
        meter.create_observable_gauge(f"{_QUEUE}.{name}", [callback], unit, description)


def _observed(
    observe: Callable[[QueueStatus], list[Observation]], options: CallbackOptions
) -> Iterator[Observation]:
    for journal, queue in set(_reported):
        try:
            found = run_blocking(journal.look(partial(queue_status, name=queue)))
        except JournalError:  # A gap in the figures is truer than old ones.
            continue
        yield from observe(found)


def _jobs(queue: QueueStatus) -> list[Observation]:
    return [
        Observation(count, {_QUEUE: queue.name, "norma.job.status": status})
        for status, count in queue.jobs.items()
    ]


def _age(queue: QueueStatus) -> list[Observation]:
    return [Observation(queue.age, {_QUEUE: queue.name})]


def _workers(queue: QueueStatus) -> list[Observation]:
    return [Observation(len(queue.workers), {_QUEUE: queue.name})]


def _paused(queue: QueueStatus) -> list[Observation]:
    return [Observation(int(queue.pause is not None), {_QUEUE: queue.name})]
