"""Running a program where it can neither stall the page nor use up its memory."""

import asyncio
import sys
from contextlib import suppress
from subprocess import DEVNULL, PIPE

import msgspec

from ...system.processes import child_environment
from .findings import Fault, Findings

MAX_SOURCE = 256 << 10
SECONDS = 10


class Runner:
    def __init__(self) -> None:
        self._turn = asyncio.Semaphore(2)

    async def run(self, source: bytes) -> Findings:
        async with self._turn:
            # With -P, no file in the current folder is imported in place of a module.
            worker = await asyncio.create_subprocess_exec(
                sys.executable, "-P", "-m", f"{__package__}.worker",
                stdin=PIPE, stdout=PIPE, stderr=DEVNULL, env=child_environment(),
            )  # fmt: skip
            try:
                async with asyncio.timeout(SECONDS):
                    report, _ = await worker.communicate(source)
            except TimeoutError:
                return _stopped(f"the program was stopped after {SECONDS} seconds")
            finally:
                with suppress(ProcessLookupError):
                    worker.kill()
                await worker.wait()
        if worker.returncode:
            return _stopped("the program's process died, perhaps for want of memory")
        return msgspec.json.decode(report, type=Findings)


def _stopped(why: str) -> Findings:
    return Findings([Fault("limit", why)])
