"""`AcpAgent`: another program works the run, inside Norma's limits, rules and journal."""

from __future__ import annotations

import importlib
import os
import shlex
from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from ...agent.base_agent import BaseAgent
from ...agent.run.active import ActiveRun
from ...budgets.budget import Budget
from ...budgets.ledger import Scope
from ...budgets.prices import Price
from ...core.failures import SetupError
from ...core.messages import Json
from ...models.extras import merged
from ...permissions import Permissions
from ...system.processes import child_environment
from ...system.threads import in_thread
from ..child import require_program
from ..extras import require
from ..mcp.config import ServerEntry, ServersSource, read_servers
from .reading import UNCLEAR

if TYPE_CHECKING:
    from ...agent.agent import Agent
    from ...agent.guest import Guest
    from ..proxy.launch import CommandToCap
    from ..proxy.network import NetworkKind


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
    env = child_environment(agent.env)
    launch = Launch(agent.program, [*agent.wrapper, *agent.argv], agent.root, env, **agent.choices)
    if not is_capped:
        return await dialogue.run(launch)
    from ..proxy.meter import metered

    require_program(agent.argv[0], agent.root, env)
    async with metered(_to_cap(agent, env), gateway) as proxied:
        behind_proxy = replace(
            launch,
            argv=[*agent.wrapper, *proxied.argv],
            env=env | proxied.variables,
            meta=merged(launch.meta or {}, proxied.meta),
        )
        return await dialogue.run(behind_proxy)


def _to_cap(agent: AcpAgent, env: Mapping[str, str]) -> CommandToCap:
    from ..proxy.launch import CommandToCap
    from ..proxy.pricing import ANY_MODEL, Rates

    prices = {ANY_MODEL: agent.price} if isinstance(agent.price, Price) else agent.price
    rates = Rates(prices or {}, vouched=agent.vouched)
    return CommandToCap(agent.argv, env, agent.root, rates, agent.network)


def _for_a_guest(permissions: Permissions) -> Permissions:
    """Its commands run outside our sandbox, and a call that hides its aim may break any rule."""
    ask = [*permissions.ask, UNCLEAR] if permissions.deny or permissions.ask else []
    return permissions.replace(sandbox=False, ask=ask)


class AcpAgent(BaseAgent):
    """Any ACP agent, such as `AcpAgent("opencode acp")`, used as one would use an `Agent`.

    Code that takes either can use the type `norma.agent.guest.Guest`. `run` ends the program with
    the run, while a session keeps it until the session closes. A program that is new to a session
    is first sent the conversation so far, as text.

    Its calls are named Read, Grep, Edit, Delete, Move, Bash, WebFetch or Unclear. A turn lasts
    until none of its calls is open, and the agent is cancelled when it starts one too many. A
    cancelled agent is killed if it has not ended its turn in two seconds. A message of over 64 MB
    or 2 million JSON values fails the run.

    Under a cost limit it runs behind the metering proxy, to which the last three settings apply.
    The run then also fails if a reply was cut, or if the agent's last ask with tools failed.

    Args:
        command: What starts the agent.
        root: The folder that it works in.
        permissions: These decide its permission requests, and its requests for files.
        budget: Limits for each run, or an open scope that its runs share.
        journal: Where its runs are recorded.
        env: More variables. Those of yours that are named like a secret are not inherited, so
            pass its key here.
        system: Text to put before the first prompt.
        model: One of the agent's own ids for a model.
        mode: One of the agent's own ids for a mode.
        mcp_servers: Servers for it to use, in the usual JSON.
        auth: The id of one of its ways to log in.
        meta: The `_meta` for `session/new`.
        price: That of all models, or of each by its name, over the price table.
        vouch: The names of fields, tools and paths that the proxy refuses, and that add no cost.
        network: "private" or "open", as for `norma cap --network`.
    """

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
        vouch: Collection[str] = (),
        network: NetworkKind | None = None,
    ) -> None:
        require("acp")
        if network not in (None, "private", "open"):
            raise SetupError(f'network= is "private" or "open", not {network!r}')
        self.vouched = (vouch,) if isinstance(vouch, str) else tuple(vouch)
        self.network = network
        self.wrapper: list[str] = []
        """The words of a program that starts the agent's, if there is one."""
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
