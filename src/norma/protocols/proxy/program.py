"""Running any program behind the proxy, as one run in the journal."""

import asyncio
import os
import signal
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from ...agent.harness import Harness
from ...agent.run.active import ActiveRun
from ...agent.run.request import RunRequest
from ...budgets.bounds import NOTHING, reserve
from ...budgets.budget import Budget
from ...core.failures import Failure, SetupError
from ...core.messages import user_message
from ...core.result import Result
from ...core.text import clean, printable
from ...journal.owners import MAX_LENGTH, Tenancy
from ...system.processes import Attached
from ..child import require_program
from .launch import CommandToCap, ProxiedCommand
from .metered import MeteredRun

_GRACE = 2


class ProgramExited(Failure):
    """The capped program ended with an exit `code` other than 0."""

    def __init__(self, name: str, code: int) -> None:
        super().__init__(f"{name} exited with code {code}")
        self.code = code


@contextmanager
def _passing_signals(process: Attached) -> Iterator[None]:
    """What a signal means is up to the program. A terminal sends it its own."""
    loop, typed = asyncio.get_running_loop(), (signal.SIGINT, signal.SIGQUIT)
    at_terminal = any(map(os.isatty, (0, 1, 2)))
    numbers = [
        number
        for number in (*typed, signal.SIGTERM, signal.SIGHUP)
        if signal.getsignal(number) != signal.SIG_IGN  # As under nohup.
    ]
    for number in numbers:
        loop.add_signal_handler(
            number, process.tell, 0 if at_terminal and number in typed else number
        )
    try:
        yield
    finally:
        for number in numbers:
            loop.remove_signal_handler(number)


class CappedProgram:
    """A program run under a cap. Its arguments may hold secrets, so only its name is recorded."""

    def __init__(
        self, command: CommandToCap, budget: Budget, journal: str, say: Callable[[str], object]
    ) -> None:
        """`say` is told what the user should know before the program starts."""
        require_program(command.argv[0], command.cwd, command.env)
        self.name = clean(Path(command.argv[0]).name)
        self.metered: MeteredRun | None = None
        self.proxied: ProxiedCommand | None = None
        self._command = command
        self._budget = budget
        self._say = say
        self._harness = Harness(f"cap:{self.name}", journal=journal)

    async def run(self) -> Result[Any]:
        """Run it to its end.

        Raises:
            OverBudget: The cap refused an ask or cut a reply, or a reply billed more than was held.
            ProgramExited: It failed for another reason.
        """
        labels = {"program": printable(self.name)[:MAX_LENGTH]}
        tenancy = Tenancy(labels=labels)
        request = RunRequest(budget=self._budget, scope_name="the cap", tenancy=tenancy)
        session = self._harness.journal.new_id()
        return await ActiveRun(self._harness, session, request).work(self._drive)

    async def _drive(self, run: ActiveRun) -> None:
        gateway, command = run.gateway, self._command
        await run.mailbox.submit(user_message(f"norma cap -- {self.name}"))
        # A budget's name that is wrong should fail before the program starts.
        await (await reserve(gateway.scope, NOTHING)).settle(0)
        metered = MeteredRun(gateway)
        process = None
        async with command.proxied() as proxied:
            self._introduce(proxied)
            self.metered, self.proxied = metered, proxied
            env = {**command.env, **proxied.variables}
            try:
                async with proxied.proxy.metered(metered):
                    process = Attached(proxied.argv, cwd=command.cwd, env=env)
                    with _passing_signals(process):
                        await process.wait()
            finally:
                if process is not None:
                    await process.stop(_GRACE)
        if metered.short_of_money is not None:
            raise metered.short_of_money
        if code := process.exit.result():
            raise ProgramExited(self.name, code)

    def _introduce(self, proxied: ProxiedCommand) -> None:
        if withheld := ", ".join(proxied.proxy.upstreams.withheld):
            self._say(f"{self.name} does not get {withheld}, whose use would not be metered")
        if problem := proxied.network.not_private:
            if self._command.network == "private":
                raise SetupError(f"{problem}: give --network open")
            self._say(f"only connections that heed HTTPS_PROXY are checked, since {problem}")
