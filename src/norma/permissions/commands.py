"""Holding each command in a line of shell against the rules.

- In lists, pipes, loops, `$(...)`, backticks and here-documents, each command is judged for itself.
  Quoted text is text.
- `env`, `timeout`, `nice`, `xargs`, `eval`, `bash -c` and `find -exec` are judged by the command
  inside.
- For `sudo`, `watch` and `PYTHONPATH=src cmd`, the rule must name both parts, as in
  `Bash(sudo apt list:*)`, or there must be one for each. `CI`, `TZ`, `LANG` and the like need no
  rule.
- For `uv run`, `npx` and `poetry run`, a rule for the runner is enough. Deny rules also see what it
  runs.
- `> file` is an edit, and `< file` a read.
- An argument that names a file under a `Read` deny rule denies the line, after patterns and braces
  are expanded. The paths of `cat`, `grep`, `rm`, `cp`, `mv`, `sed` and the like are held to the
  project and to `Edit` rules too. Without the sandbox, a command that is given a folder which holds
  a denied file asks.
- After `cd`, paths start there. After `;` or `||` they must also pass from the old folder, as `cd`
  may fail.
- `cat "$f"`, `$tool`, `... | sh`, functions, arithmetic on variables and bad syntax cannot be
  known.

Read-only commands need no rule within the project: `ls`, `cat`, `head`, `grep`, `rg`, `find`, `wc`,
`sort`, `diff`, `sed -n`, `echo`, `git status`, `git diff`, `git log` and others. That ends with an
option that writes or runs something, such as `sort -o`, or with a variable from the environment.

`git log -p`, `git show`, `git diff`, their kin and aliases for them ask if they would print a
denied file or a file of secrets. Git is asked which files those are; where it cannot say, any file
that it ever held counts. If that takes over three seconds, the command asks under any `Read` rule.

Text that is typed into an open shell is never taken to be read-only. It is judged a call at a time
and from the root, so a rule misses a command that is typed in pieces, or a path after an earlier
`cd`. A line past 131,072 characters, 50,000 words or 32 levels of nesting is refused.
"""

# Every call is judged, and pathlib is several times slower on these strings.
# ruff: noqa: PTH111, PTH112, PTH118

import os
from collections.abc import Callable, Sequence
from functools import partial
from typing import Literal

from ..system.git import GitTooSlow
from .actions import Action
from .findings import MAX_NAMES, Findings, RuleSet, quote
from .floor import is_disk, ruin
from .history import printed_files
from .paths import Globber, TooMany, literal, within
from .programs import Effects, How, effects, mentioned
from .project import ProjectPaths
from .rules import Rule, RuleKind, command_rule
from .scanner import MAX_DEPTH, PIPE, TooDeep
from .secret_files import is_secret_file
from .shell import MAX_LINE, MAX_WORDS, Command, ShellScript
from .words import UNKNOWN, Word

_SINKS = ("/dev/null", "/dev/stdout", "/dev/stderr", PIPE)
_SOURCES = ("-", "/dev/null", "/dev/stdin", "/dev/zero", "/dev/urandom", PIPE)

Needs = Literal["none", "outside", "all"]
"""Which paths need an allowance of their own: `outside` is for those outside the project."""


def _shown(words: Sequence[Word]) -> str:
    return quote(" ".join(word.text for word in words[:60]).replace(UNKNOWN, "…"))


class ShellFindings(Findings):
    """Adds the call's line of shell: all of it must be allowed, and any of it can be denied."""

    _spelled = False
    """Whether an allow rule holds this very line, which settles any doubt about it."""

    _names_only = False
    _git_has_acted = False
    """Whether an earlier command in the line may change what git has to show."""

    def __init__(
        self,
        action: Action,
        rules: RuleSet,
        project: ProjectPaths,
        mode: str,
        boxed: Callable[[], bool],
    ) -> None:
        super().__init__(action, rules, project, mode, boxed)
        line = self._touches.command or ""
        self._allowing = self._of(rules.allow, "command")
        self._command_rules = self._restricting("command")
        guards = self._restricting("read") + self._restricting("write")
        self._path_rules = [rule for rule in guards if rule.path or rule.bare]
        self._seen: set[tuple[How, str, str, Needs]] = set()
        self._globber = Globber(MAX_NAMES)
        self._settled: set[int] = set()
        """The wrappers whose own rule, given or wanted, spells out all that they run."""
        for rule in self._command_rules:
            if rule.bare or rule.line == line.strip():
                self._caught(rule, quote(line))
        self._spelled = self._granted(r for r in self._allowing if r.line == line.strip())
        self._vouched = self._vouched or self._spelled
        self._vouched = self._vouched or self._granted(r for r in self._allowing if r.bare)
        try:
            self._script = ShellScript(line)
        except TooDeep:
            self.refusal = (
                f"the line is past {MAX_LINE:,} characters, {MAX_WORDS:,} words or {MAX_DEPTH} "
                "levels of nesting: put it in a file, or run it in parts"
            )
        else:
            self._judge(self._script, line)
        if self._spelled:
            self.secret = None

    def _judge(self, script: ShellScript, line: str) -> None:
        if script.multiplies:
            self.refusal = "a function that starts copies of itself is never allowed"
        for command in script.commands:
            self._command(command)
        needs: Needs = "none" if self._vouched else "all"
        for writes, word, folders in script.redirections:
            for folder in folders:
                for path in self._expanded([word], folder):
                    how: How = "writes" if writes else "opens"
                    self._path(how, "./-" if path == "-" else path, folder, needs)
        if why := script.notes.unclear:
            for rule in self._command_rules + self._path_rules:
                self._guess(rule, why)
        if why or (self._action.approval and not script.commands):
            self.change = self.change or f"{quote(line)} may change something"
            if not self._vouched:
                self._want(f"{quote(line)} ({why})" if why else quote(line), None)

    def _guess(self, rule: Rule, because: str) -> None:
        """A rule may apply to what cannot be known. Two modes leave that to the sandbox."""
        is_walled = self._mode in ("auto", "plan") and rule.path and rule in self._rules.deny
        if not (is_walled and self._boxed()):
            self._suspect(rule, because)

    def _suspect(self, rule: Rule, because: str) -> None:
        if not self._spelled:
            super()._suspect(rule, because)

    def _command(self, command: Command) -> None:
        words = command.words
        for rule in self._command_rules:
            if (match := rule.catches(words)) == "yes":
                self._caught(rule, _shown(words))
            elif match == "maybe":
                self._guess(rule, f"part of {_shown(words)} cannot be known")
        if command.neutral:
            return
        found, harmless = [], True
        for folder in command.folders:
            found.append((folder, each := self._effects(command, folder)))
            harmless = harmless and self._is_harmless(words, folder, each)
        if words[0].program == "git":
            for folder, each in found:
                self._history(words, folder, exact=each.harmless)
            self._git_has_acted = self._git_has_acted or not harmless
        if not harmless and not self.change:
            self.change = f"{quote(words[0].text)} is not known to be read-only"
        needs = self._allow(command, harmless)
        for folder, each in found:
            if ruined := ruin(words, partial(self._located, folder=folder)):
                self.refusal = f"{_shown(words)} would destroy {ruined}, which is never allowed"
                return
            for how, path in each.paths:
                self._path(how, path, folder, needs)

    def _history(self, words: Sequence[Word], folder: str, exact: bool) -> None:
        """Git prints files from its own store, which neither a path nor the sandbox shows."""
        project = self._project
        rules = [rule for rule in self._restricting("read") if rule.path]
        args = self._expanded(words[1:], folder)
        exact = exact and UNKNOWN not in folder + "".join(args)
        exact = exact and not (rules and self._git_has_acted)
        place = project.root if UNKNOWN in folder else os.path.join(project.root, folder)

        def rule_for(path: str) -> Rule | None:
            return next((rule for rule in rules if self._matches(rule, [path], True)), None)

        def is_guarded(path: str) -> bool:
            return bool(rule_for(path)) or (is_secret_file(path) and not self._opens_secret(path))

        if self.refusal or (self._mode == "bypassPermissions" and not rules) or self._names_only:
            return
        try:
            for path in printed_files(args, place, exact, is_guarded):
                if rule := rule_for(path):
                    because = f"git would print {quote(project.show(path))}"
                    self._suspect(rule, f"{because}, unless a pathspec such as ':!NAME' omits it")
                    return
                self._want_secret(path, "having git print")
        except GitTooSlow:
            for rule in rules:
                self._suspect(rule, "git's history is too large to search")

    def _secrets_at(self, how: How, paths: Sequence[str]) -> None:
        if how != "lists":
            self._check_secret(paths, reads=how in ("opens", "reads"))
        if how not in ("reads", "writes") or not os.path.isdir(paths[-1]):
            return
        # The sandbox puts masked copies over those in a folder, which then cannot be moved.
        if how == ("writes" if self._boxed() else "reads"):
            for path in self._project.secret_files.under(paths[-1], MAX_NAMES):
                self._check_secret([path], reads=True)

    def _effects(self, command: Command, folder: str) -> Effects:
        words = self._expanded(command.words[: command.own], folder)
        return effects(words) if command.own is None else Effects(paths=mentioned(words))

    def _is_harmless(self, words: Sequence[Word], folder: str, found: Effects) -> bool:
        if not found.harmless or self._action.approval:
            return False
        if self._script.notes.private and any(UNKNOWN in word.text for word in words):
            return False
        if found.repository is None:
            return True
        # Git takes any folder with a HEAD for a repository, and runs what its config names.
        root = self._project.root
        for path in self._located(found.repository, folder):
            while within(path, root):
                if os.access(f"{path}/HEAD", os.F_OK, follow_symlinks=False):
                    return False
                path = path.rpartition("/")[0] if path != root else "."
        return True

    def _allow(self, command: Command, harmless: bool) -> Needs:
        """Look for what allows a command, and say which of its paths that leaves open."""
        is_settled = any(id(outer) in self._settled for outer in command.within)
        if self._vouched or command.guessed or is_settled:
            return "none"
        texts = [word.text for word in command.words]
        rules = [rule for rule in self._allowing if rule.words and rule.allows(texts)]
        for outer in command.within:
            whole = [word.text for word in outer.words]
            rules += [r for r in self._allowing if r.allows(whole) and r.reaches(texts)]
        is_known = all(UNKNOWN not in word.text for word in command.words)
        if not self._granted(rules):
            if harmless:
                name = " ".join(texts[:2]) if texts[0] == "git" else texts[0]
                self._grounds[f"{quote(name)} is read-only"] = None
                return "outside"
            self._want(_shown(command.words), command_rule(command.words))
        elif not (is_known and any(rule.exact for rule in rules)):
            return "outside"
        self._settled.add(id(command))
        return "none"

    def _expanded(self, words: Sequence[Word], folder: str) -> list[str]:
        texts = []
        for word in words:
            if word.glob is None:
                texts.append(word.text)
                continue
            first, slash, rest = word.glob.partition("/")
            glob = literal(os.path.expanduser(first)) + slash + rest if first == "~" else word.glob
            # Before bash 5.2, `.*` matches the folder above.
            unclear = UNKNOWN in folder or glob[0] == "~" or _may_climb(glob)
            try:
                matches = self._globber.expand(glob, os.path.join(self._project.root, folder))
            except TooMany:
                unclear, matches = True, []
            texts += matches + [word.text] * (not matches or "[" in glob) + [UNKNOWN] * unclear
        return texts

    def _located(self, path: str, folder: str) -> tuple[str, ...]:
        """Its absolute spellings, or none if it cannot be known or can name no file."""
        path = os.path.join(folder, os.path.expanduser(path) if path[:1] == "~" else path)
        return self._project.locate(path) if UNKNOWN not in path and self._usable(path) else ()

    def _path(self, how: How, path: str, folder: str, needs: Needs) -> None:
        kind: RuleKind = "write" if how in ("writes", "makes") else "read"
        if path in (_SINKS if kind == "write" else _SOURCES):
            return
        if (how, path, folder, needs) in self._seen:
            return
        self._seen.add((how, path, folder, needs))
        if paths := self._located(path, folder):
            if kind == "write" and any(map(is_disk, paths)):
                self.refusal = f"writing to the disk {quote(paths[-1])} is never allowed"
            self._restrict(kind, paths, deep=how not in ("lists", "opens", "makes"))
            self._secrets_at(how, paths)
            if how == "mentions":
                self._may_write(paths)
            elif needs != "none":
                self._permit(kind, paths[-1], vouched=needs == "outside")
        elif how != "mentions" or UNKNOWN in path + folder:
            if kind == "write":
                self.change = self.change or "this writes to a file"
            for rule in self._path_rules:
                if how not in ("lists", "opens", "reads") or rule.kind != "write":
                    self._guess(rule, "a path in the line cannot be known")
            if needs != "none" and how != "mentions":
                self._want("a path that cannot be known", None)

    def _may_write(self, paths: Sequence[str]) -> None:
        for rule in self._path_rules:
            is_named = rule.kind == "write" and rule.path and self._matches(rule, paths, True)
            if is_named and not (rule in self._rules.deny and self._boxed()):
                self._suspect(rule, f"the command names {quote(self._project.show(paths[-1]))}")


class NamedSecrets(ShellFindings):
    """Only finds the files of secrets that a line names, so it asks git nothing."""

    _names_only = True


def _may_climb(glob: str) -> bool:
    return any(part.startswith((".*", ".?", ".[")) for part in glob.split("/")[:-1])
