"""The sections of the config that the orchestrator reads."""

from typing import Annotated, Literal

import msgspec
from msgspec import Struct

from ..config import Config
from ..config.settings import Count, PriceSettings
from ..core.durations import parse_duration
from ..core.failures import SetupError
from ..core.messages import Json
from ..core.money import Money
from ..core.text import choices

BUILT_IN = "norma"
"""The provider that exists even if the config has none."""


def _not_negative(count: int) -> None:
    if count < 0:
        raise ValueError(f"{count} is too few: give 0 or more")


def _inside(path: str) -> None:
    if not path.strip("./") or path.startswith(("/", "~")) or ".." in path.split("/"):
        raise ValueError(f"{path!r} is not a path inside the project: write it from the root")


def read_meta(text: str) -> Json:
    """JSON, since a config's own values are all text, and an agent may need true or 3."""
    try:
        return msgspec.json.decode(text, type=Json)
    except (ValueError, RecursionError) as error:
        raise ValueError(f"it is not a JSON object ({error}): write one, in '...'") from None


Span = Annotated[str, parse_duration]
Whole = Annotated[int, _not_negative]
ProviderKind = Literal[
    "norma",
    "generic_acp",
    "opencode_acp",
    "codex_acp",
    "claude_code_acp",
    "copilot_acp",
    "gemini_acp",
    "pool",
]


class Own(Struct, frozen=True):
    """The settings of a provider that is Norma's own agent.

    What is left out comes from the top of the config.
    """

    model: str | None = None
    base_url: str | None = None
    price: PriceSettings | None = None
    window: Count | None = None


class Acp(Struct, frozen=True):
    """The settings of a provider that is another program, driven over ACP."""

    model: str | None = None
    mode: str | None = None
    cmd: tuple[str, ...] = ()
    extra_args: tuple[str, ...] = ()
    env: dict[str, str] = {}
    """It gets its vendor's usual key. Pass any other secret here, as in `{MY_KEY: $MY_KEY}`."""
    meta: Annotated[str, read_meta] = "{}"
    """A JSON object in quotes: the `_meta` of each new session, where Codex takes its defaults."""
    activate: bool | None = None
    """Whether an agent that may edit gets the worktree's Python, and is denied edits to `.venv`.

    Left out, all but `generic_acp` do. Leave it off for an agent that is written in Python.
    """
    price: PriceSettings | None = None
    """For a cost limit, if the price table does not know the model."""
    vouch: tuple[str, ...] = ()
    """For a cost limit: what the metering proxy refuses, and adds no cost."""
    network: Literal["private", "open"] | None = None
    """For a cost limit: as `norma cap --network`."""


class PoolSettings(Struct, frozen=True):
    """The providers that a pool tries, in order."""

    members: tuple[str, ...]


class Provider(Struct, frozen=True):
    """An entry of `runtime.providers`: an agent that roles can name.

    Only the block that `type` names is read, so that a profile can change the type.

    Unless `cmd` says otherwise, each type runs:

    - `norma`: Norma's own agent. A provider of this name always exists, with the usual model.
    - `generic_acp`: its `cmd`, in which `{{.Model}}` becomes the model.
    - `opencode_acp`, `copilot_acp` and `gemini_acp`: `opencode acp`, `copilot --acp` and
      `gemini --acp`.
    - `codex_acp`: `@agentclientprotocol/codex-acp`, by `npx`. With no cost limit and no login, it
      saves `OPENAI_API_KEY` as Codex's login.
    - `claude_code_acp`: `@agentclientprotocol/claude-agent-acp`, by `npx`. It needs Node 22.
    - `pool`: each member once, in order, until one answers. The worktree is restored in between.

    Under a cost limit an ACP agent's asks go through the metering proxy, and its step fails if they
    do not. Without one, its cost is unknown.
    """

    type: ProviderKind
    norma: Own | None = None
    generic_acp: Acp | None = None
    opencode_acp: Acp | None = None
    codex_acp: Acp | None = None
    claude_code_acp: Acp | None = None
    copilot_acp: Acp | None = None
    gemini_acp: Acp | None = None
    pool: PoolSettings | None = None
    mcp_servers: tuple[str, ...] = ()
    system_instruction: str = ""

    def __post_init__(self) -> None:
        blocks = [name for name in self.__struct_fields__[1:-2] if getattr(self, name)]
        if blocks and self.type not in blocks:
            raise ValueError(f"its type is {self.type} and its block {blocks[0]}: make them agree")
        if self.type == "generic_acp" and not self.acp.cmd:
            raise ValueError("it has no command: add generic_acp.cmd")
        if self.type == "pool" and not (self.pool and self.pool.members):
            raise ValueError("it has no members: add pool.members")

    @property
    def acp(self) -> Acp:
        """The block that its type names, or the defaults. Only for the ACP types."""
        block: Acp = getattr(self, self.type) or Acp()
        return block

    @property
    def activates(self) -> bool:
        """Whether it gets the worktree's Python when it writes.

        An unknown agent may itself be in Python, and would then run the worktree's code.
        """
        return self.type != "generic_acp" if self.acp.activate is None else self.acp.activate


class McpServer(Struct, frozen=True):
    """An entry of `runtime.mcp_servers`: a command to start, or a URL to reach."""

    type: Literal["stdio", "http", "sse"] = "stdio"
    cmd: tuple[str, ...] = ()
    args: tuple[str, ...] = ()
    env: dict[str, str] = {}
    working_dir: str = "."
    url: str = ""
    headers: dict[str, str] = {}

    def __post_init__(self) -> None:
        if not getattr(self, needed := "cmd" if self.type == "stdio" else "url"):
            raise ValueError(f"a server of type {self.type} needs a {needed}: add it")


class Runtime(Struct, frozen=True):
    """The `runtime` section: the providers and MCP servers, by name."""

    providers: dict[str, Provider] = {}
    mcp_servers: dict[str, McpServer] = {}

    def __post_init__(self) -> None:
        self.providers.setdefault(BUILT_IN, Provider("norma"))
        for name, provider in self.providers.items():
            for server in provider.mcp_servers:
                if server not in self.mcp_servers:
                    hint = choices(server, self.mcp_servers)
                    raise ValueError(f"{name} uses the unknown MCP server {server}: {hint}")
            for member in self.members(name):
                self.check(member, f"providers.{name}.pool.members")
                if self.providers[member].type == "pool":
                    raise ValueError(f"the pool {name} holds the pool {member}: list its members")

    def members(self, name: str) -> list[str]:
        """The providers to try, in order."""
        provider = self.providers[name]
        pool = provider.pool if provider.type == "pool" else None
        return list(dict.fromkeys(pool.members)) if pool else [name]

    def check(self, name: str, key: str) -> str:
        """Give back a provider's name.

        If it is unknown, a `SetupError` blames the setting `key`.
        """
        if name not in self.providers:
            raise SetupError(
                f"{key} names the unknown provider {name}: {choices(name, self.providers)}"
            )
        return name


class Pdca(Struct, frozen=True):
    """The `cli.pdca` section: the name of each role's provider, and when roles are asked."""

    plan: str = BUILT_IN
    do: str = BUILT_IN
    check: str = BUILT_IN
    act: str = BUILT_IN
    ask_every_role: bool = False
    """Whether plan and act are asked even where the task or the verdict settles their answer."""


class Cap(Struct, frozen=True):
    """Limits on money and time, as the config writes them."""

    cost: Annotated[str, Money.parse] | None = None
    time: Span | None = None


class Budgets(Struct, frozen=True):
    """The `cli.budgets` section: limits on tries, steps, checks, each task and the whole loop."""

    max_iterations: Count = 5
    """In one cycle."""
    max_attempts: Count = 2
    """The cycles that one loop gives a failing task, `retry_after` apart."""
    max_replans: Whole = 2
    """How many times a task's replacement may itself be replaced."""
    retry_after: Span = "5s"
    step_time: Span = "30min"
    """For each step, which the top-level `budget` limits too."""
    check_time: Span = "30min"
    """For each check or set-up command."""
    task: Cap = Cap()
    """From the start of each command. `--task-cost` and `--task-time` go over it."""
    loop: Cap = Cap()
    """For the whole command. `--cost` and `--time` go over it."""


class Retention(Struct, frozen=True):
    """Which runs pruning keeps: the last so many, and those of the last so many days."""

    keep_last: Whole | None = None
    keep_days: Whole | None = None


class Cli(Struct, frozen=True):
    """The `cli` section: who takes each PDCA role, the limits, and which runs are kept."""

    pdca: Pdca = Pdca()
    budgets: Budgets = Budgets()
    retention: Retention = Retention()


class WorkspaceSettings(Struct, frozen=True):
    """The `workspace` section: what is copied into each new worktree, and run there first."""

    setup: tuple[str, ...] = ()
    """Commands that make it ready. A failure ends the cycle before any money is spent."""
    copy: tuple[Annotated[str, _inside], ...] = ()
    """Untracked files, folders or patterns to bring from the user's checkout."""
    writable: tuple[str, ...] = ()
    """Further folders that any command may write in, such as a compiler's cache."""
    readable: tuple[str, ...] = ()
    """Credential files that set-up may read."""


class PlannerSettings(Struct, frozen=True):
    """The `planner` section: the provider that the user plans with."""

    provider: str = BUILT_IN


class Role(Struct, frozen=True):
    """A role of the swarm. It takes the tasks that have its `assignee`."""

    assignee: str
    instruction: str
    provider: str | None = None


class SwarmSettings(Struct, frozen=True):
    """The `swarm` section: the roles, and how often a task may change hands."""

    primary_role: str = ""
    default_provider: str = BUILT_IN
    roles: dict[str, Role] = {}
    max_handoffs: Count = 6
    """For each task."""

    def __post_init__(self) -> None:
        if self.roles and self.primary_role not in self.roles:
            hint = choices(self.primary_role, self.roles)
            raise ValueError(f"primary_role {self.primary_role!r} is not a role: {hint}")
        assignees = [role.assignee for role in self.roles.values()]
        if len(set(filter(None, assignees))) < len(assignees):
            raise ValueError("two roles share an assignee, or one has none: give each its own")

    @property
    def primary(self) -> str:
        """Its assignee, or nobody if there is no swarm."""
        return self.roles[self.primary_role].assignee if self.roles else ""


class OrchestratorSettings(Struct, frozen=True):
    """All sections of the config that the orchestrator reads, checked."""

    runtime: Runtime
    cli: Cli
    workspace: WorkspaceSettings
    planner: PlannerSettings
    swarm: SwarmSettings

    @classmethod
    def read(cls, config: Config) -> "OrchestratorSettings":
        """Read the sections from a config, or raise `SetupError`.

        It refuses to go on without settings that were ignored: they may be the limits.
        """
        if config.ignored:
            raise SetupError(
                "this folder's settings are not trusted: read them, then `norma trust`"
            )
        return cls(*(config.section(name, kind) for name, kind in cls.__annotations__.items()))
