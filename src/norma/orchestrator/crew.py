"""From a provider's name to an agent with one role's rights."""

import dataclasses
import os
import shutil
from collections.abc import AsyncIterator, Callable, Sequence
from contextlib import AsyncExitStack, asynccontextmanager
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any, Literal

from msgspec.structs import asdict

from ..agent.agent import Agent
from ..agent.guest import Guest
from ..agent.toolsets.background import AwaitBackground
from ..agent.toolsets.guides import FolderGuides
from ..agent.toolsets.situation import SituationNotes
from ..budgets.budget import Budget
from ..budgets.ledger import Scope
from ..budgets.prices import Price
from ..core.durations import parse_duration
from ..core.failures import SetupError
from ..core.messages import Json
from ..core.result import Call
from ..core.text import paragraphs
from ..gateway.screening import Approval
from ..models.model import Model
from ..permissions import Deny, Permissions, Sandbox
from ..permissions.paths import literal
from ..system.paths import with_root
from ..tools import Tool, coding_tools
from ..tools.sets import lean_coding_tools
from . import checks, environment
from .checks import CheckCommand, CheckResult
from .project import blocking
from .repository import Repository
from .settings import OrchestratorSettings, Own, Provider, read_meta
from .worktrees import Worktree

Rights = Literal["write", "read", "none"]

_COMMANDS = {
    "opencode_acp": ("opencode", "acp"),
    "codex_acp": ("npx", "-y", "@agentclientprotocol/codex-acp@2.14.1"),
    "claude_code_acp": ("npx", "-y", "@agentclientprotocol/claude-agent-acp@0.117.1"),
    "copilot_acp": ("copilot", "--acp"),
    "gemini_acp": ("gemini", "--acp"),
}
_KEYS = {
    "opencode_acp": "OPENCODE_API_KEY ANTHROPIC_API_KEY OPENAI_API_KEY OPENROUTER_API_KEY",
    "codex_acp": "OPENAI_API_KEY CODEX_API_KEY",
    "claude_code_acp": "ANTHROPIC_API_KEY ANTHROPIC_AUTH_TOKEN CLAUDE_CODE_OAUTH_TOKEN",
    "copilot_acp": "COPILOT_GITHUB_TOKEN GH_TOKEN GITHUB_TOKEN",
    "gemini_acp": "GEMINI_API_KEY GOOGLE_API_KEY GOOGLE_APPLICATION_CREDENTIALS",
}
"""A child gets no secret unless it is named: here, in its `env` or in the permissions'."""
_READERS_TOOLS = ("Read", "LS", "Glob", "Grep", "Bash")
_COPYING_ERRORS = 'exec "${@:2}" 2> >(exec "$0" -a -- "$1" >&2)'


@dataclass(frozen=True)
class CrewSeat:
    """What an agent is to be."""

    provider: str
    """As the config names it. A pool hands its servers and instruction to its members."""
    instruction: str
    rights: Rights
    tools: Sequence[Tool] = ()
    """The task tools that it gets."""
    on_denied: Callable[[Approval], None] = lambda approval: None
    """Told of each approval that Norma's own agent lacks."""


def command_of(provider: Provider) -> list[str]:
    """The command line that starts an ACP provider, with its model filled in."""
    block = provider.acp
    words = [*(block.cmd or _COMMANDS[provider.type]), *block.extra_args]
    if provider.type == "gemini_acp" and block.model and not block.cmd:
        words[2:2] = ["--model", block.model]
    return [word.replace("{{.Model}}", block.model or "") for word in words]


def _installed(program: str, path: str | None = None) -> str:
    """Found here, since the PATH that it starts with may begin in the worktree."""
    if (found := shutil.which(program, path=path)) is None:
        raise SetupError(f"{program} is not installed: install it, or give its path as cmd")
    return str(Path(found).absolute())


async def _deny(approval: Approval) -> Deny:
    return Deny(f"{approval.why}, and nobody is here to give it")


@dataclass
class Crew:
    """Makes the agents for a repository's roles, and says what each may do."""

    repo: Repository
    settings: OrchestratorSettings
    permissions: Permissions
    """The user's own. Each role's rights are cut from them."""
    budget: Budget
    """For each step."""
    journal: str
    system: str
    """The prompt of Norma's own agent where it writes, as it would be in the user's checkout."""
    readers_system: str
    """The same where it only reads. One that has no tools gets neither."""
    make_model: Callable[[Own], Model]
    clearing: bool = True
    """Whether Norma's own agent clears old results."""
    _models: dict[str, Model] = field(default_factory=dict)

    def check(self, name: str, key: str) -> None:
        """Fail now, rather than once for each task, if no member could start."""
        runtime, problems = self.settings.runtime, []
        members = runtime.members(runtime.check(name, key))
        for member in members:
            try:
                if runtime.providers[member].type == "norma":
                    _ = self._model(member).route
                else:
                    self._command(member)
            except SetupError as error:
                problems.append(f"{member}: {error}")
        if len(problems) == len(members):
            raise SetupError(f"{key} cannot start. {'; '.join(problems)}")

    def rights(self, rights: Rights, sandbox: Sandbox | None = None) -> Permissions:
        """The permissions of a role with these rights, cut from the user's own.

        Nobody is asked. A writer reaches the package registries, unless a rule denies them. Git's
        own folder is read-only, since all worktrees share it.
        """
        usual = self.permissions
        mode = usual.mode if usual.mode in ("auto", "bypassPermissions") else "acceptEdits"
        given = usual.sandbox if isinstance(usual.sandbox, Sandbox) else Sandbox()
        sandbox = sandbox or dataclasses.replace(given, writable=())
        writable = [*sandbox.writable, *given.writable, *self.settings.workspace.writable]
        network = sandbox.network or given.network
        allow = [*usual.allow, *(f"Read(./{each})" for each in self.settings.workspace.copy)]
        if rights == "write":
            allow.append("Network(registries)")
        return usual.replace(
            mode=mode if rights == "write" else "plan",
            allow=allow,
            deny=[*usual.deny, *self._walls],
            roots=usual.roots,
            approve=_deny,
            sandbox=usual.sandbox
            and dataclasses.replace(sandbox, network=network, writable=writable),
        )

    def variables(self, root: Path, *, vouched: bool = False) -> dict[str, str]:
        """The variables that make commands in the worktree at `root` use its code.

        Outside the sandbox a model gets none: on its PATH, an `ls` could be one it wrote.
        """
        if vouched or (self.permissions.sandbox and not Sandbox.problem()):
            return environment.variables(self.repo.folder, root)
        return {}

    async def run(
        self, command: CheckCommand, tree: Worktree, sandbox: Sandbox | None = None, *, scope: Scope
    ) -> CheckResult:
        """Run a check, or in its own `sandbox` a command of set-up, with a writer's rights."""
        seconds = parse_duration(self.settings.cli.budgets.check_time)
        permissions = self.rights("write", sandbox)
        env = await blocking(self.variables, tree.path, vouched=command.vouched)
        return await checks.run(command, tree.path, permissions, scope, seconds, env)

    @cached_property
    def _walls(self) -> list[str]:
        """Rules for what lies outside a worktree, where the user's own rules do not reach."""
        root, secrets = self.repo.folder, set()
        if hidden := self.permissions.hidden(root):
            for name in self.repo("ls-files", "-z", "--cached", "--others").split("\0"):
                if name and hidden(f"{root}/{name}") and not name.startswith(".norma/runs/"):
                    places = [*reversed(Path(name).parents[:-1]), Path(name)]
                    secrets.add(next(p for p in places if hidden(str(root / p))))
        rules = [("Edit", self.repo.store), *(("Read", root / each) for each in secrets)]
        return [f"{act}({literal(str(path))})" for act, path in rules]

    def could_have_written(self, seat: CrewSeat, calls: Sequence[Call]) -> bool:
        """Whether a step that made these calls may have changed files.

        A reader that is Norma's own agent can reach files only by a command or a server.
        """
        runtime = self.settings.runtime
        return any(call.name == "Bash" for call in calls) or any(
            runtime.providers[name].type != "norma" or self._servers(name, seat)
            for name in runtime.members(seat.provider)
        )

    @asynccontextmanager
    async def hire(
        self, name: str, seat: CrewSeat, root: Path, errors: Path | None = None
    ) -> AsyncIterator[Guest]:
        """Give the provider `name` as an agent that works in `root`, for the length of a block.

        `errors` is the file for what another program prints to its standard error.
        """
        providers = self.settings.runtime.providers
        provider = providers[name]
        parts = [providers[seat.provider].system_instruction, provider.system_instruction]
        system = "\n\n".join(filter(None, dict.fromkeys([*parts, seat.instruction])))
        async with AsyncExitStack() as stack:
            if provider.type == "norma":
                yield await self._own(name, seat, root, system, stack)
            else:
                yield await self._other(name, seat, root, system, stack, errors)

    async def _own(
        self, name: str, seat: CrewSeat, root: Path, system: str, stack: AsyncExitStack
    ) -> Guest:
        env = await blocking(self.variables, root)
        tools: list[Any] = []
        opening = ""
        if seat.rights == "write":
            tools = [*lean_coding_tools(env), FolderGuides(), AwaitBackground()]
            tools.append(SituationNotes(attended=False))
            opening = self.system
        elif seat.rights == "read":
            usual = coding_tools(env, background=False)
            tools = [*(each for each in usual if each.name in _READERS_TOOLS), FolderGuides()]
            opening = self.readers_system
        if seat.rights != "none" and (servers := self._servers(name, seat)):
            from ..protocols.mcp import Servers

            tools.append(await stack.enter_async_context(Servers({"servers": servers}, root=root)))

        async def deny(approval: Approval) -> Deny:
            seat.on_denied(approval)
            return await _deny(approval)

        return Agent(
            self._model(name),
            system=paragraphs(with_root(opening, self.repo.folder, root), system),
            tools=[*tools, *seat.tools],
            root=root,
            permissions=self.rights(seat.rights).replace(approve=deny),
            budget=self.budget,
            journal=self.journal,
            clearing=self.clearing,
        )

    async def _other(
        self,
        name: str,
        seat: CrewSeat,
        root: Path,
        system: str,
        stack: AsyncExitStack,
        errors: Path | None,
    ) -> Guest:
        from ..protocols.acp import AcpAgent

        provider, servers = self.settings.runtime.providers[name], self._servers(name, seat)
        if seat.tools:
            from .task_server import TaskServer

            server = TaskServer(seat.tools, self.journal)
            servers["norma_tasks"] = await stack.enter_async_context(server.listening())
        keys = [*_KEYS.get(provider.type, "").split(), *self.permissions.env]
        env = {key: os.environ[key] for key in keys if key in os.environ}
        if provider.type == "codex_acp" and env.keys() & _KEYS["codex_acp"].split():
            env["DEFAULT_AUTH_REQUEST"] = '{"methodId": "api-key"}'  # Used if it has no login.
        deny = [*self.permissions.deny]
        if seat.rights == "write" and provider.activates:
            env |= await blocking(environment.variables, self.repo.folder, root, python_only=True)
            deny.append(f"Edit({environment.VENV}/**)")  # Else an `ls` could be one that it wrote.
        agent = AcpAgent(
            self._command(name),
            root=root,
            permissions=self.rights(seat.rights).replace(deny=deny),
            budget=self.budget,
            journal=self.journal,
            env=env | provider.acp.env,
            system=system,
            model=provider.acp.model,
            mode=provider.acp.mode,
            meta=read_meta(provider.acp.meta),
            mcp_servers={"servers": servers},
            price=Price(**asdict(provider.acp.price)) if provider.acp.price else None,
            vouch=provider.acp.vouch,
            network=provider.acp.network,
        )
        if errors:
            copier = _installed("bash"), "-c", _COPYING_ERRORS, _installed("tee"), str(errors)
            agent.wrapper = [*copier]
        return agent

    def _model(self, name: str) -> Model:
        if name not in self._models:
            self._models[name] = self.make_model(
                self.settings.runtime.providers[name].norma or Own()
            )
        return self._models[name]

    def _command(self, name: str) -> list[str]:
        """A relative program is the user's, and never a worktree's copy."""
        provider = self.settings.runtime.providers[name]
        program, *rest = command_of(provider)
        program = str(self.repo.folder / program) if "/" in program else program
        return [_installed(program, provider.acp.env.get("PATH")), *rest]

    def _servers(self, name: str, seat: CrewSeat) -> dict[str, Json]:
        runtime, servers = self.settings.runtime, {}
        providers = runtime.providers[name], runtime.providers[seat.provider]
        for each in (each for provider in providers for each in provider.mcp_servers):
            server = runtime.mcp_servers[each]
            command, *args = (*server.cmd, *server.args) or ("",)
            servers[each] = {
                "type": server.type,
                "command": command,
                "args": args,
                "env": server.env,
                "cwd": server.working_dir,
                "url": server.url,
                "headers": server.headers,
                "literal": True,
            }
        return servers
