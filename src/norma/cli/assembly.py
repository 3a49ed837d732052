"""The command line's agent, put together from flags, config and the project's own files.

The model comes from `--model`, the config, or the first of the providers' key variables that is
set. If that is OpenAI's, `OPENAI_MODEL` may name the model. `NORMA_MODEL`, `NORMA_PROVIDER`,
`NORMA_BASE_URL` and `NORMA_API_KEY` stand for their flags. A bare name with `--base-url` speaks
Chat Completions. The limit on turns includes those of subagents.

The agent has memory and skills once a folder `memory` or `skills` exists, in `.norma` or beside the
user's own config file. Copy, Mkdir, Monitor, Move, TaskList and sleep are deferred: the model sees
their names, and fetches a schema when it needs one.

It is given each `AGENTS.md` from the project's root down to the current folder. A folder with none
gives its `CLAUDE.md` or `.claude/CLAUDE.md`. Any other folder's file follows once a call names
something there, unless a deny rule hides it or it is below `node_modules`, `vendor` or a virtual
environment.

It is told the mode, the sandbox, the hosts that commands reach and whether anyone is there, and
again when one changes. These notes join the conversation, so the cache holds. It is also told that
a prompt is withdrawn, if a new one follows a run that was cancelled, crashed or had no reply.
"""

from __future__ import annotations

import dataclasses
import math
import os
import shlex
import shutil
import sys
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import click
import msgspec

import norma

from ..agent.agent import Agent
from ..agent.toolsets.guides import FolderGuides, guide_in, quoted, read_prompt
from ..agent.toolsets.situation import SituationNotes
from ..agent.toolsets.subagents import EXPLORER, Subagents
from ..budgets.budget import Budget
from ..budgets.prices import Price
from ..catalog.providers import CHOSEN_BY_KEY, default_model
from ..config import Config, find_project, load_config
from ..config.files import project_root
from ..config.load import provider_of
from ..core.failures import SetupError
from ..core.limits import DEFAULT_TURNS
from ..core.text import printable
from ..journal.opening import usual_place
from ..models.model import Model
from ..models.routes import PRESETS
from ..models.settings import Guards
from ..permissions import Permissions, Sandbox
from ..permissions.anchoring import anchored, with_enclosing_rules
from ..permissions.repository import find_repository
from ..protocols.mcp import mcp_toolsets
from ..system.paths import Paths
from ..tools import Context, todo_tool, web_search
from ..tools.sets import lean_coding_tools

_CODER = """\
You are a coding agent at work in the project at {root}, on {platform}.
Look before you change: find and read the code that matters, and follow its conventions. Make \
the smallest change that does the job, then run the tests. If a call is denied, do not look \
for a way around it; say what you needed. End with a short, honest account of what you did and \
what is left."""
_READER = "You are at work in the project at {root}, on {platform}."
_STARTED_IN = """\
The user is in the folder {folder}, and may name files from there. Your own paths and commands \
start from the project's root."""


@dataclass(frozen=True)
class Flags:
    """What `options.agent_options` collects. Each goes over the config."""

    model: str | None = None
    provider: str | None = None
    base_url: str | None = None
    api_key: str | None = None
    price: str | None = None
    window: int | None = None
    root: str | None = None
    profile: str | None = None
    config_dir: str | None = None
    trust: bool = False
    journal: str | None = None
    system: str | None = None
    mode: str | None = None
    yes: bool = False
    allow: tuple[str, ...] = ()
    deny: tuple[str, ...] = ()
    env: tuple[str, ...] = ()
    network: bool = False
    provider_search: bool = False
    search_at_most: str | None = None
    cost: str | None = None
    budget: str | None = None
    time: str | None = None
    max_turns: int | None = None
    settings_only: bool = False
    """Not a flag: the command runs no agent, so it needs no keys and no MCP servers."""

    @classmethod
    def of(cls, **given: Any) -> Flags:
        """A command's own flags, over those that came before its name."""
        context = click.get_current_context(silent=True)
        layers = [context.find_root().params if context else {}, given]
        names = {field.name for field in dataclasses.fields(cls)}
        flags: dict[str, Any] = {}
        for name, value in (item for layer in layers for item in layer.items()):
            if name in ("allow", "deny", "env"):
                flags[name] = tuple(dict.fromkeys([*flags.get(name, ()), *value]))
            elif name in names and value is not None and value is not False:
                flags[name] = value
        return cls(**flags)

    @cached_property
    def project(self) -> Path:
        """The folder that `--dir` names, or else the project that the command is run in."""
        return project_root(self.root) if self.root else find_project()

    @property
    def start(self) -> Path:
        """The folder that the paths and commands of flags start from."""
        return self.project if self.root else project_root(".")

    def typed_rules(self, rules: Sequence[str], *, restricts: bool) -> tuple[str, ...]:
        """A flag's rules, as they must be written to mean the same from the project's root."""
        if self.start == self.project:
            return tuple(rules)
        return tuple(anchored(rules, self.start, restricts=restricts))

    def typed_commands(self, commands: Sequence[str]) -> tuple[str, ...]:
        """A flag's commands, as they must be written to do the same from the project's root."""
        if self.start == self.project:
            return tuple(commands)
        folder = shlex.quote(f"./{self.start.relative_to(self.project)}")
        return tuple(f"cd {folder} || exit; {each}" if each.strip() else each for each in commands)

    @cached_property
    def config(self) -> Config:
        """Reading it tells the user what was ignored, and applies a trusted `.env`."""
        config = load_config(
            self.project,
            profile=self.profile,
            config_dir=self.config_dir,
            trust=self.trust,
            settings_only=self.settings_only,
            model=self.model and self._full_name(self.model),
        )
        for line in config.ignored:
            click.echo(printable(line), err=True)
        for name, value in config.env.items():
            os.environ.setdefault(name, value)
        return config

    def _full_name(self, name: str) -> str:
        provider = self.provider or os.environ.get("NORMA_PROVIDER")
        if name.partition(":")[0].lower() in PRESETS and ":" in name and not self.provider:
            return name
        if provider:
            return name if name.startswith(f"{provider}:") else f"{provider}:{name}"
        family = provider_of(name.partition(":")[0]) or ("openai" if self.base_url else "")
        return f"{family}:{name}" if family else name

    def make_model(self) -> Model:
        """Make the model that the flags or the config name, or else one whose key is set.

        Raises:
            SetupError: There is no such model, or a setting is wrong.
        """
        config = self.config
        price = Price(**msgspec.structs.asdict(config.price)) if config.price else None
        options = _given(config.options)
        options["guards"] = Guards(**_given(config.options.guards))
        return Model(
            self._full_name(config.model or self._model_from_keys()),
            base_url=self.base_url or config.base_url,
            api_key=self.api_key or os.environ.get("NORMA_API_KEY"),
            price=read_price(self.price) if self.price else price,
            window=self.window if self.window is not None else config.window,
            **options,
        )

    def _model_from_keys(self) -> str:
        for provider in CHOSEN_BY_KEY:
            has_key = any(map(os.environ.get, PRESETS[provider].key_variables))
            is_named = self.provider == provider
            if (has_key and self.provider is None) or (is_named and (has_key or self.api_key)):
                chosen = provider == "openai" and os.environ.get("OPENAI_MODEL", "").strip()
                if chosen:
                    return f"openai:{chosen.removeprefix('openai:')}"
                return default_model(provider)
        raise SetupError(
            "no model is set: export ANTHROPIC_API_KEY or OPENAI_API_KEY, pass --model "
            "provider:name, or put `model:` in .norma/config.yaml"
        )

    def make_budget(self) -> Budget:
        """Lay the flags' limits over the config's, with `DEFAULT_TURNS` if neither sets turns."""
        usual = self.config.budget
        budget = Budget(cost=usual.cost, time=usual.time, turns=usual.turns or DEFAULT_TURNS)
        budget.limits = self.given_budget().limits.over(budget.limits)
        return budget

    def given_budget(self) -> Budget:
        """Only what the flags say, which is all that changes a resumed run's limits."""
        if (turns := self.max_turns) is not None and turns < 0:
            raise SetupError(f"--max-turns {turns} is not a limit: give 1 or more, or 0 for none")
        cost = None if self.cost is None else _unexpanded(self.cost)
        budget = Budget(cost=cost, time=self.time, turns=math.inf if turns == 0 else turns)
        budget.limits = budget.limits.over(Budget(name=self.budget).limits)
        return budget

    def make_permissions(
        self, approve: Callable[..., Any] | None = None, *, usual_mode: str = "default"
    ) -> Permissions:
        """The config's and the flags' rules. `usual_mode` is for when neither names a mode."""
        usual = self.config.permissions
        if self.yes and self.mode not in (None, "bypassPermissions"):
            raise SetupError(f"--yes and --mode {self.mode} disagree: give one of them")
        network = bool(self.network or usual.network)
        permissions = Permissions(
            "bypassPermissions" if self.yes else self.mode or usual.mode or usual_mode,
            allow=(*usual.allow, *self.typed_rules(self.allow, restricts=False)),
            deny=(*usual.deny, *self.typed_rules(self.deny, restricts=True)),
            ask=usual.ask,
            roots=usual.roots,
            approve=approve,
            sandbox=usual.sandbox is not False
            and Sandbox(network=network, writable=usual.writable, readable=usual.readable),
            env=(*usual.env, *self.env),
        )
        return with_enclosing_rules(permissions, self.config)

    @property
    def usual_mode(self) -> str:
        """The mode of the coding agent where none is named.

        It is `auto` in a git repository on Linux, if the sandbox works: commands are then held to
        the project, and a rewind can take back what they do to it.
        """
        if sys.platform != "linux" or self.config.permissions.sandbox is False:
            return "default"
        repository = find_repository(self.config.root)
        if repository is None or Path.home().resolve().is_relative_to(self.config.root):
            return "default"
        return "default" if Sandbox.problem() or not shutil.which("git") else "auto"

    def journal_place(self) -> str:
        """Give the journal's path or URL: the flag's, the config's, or else the usual one."""
        return self.journal or self.config.journal or usual_place()

    def system_prompt(self, root: Path | None = None, *, writes: bool = True) -> str:
        """Write the system prompt, followed by the project's instructions that apply.

        Args:
            root: The folder that the agent works in, if it is not the project's.
            writes: Whether the agent is to change the project, and is told how.

        Raises:
            SetupError: One of those files, or that of `--system`, is unreadable or too long.
        """
        config, root = self.config, (root or self.config.root).resolve()
        usual = config.system or (_CODER if writes else _READER).format(
            root=root, platform=sys.platform
        )
        parts = [read_prompt(Path(self.system)) if self.system else usual]
        folders = self._folders_to_start() if root == config.root else [root]
        guides = filter(None, (guide_in(folder, root) for folder in folders))
        parts += [quoted(guide, root) for guide in guides]
        if root == config.root != self.start:
            parts.append(_STARTED_IN.format(folder=self.start.relative_to(root)))
        return "\n\n".join(parts)

    def _folders_to_start(self) -> list[Path]:
        """From the outermost project down to the folder that the command was run in."""
        root = self.config.root
        below = [each for each in reversed(self.start.parents) if each.is_relative_to(root)]
        return list(dict.fromkeys([*self.config.enclosing, *below, self.start]))

    def _system_by_root(self) -> Callable[[Context[Any]], str]:
        """For jobs, each of which has its own workspace."""
        self.system_prompt()  # A file that cannot be read would fail every one of them.
        return lambda context: self.system_prompt(context.root)

    def _knowledge(self) -> list[Any]:
        """Memory and skills where their folders exist, and MCP servers, which skills may lock."""
        own, project = Paths("norma").config, self.config.root / ".norma"
        servers, memory = mcp_toolsets(self.config), None
        if (project / "memory").is_dir() or (own / "memory").is_dir():
            memory = norma.Memory(project / "memory", personal=own / "memory")
        folders = [each for each in (own / "skills", project / "skills") if each.is_dir()]
        skills = [norma.Skills(*folders, tools=servers, memory=memory)] if folders else servers
        return [*skills, *([] if memory is None else [memory])]

    def settings(
        self, approve: Callable[..., Any] | None = None, *, usual_mode: str = "default"
    ) -> dict[str, Any]:
        """Where, and within what limits, any command's agent or host works."""
        return {
            "root": self.config.root,
            "budget": self.make_budget(),
            "permissions": self.make_permissions(approve, usual_mode=usual_mode),
            "journal": self.journal_place(),
        }

    def host_settings(self, *, has_guest: bool = True) -> dict[str, Any]:
        """`settings`, for a host. Nobody watches its jobs, so they may edit unasked.

        The further tools are its guest's alone: an editor has its own, and a project's servers
        may list this host.
        """
        further = [*self._further_tools(), *mcp_toolsets(self.config)] if has_guest else []
        own = {"system": self._system_by_root(), "guest_tools": further, "commands": True}
        own["clearing"] = self.config.clearing is not False
        return self.settings(usual_mode="acceptEdits") | own

    def make_agent(
        self,
        approve: Callable[..., Any] | None = None,
        tools: Sequence[Any] = (),
        also_deny: Sequence[str] = (),
        *,
        attended: bool = True,
        **more: Any,
    ) -> Agent:
        """The usual coding agent, with `tools` on top of the usual ones.

        The paths in `also_deny` start from the project's root. Unless it is `attended`, the model
        is told that nobody will answer.
        """
        tools = [*tools, *self._knowledge(), SituationNotes(attended=attended)]
        if self.provider_search or self.search_at_most:
            search = web_search(at_most=self.search_at_most and _unexpanded(self.search_at_most))
            tools = [search, *(each for each in tools if getattr(each, "name", "") != search.name)]
        settings = self.settings(approve, usual_mode=self.usual_mode)
        permissions = settings["permissions"]
        denied = list(dict.fromkeys([*permissions.deny, *also_deny]))
        settings["permissions"] = permissions.replace(deny=denied)
        if permissions.mode == "auto" and (problem := Sandbox.problem()):
            click.echo(f"Auto mode allows no command without a rule here. {problem}", err=True)
        return Agent(
            self.make_model(),
            system=self.system_prompt(),
            tools=[*lean_coding_tools(), *self._further_tools(), *tools],
            clearing=self.config.clearing is not False,
            **settings,
            **more,
        )

    def _further_tools(self) -> list[Any]:
        guides = FolderGuides(known=self._folders_to_start())
        return [todo_tool, Subagents({"explore": EXPLORER}), guides]


def _given(settings: msgspec.Struct) -> dict[str, Any]:
    return {k: v for k, v in msgspec.structs.asdict(settings).items() if v is not None}


def _unexpanded(cost: str) -> str:
    """The shell takes the $0 of an unquoted $0.50 for its own name, and makes it "bash.50"."""
    shell, _, cents = cost.rpartition(".")
    return f"0.{cents}" if shell.endswith("sh") and cents.isdigit() else cost


def read_price(text: str) -> Price:
    """Read `--price`, which is dollars a million tokens in and out, as in "3,15" or "$3/$15".

    Raises:
        SetupError: The text is not two such numbers.
    """
    try:
        input, output = map(float, text.replace("$", "").replace("/", ",").split(","))
    except ValueError:
        raise SetupError(
            f"--price {text!r} is not a price: give dollars a million tokens in and out, as in 3,15"
        ) from None
    return Price(input, output)
