"""A mode and rules, and the order in which they decide."""

import dataclasses
import os
import sys
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import cache, lru_cache
from pathlib import Path
from typing import TYPE_CHECKING, Any

from ..core.failures import SetupError
from ..core.text import choices
from ..system.addresses import HostPort
from .actions import Action, Decision, Grants, Touches
from .findings import Findings, RuleSet
from .masking import Secrets
from .paths import real, slashed
from .placeholders import Placeholders
from .project import ProjectPaths
from .rules import Rule, parse_all
from .sandbox import Sandbox, SandboxLaunch, SandboxView
from .secret_files import SecretFiles, is_secret_file
from .situation import Situation
from .tool_names import check_against

if TYPE_CHECKING:
    from .registries import Registries

MODES = ("default", "acceptEdits", "plan", "auto", "dontAsk", "bypassPermissions")

_CONFINED_TOOLS = ("Bash", "Monitor", "shell_open", "shell_send")
"""Those known to run their commands through `confine`. A tool of the user's might not."""

_UNTIL_EXIT = Placeholders()


def _listed(name: str, given: Any) -> tuple[Any, ...]:
    if isinstance(given, str | os.PathLike):
        return (given,)
    if isinstance(given, Mapping) or not isinstance(given, Iterable):
        raise SetupError(f"{name}={given!r} is not a list: write {name}=[...]")
    return tuple(given)


@cache
def _shell_findings() -> type[Findings]:
    """Loaded on first use, as an agent without a shell has no need to compile its patterns."""
    from .commands import ShellFindings

    return ShellFindings


class Permissions:
    """What an agent may do unasked, what it must ask about, and what it may never do.

    A deny rule holds in every mode. So does the refusal of a write to `.norma`, `.git/hooks`,
    `.git/config` or the journal; of recursive removal, `chmod` or `chown` of `/`, a system folder
    or the home folder; of formatting or writing to a disk; and of a fork bomb. Next, a call is
    asked about if an ask rule matches it, or if part of it cannot be known and a deny or ask rule
    might match.

    Args:
        mode: Decides on what no rule covers: `default`, `acceptEdits`, `plan`, `auto`, `dontAsk` or
            `bypassPermissions`.
        allow: Rules for calls that run unasked, such as `Bash(pytest:*)`.
        deny: Rules for calls that never run.
        ask: Rules for calls that need approval.
        roots: Further folders that count as the project.
        approve: A sync or async function of a call that needs approval. It returns a bool, an
            `Allow` or a `Deny`. Without one, such a call pauses the run.
        sandbox: Whether commands are sandboxed where the machine can do that, or a `Sandbox` that
            opens more to them.
        env: Names of further variables that commands get, verify commands too.
        mask: Whether known secret values are masked in results.

    Raises:
        SetupError: A rule or a setting cannot be used. The message gives its fix.
    """

    def __init__(
        self,
        mode: str = "default",
        *,
        allow: Iterable[str] = (),
        deny: Iterable[str] = (),
        ask: Iterable[str] = (),
        roots: Iterable[str | os.PathLike[str]] = (),
        approve: Callable[..., Any] | None = None,
        sandbox: bool | Sandbox = True,
        env: Iterable[str] = (),
        mask: bool = True,
    ) -> None:
        self.mode = mode
        self._rules = RuleSet(
            allow=parse_all(_listed("allow", allow)),
            deny=parse_all(_listed("deny", deny), restricts=True),
            ask=parse_all(_listed("ask", ask), restricts=True),
        )
        self._roots = _listed("roots", roots)
        if not all(isinstance(each, str | os.PathLike) for each in self._roots):
            raise SetupError(f"roots={roots!r} is not a list of folders: give each as a path")
        if approve is not None and not callable(approve):
            raise SetupError(f"approve={approve!r} is not a function: give one that takes a call")
        if not isinstance(sandbox, bool | Sandbox):
            raise SetupError(
                f"sandbox={sandbox!r} is not understood: give True, False or Sandbox()"
            )
        self.env: tuple[str, ...] = _listed("env", env)
        """Variables that commands get, although they look secret or the sandbox lists none such."""
        if not all(str(each).isidentifier() for each in self.env):
            raise SetupError("env takes the names of variables, without their values")
        if not isinstance(mask, bool):
            raise SetupError(f"mask={mask!r} is not understood: give True or False")
        self.mask = mask
        """Whether known secret values are masked in results."""
        self.approve = approve
        self.sandbox = sandbox
        self._projects: dict[Path, ProjectPaths] = {}

    @property
    def mode(self) -> str:
        """Which of `MODES` decides on the calls that no rule covers."""
        return self._mode

    @mode.setter
    def mode(self, mode: str) -> None:
        if mode not in MODES:
            raise SetupError(f"{mode!r} is not a permission mode: {choices(str(mode), MODES)}")
        self._mode = mode
        self._plain: dict[tuple[Action, tuple[str, ...]], Decision] = {}

    @property
    def allow(self) -> tuple[str, ...]:
        """The text of the rules that let a call run unasked."""
        return tuple(rule.text for rule in self._rules.allow)

    @property
    def deny(self) -> tuple[str, ...]:
        """The text of the rules that refuse a call in every mode."""
        return tuple(rule.text for rule in self._rules.deny)

    @property
    def ask(self) -> tuple[str, ...]:
        """The text of the rules that make a call need approval."""
        return tuple(rule.text for rule in self._rules.ask)

    @property
    def restricted_hosts(self) -> list[str]:
        """The hosts, each with its subdomains, that deny and ask rules name. "*" stands for all."""
        rules = [rule for rule in self._rules.deny + self._rules.ask if rule.kind == "url"]
        return [(rule.host or "*").removeprefix("*.") for rule in rules]

    @property
    def roots(self) -> tuple[str | os.PathLike[str], ...]:
        """The folders besides the project's root that the agent may work in."""
        return self._roots

    def _settings(self) -> dict[str, Any]:
        names = ("mode", "allow", "deny", "ask", "roots", "approve", "sandbox", "env", "mask")
        return {name: getattr(self, name) for name in names}

    def __repr__(self) -> str:
        shown = (f"{k}={v!r}" for k, v in self._settings().items() if v not in ((), None))
        return f"Permissions({', '.join(shown)})"

    def replace(self, **changes: Any) -> "Permissions":
        """A copy with some settings changed."""
        copy = Permissions(**self._settings() | changes)
        if "roots" not in changes:
            copy._projects = self._projects
        return copy

    def check(self, tools: Mapping[str, bool]) -> None:
        """Raise `SetupError` for a rule that these tools make void.

        `tools` says of each name whether the tool declares what it touches.
        """
        for rule in self._rules.deny + self._rules.ask:
            check_against(rule, tools, restricts=True)
        for rule in self._rules.allow:
            check_against(rule, tools, restricts=False)

    def judge(self, action: Action, root: Path, also_allow: Sequence[str] = ()) -> Decision:
        """Decide on a call. `also_allow` holds rules that were granted along the way."""
        if action.touches is not None:
            return self._decide(action, root, also_allow)
        key, plain = (action, tuple(also_allow)), self._plain
        if (decision := plain.get(key)) is None:
            decision = plain[key] = self._decide(action, root, also_allow)
        return decision

    def forbids(self, action: Action, root: Path) -> str | None:
        """Why not even an approval lets this call run, if that is so."""
        return self._refusal(action, self._examine(action, root, ()))

    def hidden(self, root: Path) -> Callable[[str], bool] | None:
        """A test of whether deny rules keep an absolute path out of search results.

        It follows links among the folders, but not the last part: a search must not read through
        that. None if no rule hides anything.
        """
        project = self._project(root)
        matchers = [project.pattern(glob, True).regex.match for glob in self._denied("read")]
        if not matchers:
            return None
        real_folder = lru_cache(maxsize=4096)(real)

        def is_hidden(path: str) -> bool:
            folder, _, name = (path := slashed(path)).rpartition("/")
            actual = real_folder(folder or "/")
            spellings = (path,) if actual == folder else (path, f"{actual.rstrip('/')}/{name}")
            return any(match(each) for match in matchers for each in spellings)

        return is_hidden

    def grants(self, also_allow: Sequence[str] = ()) -> Grants:
        """The files that the allow rules open, with those that were granted along the way."""
        rules = self._rules.allow + parse_all(also_allow)
        globs = [rule.path for rule in rules if rule.path and rule.kind in ("read", "write")]
        return Grants(tuple(globs), all_secrets=self._mode == "bypassPermissions")

    def situation(self, also_allow: Sequence[str] = ()) -> Situation:
        """The mode, whether commands are sandboxed, and which hosts they reach.

        `also_allow` holds rules that were granted along the way. The first call tries the sandbox.
        """
        mode, sandbox = self._mode, self._working_sandbox()
        if sandbox is None:
            return Situation(mode, sandboxed=False, network="all")
        is_barred = any(rule.bare and rule.names("Network") for rule in self._rules.deny)
        has_no_way = sys.platform != "linux" and self.needs_proxy()
        if mode == "plan" or is_barred or has_no_way:
            return Situation(mode, sandboxed=True, network="none")
        rules = self._network_rules(also_allow)
        if sandbox.network or mode == "bypassPermissions" or any(rule.bare for rule in rules):
            return Situation(mode, sandboxed=True, network="all")
        hosts = (f"{rule.host}:{rule.port}" if rule.port else f"{rule.host}" for rule in rules)
        return Situation(mode, sandboxed=True, network="hosts", hosts=tuple(dict.fromkeys(hosts)))

    def needs_proxy(self) -> bool:
        """Whether commands are sandboxed, and may reach only some hosts."""
        sandbox = self._working_sandbox()
        if sandbox is None:
            return False
        restricting = self._rules.deny + self._rules.ask
        return not sandbox.network or any(rule.kind == "network" for rule in restricting)

    def registries(self, root: Path) -> "Registries":
        """What `Network(registries)` stands for. The user's settings are read once."""
        return self._project(root).registries

    def opens_private(self, target: HostPort, root: Path, also_allow: Sequence[str] = ()) -> bool:
        """Whether a host that is allowed may have an address that is not public."""
        if self._has_whole_network() or target in self.registries(root).configured:
            return True
        return any((rule.host, rule.port) == target for rule in self._network_rules(also_allow))

    def local_services(self, root: Path, also_allow: Sequence[str] = ()) -> list[HostPort]:
        """The ports of this machine's loopback address that a rule or a registry names."""
        rules = self._network_rules(also_allow)
        named = [HostPort(rule.host, rule.port) for rule in rules if rule.host and rule.port]
        return [each for each in (*named, *self.registries(root).configured) if each.is_loopback]

    def _network_rules(self, also_allow: Sequence[str]) -> list[Rule]:
        rules = self._rules.allow + parse_all(also_allow)
        return [rule for rule in rules if rule.names("Network") and (rule.bare or rule.host)]

    def _has_whole_network(self) -> bool:
        return isinstance(self.sandbox, Sandbox) and self.sandbox.network

    def secret_files(self, root: Path) -> SecretFiles:
        """The project's files of secrets."""
        return self._project(root).secret_files

    def keeps_secret(self, path: str, root: Path, grants: Grants) -> bool:
        """Whether an absolute path is a file of secrets that needs an approval of its own."""
        if grants.all_secrets or not is_secret_file(path := slashed(path)):
            return False
        return not self._project(root).opens_secret(grants.globs, path)

    def secrets_named(self, line: str, root: Path) -> list[str]:
        """The files of secrets that a line of shell names, and so has leave to use once it runs."""
        return self._without_rules(line, root).secret_files

    def only_reads(self, line: str, root: Path) -> bool:
        """Whether a line of shell is known to change nothing."""
        found = self._without_rules(line, root)
        return found.change is None and found.refusal is None

    def _without_rules(self, line: str, root: Path) -> Findings:
        from .commands import NamedSecrets

        action = Action("Bash", False, touches=Touches(command=line))
        return NamedSecrets(
            action, RuleSet((), (), ()), self._project(root), "default", lambda: True
        )

    def variables(self, extra: Mapping[str, str], sandboxed: bool) -> dict[str, str]:
        """The environment of a command, with `extra` on top. This may block."""
        from ..system.processes import child_environment
        from .variables import listed_variables

        passed = {name: os.environ[name] for name in self.env if name in os.environ}
        if sandboxed and self._working_sandbox():
            return listed_variables() | passed | dict(extra)
        return child_environment(passed | dict(extra))

    def confine(
        self,
        argv: list[str],
        root: Path,
        scratch: Path,
        env: Mapping[str, str] = os.environ,
        placeholders: Placeholders = _UNTIL_EXIT,
        view: SandboxView | None = None,
    ) -> list[str] | None:
        """`argv` as it runs in the sandbox, or None where that is off or cannot start.

        `env` is what it will start with, `placeholders` must stay open while it runs, and `view`
        is what its session adds. This searches the project, so call it in a thread.
        """
        if (sandbox := self._working_sandbox()) is None:
            return None
        view = view or SandboxView(self.grants(), Secrets())
        if sandbox.network and (view.read_only or self.needs_proxy()):
            sandbox = dataclasses.replace(sandbox, network=False)
        launch, project = SandboxLaunch(argv, scratch, env, placeholders, view), self._project(root)
        return sandbox.wrap(launch, project, self._denied("read"), self._denied("write"))

    def sandbox_problem(self) -> str | None:
        """What to tell the user if a sandbox is wanted and this machine cannot give one."""
        return Sandbox.problem() if self.sandbox else None

    def _working_sandbox(self) -> Sandbox | None:
        if not self.sandbox or Sandbox.problem():
            return None
        return Sandbox() if self.sandbox is True else self.sandbox

    def _denied(self, kind: str) -> list[str]:
        return [rule.path for rule in self._rules.deny if rule.kind == kind and rule.path]

    def _project(self, root: Path) -> ProjectPaths:
        if (project := self._projects.get(root)) is None:
            project = self._projects[root] = ProjectPaths(str(root), self._roots)
        return project

    def _examine(self, action: Action, root: Path, also_allow: Sequence[str]) -> Findings:
        rules = self._rules
        if also_allow:
            rules = rules._replace(allow=rules.allow + parse_all(also_allow))
        if action.touches and action.touches.host and self._has_whole_network():
            rules = rules._replace(allow=rules.allow + parse_all(["Network"]))
        runs = action.touches is not None and action.touches.command is not None
        kind = _shell_findings() if runs else Findings
        return kind(action, rules, self._project(root), self._mode, lambda: self._boxed(action))

    def _boxed(self, action: Action) -> bool:
        if action.touches is None or action.touches.unsandboxed or not action.built_in:
            return False
        return action.tool in _CONFINED_TOOLS and self._working_sandbox() is not None

    def _boxed_read_only(self, action: Action) -> bool:
        """A shell that is open already may have been started with leave to write."""
        return self._mode == "plan" and action.tool != "shell_send" and self._boxed(action)

    def _refusal(self, action: Action, found: Findings) -> str | None:
        if found.refusal is not None or self._mode != "plan" or not found.change:
            return found.refusal
        if not self._boxed_read_only(action):
            return f"plan mode changes nothing, and {found.change}"
        if found.changes_project:
            return "plan mode changes nothing, and this writes to the project"
        return None

    def _decide(self, action: Action, root: Path, also_allow: Sequence[str]) -> Decision:
        found, mode = self._examine(action, root, also_allow), self._mode
        if refusal := self._refusal(action, found):
            return Decision("deny", refusal)
        if found.question:
            return self._ask(found.question, ())
        leaves = action.touches is not None and action.touches.unsandboxed
        if leaves and mode != "bypassPermissions" and self._working_sandbox():
            return self._ask("running outside the sandbox needs approval", ())
        if found.doubt:
            return self._ask(found.doubt, found.rules)
        if found.secret and mode != "bypassPermissions":
            return self._ask(f"{found.secret} needs approval in {mode} mode", found.rules)
        if not found.lack:
            return Decision("allow", found.grounds)
        if mode == "bypassPermissions":
            return Decision("allow", "bypassPermissions mode allows it", found.rules)
        if (mode == "auto" and self._boxed(action)) or self._boxed_read_only(action):
            return Decision("allow", f"{mode} mode allows a command in the sandbox", found.rules)
        return self._ask(f"{found.lack} needs approval in {mode} mode", found.rules)

    def _ask(self, why: str, rules: tuple[str, ...]) -> Decision:
        if self._mode == "dontAsk":
            ending = "which" if why.endswith(" mode") else f"and {self._mode} mode"
            return Decision("deny", f"{why}, {ending} never asks", rules)
        return Decision("ask", why, rules)
