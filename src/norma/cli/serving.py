"""What `norma serve` and `norma worker` share: their log, and draining at a signal."""

from __future__ import annotations

import asyncio
import logging
import signal
import time
from collections.abc import Awaitable, Callable
from typing import TYPE_CHECKING

from ..core.text import one_line, printable
from ..host.jobs import Job

if TYPE_CHECKING:
    from ..host import Host

_REPEAT_SECONDS = 60

_log = logging.getLogger("norma")


def until_drained(host: Host, work: Callable[[], Awaitable[None]]) -> None:
    """Open a host and do `work`, until that returns or a signal has drained the host.

    A second signal ends the grace period.

    Raises:
        KeyboardInterrupt: The first signal was Ctrl-C.
    """
    signals: list[int] = []

    async def main() -> None:
        task = asyncio.current_task()
        assert task is not None
        is_open = False
        stop = asyncio.Event()

        def heard(number: int) -> None:
            signals.append(number)
            if is_open and not stop.is_set():
                stop.set()
            elif not task.cancelling():
                task.cancel()

        for number in (signal.SIGINT, signal.SIGTERM):
            asyncio.get_running_loop().add_signal_handler(number, heard, number)
        async with host:
            is_open = True
            await _work_until(stop, host, work)

    try:
        asyncio.run(main())
    except asyncio.CancelledError:
        if not signals:
            raise
    if signals and signals[0] == signal.SIGINT:
        raise KeyboardInterrupt


async def _work_until(stop: asyncio.Event, host: Host, work: Callable[[], Awaitable[None]]) -> None:
    """The work goes on while the host drains, so that its clients get their results."""
    working = asyncio.ensure_future(work())
    stopped = asyncio.create_task(stop.wait())
    try:
        await asyncio.wait([working, stopped], return_when=asyncio.FIRST_COMPLETED)
        if working.done():
            return working.result()
        _log.info("Stopping once the calls under way have ended. A second signal cuts them off.")
        return await host.drain()
    finally:
        stopped.cancel()
        working.cancel()
        await asyncio.wait([working])


def log_jobs(host: Host) -> None:
    """Log a line whenever one of the host's jobs gets another status."""
    running: set[str] = set()

    def report(job: object) -> None:
        if not isinstance(job, Job) or (job.status == "running" and job.id in running):
            return
        (running.add if job.status == "running" else running.discard)(job.id)
        has_stopped = job.status not in ("queued", "running", "done")
        _log.info("%s %s%s", job.id, job.status, f": {job.error}" * has_stopped)

    host.watch(report)


def start_log(name: str = "") -> None:
    """Send every library's warnings, and Norma's news, to standard error.

    Each is one line, after the time in UTC and the `name`. Only --debug adds tracebacks.
    """
    is_debugging = _log.isEnabledFor(logging.DEBUG)
    handler = logging.StreamHandler()
    handler.setFormatter(_Lines(name, is_debugging))
    if not is_debugging:
        handler.addFilter(_Repeats())
        _log.setLevel(logging.INFO)
    root = logging.getLogger()
    plain = [each for each in root.handlers if type(each) is logging.StreamHandler]
    for each in plain:
        root.removeHandler(each)
    root.addHandler(handler)


class _Lines(logging.Formatter):
    def __init__(self, name: str, with_tracebacks: bool) -> None:
        super().__init__()
        self._name = name
        self._with_tracebacks = with_tracebacks

    def format(self, record: logging.LogRecord) -> str:
        said = record.getMessage()
        error = record.exc_info and record.exc_info[1]
        if error:
            said += f": {type(error).__name__}: {error}"
        when = time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime(record.created))
        line = " ".join(filter(None, [when, self._name, record.levelname, one_line(said, 2000)]))
        if record.exc_info and self._with_tracebacks:
            line += f"\n{self.formatException(record.exc_info)}"
        return printable(line)


class _Repeats(logging.Filter):
    """Drops another library's line if the same place in it has logged within the last minute."""

    def __init__(self) -> None:
        super().__init__()
        self._last: dict[tuple[str, int], float] = {}

    def filter(self, record: logging.LogRecord) -> bool:
        if record.name == _log.name:
            return True
        place = record.pathname, record.lineno
        if record.created < self._last.get(place, 0) + _REPEAT_SECONDS:
            return False
        self._last[place] = record.created
        return True
