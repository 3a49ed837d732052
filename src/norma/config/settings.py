"""What a config file may say.

A relative path starts at the project's root. `$NAME` and `${NAME}` are filled from the environment
everywhere but in `system`: write `$$` for a dollar sign before a letter. A file, `.env` too, may be
up to 1 MiB, and 8 MiB with its aliases and variables filled in. Values may nest 32 deep.
"""

import math
from typing import Annotated, Any, Literal

from msgspec import Struct

from ..core.durations import parse_duration
from ..core.money import Money


def _positive(count: int) -> None:
    if count < 1:
        raise ValueError(f"{count} is too few: give 1 or more")


def _rate(dollars: float) -> None:
    if not 0 <= dollars < math.inf:
        raise ValueError(f"{dollars} is not a price: give dollars a million tokens")


Count = Annotated[int, _positive]
Rate = Annotated[float, _rate]
Mode = Literal["default", "acceptEdits", "plan", "dontAsk", "auto", "bypassPermissions"]


class PriceSettings(Struct, frozen=True):
    """The `price` block, in dollars a million tokens."""

    input: Rate
    output: Rate
    cache_read: Rate | None = None
    cache_write: Rate | None = None


class GuardSettings(Struct, frozen=True):
    """The `options.guards` block: the fields of `Guards`. None keeps a guard's default."""

    first_token: Count | None = None
    stall: Count | None = None
    reasoning: Count | None = None
    repetition: bool | None = None
    leaked_calls: bool | None = None
    truncation: bool | None = None


class ModelBlock(Struct, frozen=True):
    """The `options` block: those options of `Model` that a file can give, under the same names."""

    max_tokens: Count | None = None
    temperature: float | None = None
    top_p: float | None = None
    effort: str | None = None
    thinking: bool | None = None
    cache: bool | Literal["always", "long", "short"] | None = None
    retries: int | None = None
    fallback: str | None = None
    headers: dict[str, str] | None = None
    proxy: str | None = None
    ca_file: str | None = None
    region: str | None = None
    project: str | None = None
    guards: GuardSettings = GuardSettings()


class BudgetSettings(Struct, frozen=True):
    """The `budget` block. Cost and time are checked, but stay text as they were written."""

    cost: Annotated[str, Money.parse] | None = None
    time: Annotated[str, parse_duration] | None = None
    turns: Count | None = None


class PermissionSettings(Struct, frozen=True):
    """The `permissions` block: the mode, the rules, and what sandboxed commands may reach."""

    mode: Mode | None = None
    allow: tuple[str, ...] = ()
    deny: tuple[str, ...] = ()
    ask: tuple[str, ...] = ()
    roots: tuple[str, ...] = ()
    """Further folders that count as the project."""
    sandbox: bool | None = None
    network: bool | None = None
    """Whether sandboxed commands get the whole network."""
    writable: tuple[str, ...] = ()
    readable: tuple[str, ...] = ()
    env: tuple[str, ...] = ()
    """The names of further variables that commands get."""


class ConfigSettings(Struct, frozen=True):
    """What every command reads. None means that nothing set it."""

    model: str | None = None
    """Such as `anthropic:claude-sonnet-5-6`."""
    base_url: str | None = None
    """The model's address, if that is not the provider's own."""
    price: PriceSettings | None = None
    window: Count | None = None
    """The context window, in tokens."""
    options: ModelBlock = ModelBlock()
    clearing: bool | None = None
    """False keeps old results in the conversation, wherever Norma's own agent runs."""
    system: str | None = None
    """The text of the system prompt."""
    journal: str | None = None
    """Where sessions are recorded."""
    budget: BudgetSettings = BudgetSettings()
    """The limits of each run."""
    permissions: PermissionSettings = PermissionSettings()


class Profile(ConfigSettings, frozen=True):
    """Adds the sections, whose types are given by the packages that read them.

    A name added here is at once known to files, profiles, trust and `Config.section`.
    """

    runtime: Any = None
    cli: Any = None
    lang: Any = None
    planner: Any = None
    swarm: Any = None
    workspace: Any = None


class ConfigFile(Profile, frozen=True):
    """All that one file may say: its own settings and sections, and its named profiles."""

    profiles: dict[str, Profile] = {}


SECTIONS = Profile.__struct_fields__[len(ConfigSettings.__struct_fields__) :]

ADDING = tuple(
    ("permissions", name)
    for name in ("allow", "deny", "ask", "roots", "writable", "readable", "env")
)
"""Lists that grow from one file to the next, so that none can drop another's rules."""
