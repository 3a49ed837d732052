"""Glob patterns and .gitignore rules, read the way ripgrep reads them."""

import re
from collections.abc import Iterable
from itertools import groupby

from ..core.failures import ToolError
from ..permissions.paths import (
    MAX_CHOICES,
    MAX_GLOB,
    STAR,
    TooMany,
    alternatives,
    bracket,
    first_fit,
)

_TOKEN = re.compile(r"(?<![^/])\*\*/|(?<![^/])\*\*$|\*|\\.|\[[!^]?+\]?+[^\]]*\]|.", flags=re.DOTALL)
_SPECIAL = re.compile(r"[*?\[\]{}\\]")
_FOLDERS = "(?:.*/)?"
_UNUSUAL_NAME = "**/*[! -Z^-~]*"
"""One with a bracket, or a byte that is no printable ASCII."""
_PLAIN_TOKEN = re.compile(r"[\w.?-]|\[(?:a-z|A-Z|0-9|[\w.])+\]", re.ASCII)


def translate(glob: str, *, as_named: bool = False) -> str:
    """A regular expression for relative paths. With no slash, a glob matches at any depth.

    With `as_named`, brackets also match themselves, as in the web route `app/[id]`.
    """
    if len(glob) > MAX_GLOB:
        raise TooMany
    start = "" if "/" in glob else _FOLDERS
    choices = [start + _plain(each, as_named) for each in alternatives(glob.removeprefix("/"))]
    choices = [_FOLDERS.join(map(first_fit, each.split(_FOLDERS))) for each in choices]
    return f"(?:{'|'.join(first_fit(each, _FOLDERS, '(?:[^/]*+/)*?') for each in choices)})"


def _plain(glob: str, as_named: bool) -> str:
    """For a glob with no choices left in it."""
    parts: list[str] = []
    tokens = _TOKEN.findall(glob)
    if tokens.count("{") != tokens.count("}"):
        raise re.error("a brace is not closed")
    for token in tokens:
        if token in ("{", "}") or (token == "*" and parts[-1:] == [STAR]):
            continue
        if token[0] in "*?":
            parts.append({"**/": _FOLDERS, "**": ".+", "?": "[^/]"}.get(token, STAR))
        elif token[0] == "[" and len(token) > 2 and as_named:
            parts.append(bracket(token))
        elif token[0] == "[" and len(token) > 2:
            negated = token[1] in "!^"
            members = "-".join(map(re.escape, token[1 + negated : -1].split("-")))
            parts.append(f"[{'^' * negated}{members}]")
        else:
            parts.append(re.escape(token[-1]))
    return "".join(parts)


def compile_glob(glob: str) -> re.Pattern[str]:
    """A glob as a regular expression. Raises `ToolError` if it is malformed or too large."""
    try:
        return re.compile(translate(glob, as_named=True), re.DOTALL)
    except re.error:
        raise ToolError(f"{glob!r} is not a valid glob: check its braces and brackets") from None
    except TooMany:
        raise ToolError(
            f"a glob has at most {MAX_GLOB:,} characters and {MAX_CHOICES} choices: search in parts"
        ) from None


def widen(glob: str) -> list[str]:
    """Globs for ripgrep that take in every match, at any depth, and perhaps more.

    Its `?` and brackets match bytes, not letters, and its brackets never match themselves.
    """
    wider = []
    for each in alternatives(glob.removeprefix("/")):
        path = ""
        for token in _TOKEN.findall(each):
            if token in ("/", "\\/"):
                path = "" if "[" in path else re.sub(r"[*?]*\?[*?]*", "*", path) + "/"
            elif token == "**/" or _PLAIN_TOKEN.fullmatch(token):
                path += token
            elif token == "**" and path.endswith("/"):
                path += "**/*"
            elif token[0] == "[":
                path = "*"  # It may match a slash.
            elif not path.endswith("*"):
                path += "*"
        wider.append(f"**/{path.removeprefix('**/')}")
        if "[" in path or "?" in path:
            wider.append(_UNUSUAL_NAME + re.split(r"[]?]\**", path)[-1])
    return list(dict.fromkeys(wider))


def split_glob(glob: str) -> tuple[str, str]:
    """The folder that a glob starts with, and the rest, anchored there."""
    *folders, name = glob.split("/")
    fixed = next((n for n, part in enumerate(folders) if _SPECIAL.search(part)), len(folders))
    if not fixed:
        return ".", glob
    return "/".join(folders[:fixed]) or "/", "/" + "/".join([*folders[fixed:], name or "**"])


def rebase(gitignore: bytes, folder: str) -> list[str]:
    """The rules of a folder's .gitignore, rewritten to hold from the top of the search."""
    prefix = "/" + _SPECIAL.sub(r"\\\g<0>", folder)
    rules = []
    for line in gitignore.decode("utf-8-sig", "replace").replace("\r\n", "\n").split("\n"):
        line = line if line.endswith("\\ ") else line.rstrip()
        pattern = line.removeprefix("!")
        if not pattern.strip("/") or line.startswith("#"):
            continue
        negation = "!" * line.startswith("!")
        if "/" in pattern.rstrip("/"):
            rules.append(negation + prefix + pattern.removeprefix("/"))
        else:
            rules.append(f"{negation}{prefix if folder else ''}**/{pattern}")
    return rules


class Ignored:
    """Rules from `rebase`, on top of those of the folders above. The last match decides."""

    def __init__(self, rules: Iterable[str], above: "Ignored | None" = None) -> None:
        self._runs: list[tuple[bool, re.Pattern[str], re.Pattern[str]]] = []
        for negated, run in groupby(rules, lambda rule: rule.startswith("!")):
            by_name, by_path = ["(?!)"], ["(?!)"]
            for rule in run:
                glob = rule.removeprefix("!")
                end = "/" if glob.endswith("/") else "/?"
                glob = glob.rstrip("/")
                anywhere = glob.startswith("**/") and glob.count("/") == 1
                try:
                    expression = translate(glob[2:] if anywhere else glob) + "(?<!/)" + end
                    re.compile(expression)
                except (re.error, TooMany):
                    continue
                (by_name if anywhere else by_path).append(expression)
            name, path = (re.compile("|".join(each), re.DOTALL) for each in (by_name, by_path))
            self._runs.insert(0, (not negated, name, path))
        self._runs += above._runs if above else []

    def __call__(self, folder: str, name: str) -> bool:
        """`folder` is empty or ends in a slash, and so does `name` if it is a folder's."""
        for verdict, by_name, by_path in self._runs:
            if by_name.fullmatch(name) or by_path.fullmatch(folder + name):
                return verdict
        return False
