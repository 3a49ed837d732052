"""Holding each thing that a call touches against the rules."""

# Every call is judged, and pathlib is several times slower on these strings.
# ruff: noqa: PTH111, PTH112, PTH113

import os
from collections.abc import Callable, Iterable, Sequence
from itertools import islice
from typing import NamedTuple

from ..core.text import one_line, printable
from ..system.addresses import HostPort, host_of, is_literal, is_public
from .actions import Action, Touches
from .paths import TooMany, is_scratch, literal
from .project import ProjectPaths
from .rules import REGISTRIES, Rule, RuleKind
from .secret_files import is_secret_file

MAX_PATH = 4096
MAX_NAMES = 10_000
"""How many files a pattern is matched against, before what it matches counts as unknown."""


class RuleSet(NamedTuple):
    """Parsed rules, by what each does to a call that it covers."""

    allow: tuple[Rule, ...]
    deny: tuple[Rule, ...]
    ask: tuple[Rule, ...]


def quote(text: str) -> str:
    """A path or a command for a message: in backticks, on one short and printable line."""
    return f"`{printable(one_line(text, 120))}`"


class Findings:
    """What the rules say of a call's tool, files and address, before the mode has its say."""

    def __init__(
        self,
        action: Action,
        rules: RuleSet,
        project: ProjectPaths,
        mode: str,
        boxed: Callable[[], bool],
    ) -> None:
        self.refusal: str | None = None
        """From a deny rule, a protected path or a ruinous command."""
        self.question: str | None = None
        """From an ask rule."""
        self.doubt: str | None = None
        """Why a deny or ask rule may apply."""
        self.change: str | None = None
        """Why the call is not read-only."""
        self.changes_project = False
        """Whether it names a path in the project that it writes to."""
        self.lack: str | None = None
        """The first thing that nothing allows."""
        self.secret: str | None = None
        """The first use of a file of secrets that no allow rule names."""
        self.secret_files: list[str] = []
        """The real paths of all such files that the call names."""
        self._wanted: dict[str | None, None] = {}
        self._restrictions: dict[RuleKind, list[Rule]] = {}
        self._grounds: dict[str, None] = {}
        self._action, self._rules, self._project, self._boxed = action, rules, project, boxed
        self._mode = mode
        self._touches = touches = action.touches or Touches()
        self._vouched = self._tool()
        for path in touches.reads:
            self._file("read", path)
        for path in touches.writes:
            self._file("write", path)
        if touches.url is not None:
            self._url(touches.url)
        if touches.host is not None:
            self._host(touches.host)

    @property
    def grounds(self) -> str:
        """Why the call may run, as one line of at most five reasons."""
        return "; ".join(islice(self._grounds, 5))

    @property
    def rules(self) -> tuple[str, ...]:
        """The narrowest allow rules that would leave nothing lacking."""
        if None not in self._wanted:
            return tuple(filter(None, self._wanted))
        line = (self._touches.command or "").strip()
        return (f"Bash(exactly:{line})",) if line else ()

    def _of(self, rules: Iterable[Rule], kind: RuleKind) -> list[Rule]:
        tool = self._action.tool
        return [r for r in rules if r.kind == kind or (not r.kind and not r.bare and r.names(tool))]

    def _restricting(self, kind: RuleKind) -> list[Rule]:
        if kind not in self._restrictions:
            self._restrictions[kind] = self._of(self._rules.deny + self._rules.ask, kind)
        return self._restrictions[kind]

    def _caught(self, rule: Rule, what: str) -> None:
        if rule in self._rules.deny:
            self.refusal = self.refusal or f"the deny rule {rule.text} forbids {what}"
        else:
            self.question = self.question or f"the ask rule {rule.text} covers {what}"

    def _suspect(self, rule: Rule, because: str) -> None:
        self.doubt = self.doubt or f"the rule {rule.text} may apply, as {because}"
        self._wanted[None] = None

    def _want(self, what: str, rule: str | None) -> None:
        self.lack = self.lack or what
        self._wanted[rule] = None

    def _granted(self, rules: Iterable[Rule]) -> bool:
        for rule in rules:
            self._grounds[f"the allow rule {rule.text} covers it"] = None
            return True
        return False

    def _tool(self) -> bool:
        """Whether the tool may do its own job unasked, within the project."""
        action, touches, name = self._action, self._touches, self._action.tool
        for rule in self._rules.deny + self._rules.ask:
            if rule.bare and rule.names(name):
                self._caught(rule, name)
        acts_on = touches.writes or touches.command is not None or touches.url is not None
        acts_on = acts_on or touches.host is not None
        if not action.read_only and touches.command is None:
            self.change = f"{name} is not read-only"
        if self._granted(r for r in self._rules.allow if r.bare and r.names(name)):
            return True
        if action.approval is False or (action.read_only and action.approval is None):
            why = "is read-only" if action.read_only else "allows itself"
            self._grounds[f"{name} {why}"] = None
            return True
        if not acts_on and not self._own_rules_cover_reads():
            self._want(name, name)
        return False

    def _own_rules_cover_reads(self) -> bool:
        """`Read(...)` lets a file be read, but only `upload(...)` lets it be uploaded."""
        own = [rule for rule in self._rules.allow if rule.names(self._action.tool)]
        paths = [path for path in self._touches.reads if self._usable(path)]
        return 0 < len(paths) == len(self._touches.reads) and all(
            self._granted(r for r in own if self._matches(r, self._project.locate(p)[-1:], False))
            for p in paths
        )

    @staticmethod
    def _usable(path: str) -> bool:
        return len(path) <= MAX_PATH and "\0" not in path and (path.isascii() or _encodes(path))

    def _matches(self, rule: Rule, paths: Sequence[str], wide: bool) -> bool:
        if rule.path is None:
            return rule.bare and (wide or self._project.holds(paths[-1]))
        return any(map(self._project.pattern(rule.path, wide).regex.match, paths))

    def _file(self, kind: RuleKind, path: str) -> None:
        if not self._usable(path):
            self.refusal = f"{quote(ascii(path[:200]))} cannot be the name of a file"
            return
        # A tool may or may not expand `~`, so both readings must pass.
        for each in {path, os.path.expanduser(path)}:
            paths = self._project.locate(each)
            self._restrict(kind, paths, deep=kind == "write" or not self._action.read_only)
            self._permit(kind, paths[-1], self._vouched)
            if self._action.tool not in ("LS", "Glob"):
                self._check_secret(paths, reads=kind == "read")

    def _check_secret(self, paths: Sequence[str], reads: bool) -> None:
        """To edit or move a file of secrets is a way to read it, but to make one is not."""
        secret = next(filter(is_secret_file, reversed(paths)), None)
        if secret is not None and (reads or os.path.isfile(secret)):
            self.secret_files.append(paths[-1])
            self._want_secret(paths[-1], "using", also=secret)

    def _opens_secret(self, path: str) -> bool:
        globs = [r.path for r in self._rules.allow if r.path and r.kind in ("read", "write")]
        globs += [r.path for r in self._rules.allow if r.path and r.names(self._action.tool)]
        return self._project.opens_secret(globs, path)

    def _want_secret(self, path: str, verb: str, also: str | None = None) -> None:
        if not self._opens_secret(path) and not (also and self._opens_secret(also)):
            shown = self._project.show(path)
            self.secret = self.secret or f"{verb} {quote(shown)}, a file of secrets,"
            self._wanted[f"Read({literal(shown)})"] = None

    def _restrict(self, kind: RuleKind, paths: Sequence[str], deep: bool) -> None:
        """Apply deny rules, ask rules and protection to a path and, if `deep`, to what it holds."""
        rules = self._restricting(kind)
        if kind == "write":
            shown = quote(self._project.show(paths[0]))
            self.change = self.change or f"this writes to {shown}"
            self.changes_project = self.changes_project or self._project.holds(paths[-1])
            if any(self._project.protects(path, deep) for path in paths):
                self.refusal = self.refusal or (
                    f"{shown} is or holds a protected path: .norma, .git/hooks, .git/config "
                    "and the journal are read-only to the agent"
                )
            # To edit or move a file is a way to read it.
            rules = rules + [rule for rule in self._of(self._rules.deny, "read") if not rule.bare]
        deep = deep and bool(rules) and os.path.isdir(paths[-1])
        for rule in rules:
            if self._matches(rule, paths, True):
                verb = "reading" if kind == "read" else "changing"
                self._caught(rule, f"{verb} {quote(self._project.show(paths[-1]))}")
            elif deep and rule.path:
                self._look_into(paths[-1], rule, rule.path, kind)

    def _look_into(self, folder: str, rule: Rule, glob: str, kind: RuleKind) -> None:
        project = self._project
        is_hidden = kind == rule.kind == "read" and rule in self._rules.deny
        if is_hidden and project.holds(folder) and self._boxed():
            return  # The sandbox keeps those files from the command.
        pattern = project.pattern(glob, True)
        try:
            found = pattern.find(folder, MAX_NAMES)
        except TooMany:
            self._suspect(rule, f"{quote(project.show(folder))} is too large to search")
            return
        if found and not pattern.regex.match(found):
            self._suspect(rule, f"{quote(project.show(found))} cannot be searched")
        elif found and kind == "write":
            self._caught(rule, f"changing {quote(project.show(found))}")
        elif found:
            self._suspect(rule, f"the folder holds {quote(project.show(found))}")

    def _permit(self, kind: RuleKind, path: str, vouched: bool) -> None:
        """Look for what allows this use of a real path."""
        project = self._project
        if is_scratch(path):
            self._grounds["the scratch folder is the session's own"] = None
            return
        if inside := project.holds(path):
            if vouched or kind == "read":
                return
            # Git runs what a repository's settings name, in nested repositories too.
            in_git = "/.git/" in project.show(path).lower() + "/"
            if self._mode in ("acceptEdits", "auto") and not in_git and not self._action.approval:
                self._grounds[f"{self._mode} mode allows edits in the project"] = None
                return
        allowing = self._of(self._rules.allow, kind)
        if not self._granted(rule for rule in allowing if self._matches(rule, [path], False)):
            verb, name = ("reading", "Read") if kind == "read" else ("changing", "Edit")
            shown = project.show(path)
            what = f"{verb} {quote(shown)}{'' if inside else ' outside the project'}"
            self._want(what, f"{name}({literal(shown)})")

    def _url(self, url: str) -> None:
        host = host_of(url)
        for rule in self._restricting("url"):
            if rule.covers(host or "", True):
                self._caught(rule, f"fetching from {host or quote(url)}")
            elif host is None and rule.host:
                self._suspect(rule, f"the host of {quote(url)} is unclear")
        allowing = self._of(self._rules.allow, "url")
        if self._vouched or self._granted(r for r in allowing if r.covers(host or "", False)):
            return
        domain = f"[{host}]" if host and ":" in host else host
        self._want(f"fetching from {host or quote(url)}", host and f"WebFetch(domain:{domain})")

    def _host(self, target: HostPort) -> None:
        registries = self._project.registries
        is_registry = registries.holds(target)
        what = f"reaching {target.host}{', a package registry,' if is_registry else ''}"
        for rule in self._restricting("network"):
            if rule.connects(target, True, is_registry):
                self._caught(rule, f"reaching {target.host}")
        allowing = self._of(self._rules.allow, "network")
        covering = [rule for rule in allowing if rule.connects(target, False, is_registry)]
        if self._vouched or self._granted(covering):
            return
        is_private = target.is_loopback or (is_literal(target.host) and not is_public(target.host))
        if is_private and not is_registry:  # It is never put to a user who may not know it.
            self.refusal = self.refusal or private_refusal(target)
        name = REGISTRIES if is_registry else str(target).rpartition(":")[0]
        self._want(what, f"Network({name})")


def private_refusal(target: HostPort) -> str:
    """Why a command does not reach an address that is not public, and what would let it."""
    return f"{target.host} is not a public address, so only the rule Network({target}) opens it"


def _encodes(path: str) -> bool:
    try:
        os.fsencode(path)
    except UnicodeError:
        return False
    return True
