"""From whatever is given as a guest to the agent that works its runs."""

import dataclasses
import inspect
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from ..agent.agent import Agent
from ..agent.base_agent import BaseAgent
from ..config.load import provider_of
from ..core.failures import SetupError
from ..core.messages import Json
from ..gateway.hooks import Hooks
from ..journal.opening import open_journal
from ..models.model import Model
from .function_guest import FunctionGuest, GuestFunction


@dataclass(frozen=True)
class Seat:
    """What the host gives to a function that makes a guest, which is an `Agent` or an `AcpAgent`.

    A guest that drops the host's rules, journal or hooks raises `SetupError`. An `AcpAgent` takes
    no hooks, so a host that has any refuses it.
    """

    settings: dict[str, Any]
    """`root`, `permissions`, `budget`, `journal`, and any `system` and `hooks`, to be passed on."""
    tools: Sequence[Any]
    """The host's tools and `guest_tools`."""
    mcp_servers: Json
    """The host's own, if it listens. A run with narrower rules than the host's gets none."""
    model: str
    """What the run asked for, if anything."""
    clearing: bool = True
    """For an `Agent`: whether the host lets old results be cleared."""


GuestSetting = Model | str | GuestFunction | Callable[[Seat], BaseAgent]


def takes_a_seat(guest: object) -> bool:
    """Whether this is a function that makes a guest. An async function is itself the guest."""
    either = guest, type(guest).__call__
    return callable(guest) and not any(map(inspect.iscoroutinefunction, either))


def seated(guest: Any, seat: Seat) -> BaseAgent:
    """The agent that works a guest's runs.

    Raises:
        SetupError: It would escape the host's rules.
    """
    if guest is None:
        raise SetupError("this host has no guest, so it only serves tools: give it a model")
    if isinstance(guest, Model | str):
        model = _model(Model.of(guest), seat.model)
        return Agent(model, tools=seat.tools, clearing=seat.clearing, **seat.settings)
    if callable(guest) and not takes_a_seat(guest):
        return FunctionGuest(guest, tools=seat.tools, **seat.settings)
    return _made(guest, seat)


def _model(usual: Model, name: str) -> Model:
    """A price and a window belong to one model, and the other settings to its provider."""
    if not name:
        return usual
    named = Model(name)
    if named.name == usual.name:
        return usual
    if provider_of(named.name) != provider_of(usual.name):
        return named
    return Model(name, **vars(dataclasses.replace(usual.settings, price=None, window=None)))


def _made(guest: Any, seat: Seat) -> BaseAgent:
    settings = dict(seat.settings)
    try:
        made = guest(seat) if callable(guest) else None
    except TypeError as error:
        taken = ", ".join(f"{name}=" for name in settings)
        raise SetupError(
            f"the guest could not be made ({error}): it must take the host's {taken}, or the host "
            "be given none of what it cannot take"
        ) from error
    if not (
        isinstance(made, BaseAgent)
        and made.permissions is settings["permissions"]
        and made.journal is open_journal(settings["journal"])
    ):
        raise SetupError(
            "a guest is a model, an async function of the run, or a function that passes on the "
            'host\'s settings, as in lambda seat: AcpAgent("opencode acp", **seat.settings)'
        )
    for point, hooks in Hooks(settings.get("hooks", {})).at.items():
        if any(hook not in made.equipment.hooks.at.get(point, ()) for hook in hooks):
            raise SetupError(f"the guest drops the host's {point} hook: pass on **seat.settings")
    if callable(getattr(made, "system", "")):
        raise SetupError("another program takes the host's system= as text, not as a function")
    return made
