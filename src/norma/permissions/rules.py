"""The text of a rule, and the tools, commands and hosts that it covers.

- `refund`, `mcp__github`, `mcp__*` and `*` cover every call of a tool, of a server's tools, or of
  the tools that match. A name that is like no tool's is kept, as one config serves agents with
  different tools.
- `Bash(git diff:*)` and `Bash(git diff *)` take any further arguments, and `*` also works in the
  middle. `Bash(exactly:make $target)` is that whole line, to the letter: it settles what cannot be
  known, but no deny rule.
- `Read(*.pem)` covers that name at any depth, and all in a folder of that name. Other paths start
  at the root, at `~` or at `/`, and take `**` and `{py,md}`. Brackets also match themselves, as in
  `Edit(app/[id]/**)`. Paths are judged after `..` and links are resolved, and one outside the
  project needs a rule that names it. `Write` means `Edit`.
- `WebFetch(domain:*.example.com)` and `Network(*.example.com)` cover the hosts below that one. A
  `Network` rule with no port covers every port.

`Bash`, `Read`, `Edit` and `WebFetch` rules cover that kind of act by any tool that says what it
touches, as all the built-in ones do.

Deny and ask rules are read widely: paths in any letter case, a host with those below it, and a
command with further arguments or with its options in any order.

A rule works as it was meant, or is refused with its fix. `Read(".env")`, `Read(.env, .env.local)`
and `Bash("git push")` work. `Bash(rm, curl)`, `Reed(.env)` and a regular expression are refused. A
backslash makes a comma or a quote part of a name.

An approval comes with the narrowest rules that fit: each command with its exact arguments, one
path, or one host. A line with parts that cannot be known gets an `exactly:` rule.
"""

import re
import shlex
import unicodedata
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from fnmatch import fnmatchcase
from functools import lru_cache
from typing import Literal

from ..core.failures import SetupError
from ..system.addresses import HostPort, host_of
from .paths import TooMany, alternatives, translate
from .spellings import command_mistake, path_mistake, path_readings, plain_command
from .words import UNKNOWN, Word

RuleKind = Literal["read", "write", "command", "url", "network"]
Match = Literal["yes", "maybe", "no"]

KINDS: dict[str, RuleKind] = {
    "Read": "read",
    "Edit": "write",
    "Write": "write",
    "Bash": "command",
    "WebFetch": "url",
    "Network": "network",
}
"""Rules under these names cover that kind of act, whichever tool does it."""

REGISTRIES = "registries"
"""As the host of a `Network` rule, it stands for the user's package registries."""

_RUNNING = ("Monitor", "shell_open", "shell_send")
_ON_FILES = ("MultiEdit", "LS", "Glob", "Grep", "Move", "Copy", "Delete", "Mkdir")
_INVISIBLE = "\ufeff\u200b"
_RULE = re.compile(r"([A-Za-z0-9_*-]+)\s*(?:\((.*)\))?", re.S)
_WORD = re.compile(r"""(?:[^\s'"\\;&|<>()`]|\\.|'[^']*'|"(?:[^"\\]|\\.)*")++""", re.S)
_QUOTED = re.compile(r"""(\\.|'[^']*'|"(?:[^"\\]|\\.)*")""", re.S)


@dataclass(frozen=True, slots=True)
class Rule:
    """A rule as it was written, with the tool's name and the path, command or host read from it."""

    text: str
    name: str
    kind: RuleKind | None
    path: str | None = None
    words: tuple[str, ...] | None = None
    """A command's words, as `fnmatch` patterns."""
    more: bool = False
    """Whether further arguments may follow them."""
    line: str | None = None
    """A whole line of shell, to the letter."""
    host: str | None = None
    port: int | None = None
    bare: bool = False
    program: str = ""
    """The name of the command, unless that has a wildcard. It rules out most commands at once."""

    def names(self, tool: str) -> bool:
        """Whether it is about this tool: by name, by wildcard, or by the tool's MCP server."""
        if "*" in self.name:
            return fnmatchcase(tool, self.name)
        is_server = self.name.startswith("mcp__") and self.name.count("__") == 1
        return tool == self.name or (is_server and tool.startswith(self.name + "__"))

    def allows(self, words: Sequence[str]) -> bool:
        """Whether the command is surely one that this rule spells out."""
        if self.words is None:
            return self.bare
        if self.program and self.program not in words[0].lower():
            return False
        text, pattern = "\0".join(words), "\0".join(self.words)
        return fnmatchcase(text, pattern) or (self.more and fnmatchcase(text, pattern + "[\0:]*"))

    @property
    def exact(self) -> bool:
        """Whether it spells out every word of a command."""
        words = self.words or ("*",)
        return not self.more and not any("*" in word.replace("[*]", "") for word in words)

    def reaches(self, inner: Sequence[str]) -> bool:
        """Whether a rule for a wrapper spells out the command in it: `sudo:*` does not."""
        words = self.words or ()
        tails = (words[at:] for at in range(1, len(words)) if "*" not in words[at])
        return self.exact or any(
            replace(self, words=tail, program="").allows(inner) for tail in tails
        )

    def catches(self, words: Sequence[Word]) -> Match:
        """Whether the command does what this rule names, in any spelling or order of options."""
        if self.words is None:
            return "yes" if self.bare else "no"
        if not words[0].known:
            return "maybe"
        name = words[0].program
        if self.program and self.program != name:
            return "no"
        program, *wanted = self.words
        if self.allows([name, *(word.text for word in words[1:])]):
            return "yes"
        if "*" not in program and name != program.rpartition("/")[2].lower():
            return "no"
        if "*" in program and not fnmatchcase(name, program):
            return "maybe" if any(UNKNOWN in word.text for word in words) else "no"
        operands = [each for each in wanted if each[:1] != "-" and each != "*"]
        found = _has_operands(words[1:], operands)
        if found == "yes" and not all(_has_option(words[1:], w) for w in wanted if w[:1] == "-"):
            return "maybe" if any(UNKNOWN in word.text for word in words) else "no"
        return found

    def covers(self, host: str, wide: bool) -> bool:
        """Whether it covers a host. If `wide`, a name and `*.name` each cover the other's too."""
        if self.host is None:
            return self.bare
        name = self.host.removeprefix("*.")
        if host == name:
            return wide or name == self.host
        return host.endswith("." + name) and (wide or name != self.host)

    def connects(self, target: HostPort, wide: bool, is_registry: bool) -> bool:
        """Whether it covers a connection, as `covers` does a host."""
        if self.host == REGISTRIES:
            return is_registry
        return self.port in (None, target.port) and self.covers(target.host, wide)


def _has_operands(args: Sequence[Word], wanted: list[str]) -> Match:
    """The first must be the subcommand, which only options and their values may precede."""
    at, after_option = 0, False
    for word in args:
        if at == len(wanted):
            break
        if fnmatchcase(word.text, wanted[at]):
            at += 1
        elif UNKNOWN in word.text or (word.glob and fnmatchcase(wanted[at], word.glob)):
            return "maybe"
        elif at == 0 and not after_option and not word.text.startswith(("-", "+")):
            return "no"
        after_option = word.text.startswith("-") and "=" not in word.text
    return "yes" if at == len(wanted) else "no"


def _has_option(args: Sequence[Word], wanted: str) -> bool:
    given = [word.text for word in args if word.text.startswith("-")]
    if any(fnmatchcase(each, wanted) or each.startswith(wanted + "=") for each in given):
        return True
    if wanted.startswith("--"):  # Most programs take any unambiguous start of a long option.
        return any(len(each) > 3 and wanted.startswith(each) for each in given)
    letters = "".join(each[1:] if each[1:2] != "-" else each[2:3] for each in given)
    return set(wanted[1:]) <= set(letters)


def command_rule(words: Sequence[Word]) -> str | None:
    """The rule for just this command, if its words are known."""
    text = shlex.join(word.text for word in words)
    return None if UNKNOWN in text or text.startswith("exactly:") else f"Bash({text})"


def check_rule(text: str) -> None:
    """Raise `SetupError` unless this is a well-formed rule."""
    if not isinstance(text, str):
        raise SetupError(f"{text!r} is not a rule: give text, such as 'Read' or 'Bash(git:*)'")
    parse(text)


@lru_cache(maxsize=4096)
def parse(text: str, restricts: bool = False) -> Rule:
    """Read a rule, which `restricts` if it denies or asks. Raises `SetupError` with the fix."""
    text = text.strip().strip(_INVISIBLE)
    if not (found := _RULE.fullmatch(text)):
        if text.count("(") != text.count(")"):
            raise _bad(text, "a bracket has no partner; in YAML, quote a rule that has a comma")
        raise _bad(text, "write one Tool or Tool(specifier), such as Read(.env) or Bash(git:*)")
    if restricts and (unseen := _unseen(text)):
        raise _bad(text, f"it holds the invisible character {unseen!a}; type it again")
    name, kind = found[1], KINDS.get(found[1])
    specifier = "*" if found[2] is None else re.sub(r"^\s+|(?<![\\\s])\s+$", "", found[2])
    if specifier == "*" or specifier == "domain:*":
        return Rule(text, name, kind, bare=True)
    if not specifier:
        raise _bad(text, f"its brackets are empty; fill them, or write {name} for every call")
    if kind == "network":
        return _network_rule(text, specifier)
    if kind == "url" or (kind is None and specifier.startswith("domain:")):
        return Rule(text, name, kind, host=_host(text, specifier))
    if kind in ("command", None) and specifier.startswith("exactly:"):
        return Rule(text, name, kind, line=specifier.removeprefix("exactly:").strip())
    command = plain_command(specifier)
    words, more = _words(command)
    if kind == "command" or (kind is None and name in _RUNNING):
        if mistake := command_mistake(command, restricts):
            raise _bad(text, mistake)
        if not words:
            raise _bad(
                text,
                "name one command, with its quotes closed, as in Bash(git diff:*); "
                "for a whole line write Bash(exactly:LINE)",
            )
        program = "" if re.search(r"[*\[]", words[0]) else Word(words[0]).program
        return Rule(text, name, kind, words=words, more=more, program=program)
    _check_path(text, specifier, strict=kind is not None or name in _ON_FILES)
    return Rule(text, name, kind, path=specifier, words=None if kind else words, more=more)


def _unseen(text: str) -> str | None:
    odd = (c for c in text if c not in " \t\n" and unicodedata.category(c) in ("Cc", "Cf", "Zs"))
    return next(odd, None)


def _bad(text: str, fix: str) -> SetupError:
    return SetupError(f"{text[:200]!r} is not a valid rule: {fix}")


def _host(text: str, specifier: str) -> str:
    found = re.fullmatch(r"domain:\s*(\*\.)?([^/:@*\s]+|\[[0-9a-f:]+\])", specifier, re.I)
    if not found or not (host := host_of(f"//{found[2]}")):
        raise _bad(text, "name a host alone, as in WebFetch(domain:example.com)")
    return (found[1] or "") + host


def _network_rule(text: str, specifier: str) -> Rule:
    shape = r"(?:domain:\s*)?(\*\.)?([^/:@*,\s]+|\[[0-9a-f:.]+\])(?::(\d{1,5}))?"
    found = re.fullmatch(shape, specifier.strip("'\""), re.I)
    host = host_of(f"//{found[2]}") if found else None
    port = int(found[3]) if found and found[3] else None
    if not found or not host or host == "registry" or not (port is None or 0 < port < 65536):
        raise _bad(
            text,
            "name one host, as in Network(example.com), Network(*.example.com) or "
            f"Network(localhost:5432), or write Network({REGISTRIES})",
        )
    return Rule(text, "Network", "network", host=(found[1] or "") + host, port=port)


def _words(specifier: str) -> tuple[tuple[str, ...] | None, bool]:
    command, more = re.subn(r"(?::\s*|(?<!\\)\s)\*$", "", specifier)
    if _WORD.sub("", command).strip(" \t"):
        return None, False
    words = []
    for word in _WORD.findall(command):
        parts = _QUOTED.split(word)
        parts[::2] = [re.sub(r"[?\[]", r"[\g<0>]", part) for part in parts[::2]]
        parts[1::2] = [re.sub(r"[*?\[]", r"[\g<0>]", shlex.split(p)[0]) for p in parts[1::2]]
        words.append("".join(parts))
    return tuple(words) or None, bool(more)


def _check_path(text: str, glob: str, strict: bool) -> None:
    if "\0" in glob:
        raise _bad(text, "give a path pattern, such as .env, src/**/*.py or ~/notes")
    if strict and (mistake := path_mistake(glob)):
        raise _bad(text, mistake)
    try:
        for each in (one for it in path_readings(glob, True) for one in alternatives(it)):
            re.compile(translate(each))
            if not each:
                raise re.error("a choice is empty")
    except (TooMany, re.error) as error:
        raise _bad(text, f"mend its pattern ({str(error) or 'it has too many choices'})") from None


def parse_all(texts: Iterable[str], restricts: bool = False) -> tuple[Rule, ...]:
    """Read a list of rules, as `parse` reads one."""
    for text in texts:
        if not isinstance(text, str):
            check_rule(text)
    return tuple(parse(text, restricts) for text in texts)
