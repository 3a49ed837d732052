"""Running any program behind the proxy, as one run in the journal."""

import asyncio
import os
import signal
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path

from ...agent.agent import Agent
from ...agent.runner import Job, Runner
from ...budgets.bounds import Bound, reserve
from ...budgets.budget import Budget
from ...budgets.prices import Worst
from ...core.failures import Failure
from ...core.messages import user_message
from ...core.text import clean
from ...gateway.gateway import Gateway
from ...system.processes import Attached
from ..child import require_program
from ..modelless import NoModel
from .pricing import Rates
from .server import Proxy, Shift

_GRACE = 2
_NOTHING = Bound(Worst(0, 0), 0, 0)


class ProgramFailed(Failure):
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


class Program(Runner):
    """Its arguments may hold secrets, so the journal gets only its name."""

    def __init__(
        self,
        argv: Sequence[str],
        env: Mapping[str, str],
        rates: Rates,
        budget: Budget,
        journal: str,
    ) -> None:
        require_program(argv[0], Path.cwd(), env)
        self.name = clean(Path(argv[0]).name)
        self.proxy, self._argv, self._env = Proxy(env, rates), argv, env
        self.shift: Shift | None = None
        agent = Agent(NoModel(f"cap:{self.name}"), journal=journal)
        job = Job(user_message(f"norma cap -- {self.name}"), budget=budget, scope_name="the cap")
        super().__init__(agent.session(), job)

    async def converse(self, gateway: Gateway, turns: int) -> None:
        assert self.job.prompt is not None
        await self.mailbox.submit(self.job.prompt)
        # A budget's name that is wrong should fail before the program starts.
        await (await reserve(gateway.scope, _NOTHING)).settle(0)
        self.shift = shift = Shift(gateway)
        process = None
        async with self.proxy.listening() as proxy:
            argv = list(map(proxy.upstreams.masked, self._argv))
            env = {**self._env, **proxy.variables}
            try:
                async with proxy.shift(shift):
                    process = Attached(argv, cwd=Path(), env=env)
                    with _passing_signals(process):
                        await process.wait()
            finally:
                if process is not None:
                    await process.stop(_GRACE)
        if shift.over_budget is not None:
            raise shift.over_budget
        if code := process.exit.result():
            raise ProgramFailed(self.name, code)
