"""`AcpAgent`: another program works the run, inside Norma's limits, rules and journal."""

from __future__ import annotations

import importlib
import os
import shlex
from collections.abc import Mapping, Sequence
from contextlib import AbstractAsyncContextManager, nullcontext
from pathlib import Path
from typing import TYPE_CHECKING, Any

from ...agent.base_agent import BaseAgent
from ...agent.run.active import ActiveRun
from ...budgets.budget import Budget
from ...budgets.ledger import Scope
from ...budgets.prices import Price
from ...core.failures import SetupError
from ...core.messages import Json
from ...gateway.gateway import Gateway
from ...permissions import Permissions
from ...system.processes import child_environment
from ...system.threads import in_thread
from ..extras import require
from ..mcp.config import ServerEntry, ServersSource, read_servers
from .reading import UNCLEAR

if TYPE_CHECKING:
    from ...agent.agent import Agent
    from ...agent.guest import Guest


async def _converse(run: ActiveRun, agent: AcpAgent) -> Any:
    """Pass the prompt to the agent's program, and record what it does."""
    await in_thread(importlib.import_module, "acp")  # It takes about a second.
    from .dialogue import Dialogue
    from .link import Launch
    from .recorder import Recorder

    gateway, is_capped = run.gateway, run.gateway.scope.capped
    if run.request.prompt is not None:
        await run.mailbox.submit(run.request.prompt)
    recorder = Recorder(gateway, metered=is_capped)
    tries = run.request.tries or agent.tries
    dialogue = Dialogue(gateway, run.mailbox, recorder, agent.system, run.request.answer, tries)
    async with _proxy(agent, gateway) if is_capped else nullcontext({}) as variables:
        env = child_environment({**agent.env, **variables})
        return await dialogue.run(
            Launch(agent.program, agent.argv, agent.root, env, **agent.choices)
        )


def _proxy(agent: AcpAgent, gateway: Gateway) -> AbstractAsyncContextManager[Mapping[str, str]]:
    """It gives the variables that send the agent's asks through the metering proxy."""
    from ..proxy.meter import metered
    from ..proxy.pricing import ANY_MODEL, Rates

    prices = {ANY_MODEL: agent.price} if isinstance(agent.price, Price) else agent.price
    return metered(child_environment(agent.env), Rates(prices or {}), gateway)


def _for_a_guest(permissions: Permissions) -> Permissions:
    """Its commands run outside our sandbox, and a call that hides its aim may break any rule."""
    ask = [*permissions.ask, UNCLEAR] if permissions.deny or permissions.ask else []
    return permissions.replace(sandbox=False, ask=ask)


class AcpAgent(BaseAgent):
    """Any ACP agent, such as `AcpAgent("opencode acp")`, used as one would use an `Agent`."""

    can_pause = False
    narrow = staticmethod(_for_a_guest)

    def __init__(
        self,
        command: str | Sequence[str | os.PathLike[str]],
        *,
        root: str | os.PathLike[str] = ".",
        permissions: Permissions | None = None,
        budget: Budget | Scope | None = None,
        journal: str | os.PathLike[str] | None = None,
        env: Mapping[str, str] | None = None,
        system: str = "",
        model: str | None = None,
        mode: str | None = None,
        mcp_servers: ServersSource | None = None,
        auth: str | None = None,
        meta: Json | None = None,
        price: Price | Mapping[str, Price] | None = None,
    ) -> None:
        require("acp")
        self.argv = _words(command)
        self.program = Path(self.argv[0]).name
        name = f"acp:{self.program}{f'/{model}' if model else ''}"
        super().__init__(name, root=root, permissions=permissions, budget=budget, journal=journal)
        self.equipment.system = system  # A batch reuses an answer only under the same one.
        self.env, self.system, self.price = dict(env or {}), system, price
        servers = _servers(mcp_servers or {}, {**os.environ, **self.env}, self.root)
        self.choices: Json = {
            "model": model,
            "mode": mode,
            "servers": servers,
            "auth": auth,
            "meta": meta,
        }

    def __repr__(self) -> str:
        return f"<AcpAgent {self.name}>"

    async def drive(self, run: ActiveRun) -> Any:
        """Have its program do the run's work."""
        return await _converse(run, self)


def _words(command: str | Sequence[str | os.PathLike[str]]) -> list[str]:
    try:
        words = (
            shlex.split(command) if isinstance(command, str) else [os.fspath(w) for w in command]
        )
    except (ValueError, TypeError) as error:
        raise SetupError(f"{command!r} is not a command: {error}") from None
    if not words:
        raise SetupError('name the command that starts the agent, such as "opencode acp"')
    return words


def _servers(
    source: ServersSource, variables: Mapping[str, str], root: Path
) -> dict[str, ServerEntry]:
    servers, _ = read_servers(source)
    for name, server in servers.items():
        if not isinstance(server, ServerEntry):
            raise SetupError(f"another program cannot reach {name!r}: give a command or a url")
    return {name: server.expanded(variables, root) for name, server in servers.items()}


if TYPE_CHECKING:

    def _both_are_guests(ours: Agent, theirs: AcpAgent) -> tuple[Guest, Guest]:
        return ours, theirs
