"""Grep: one page of the matches in a tree, in the order of their paths."""

import os
import re
from collections.abc import Iterable, Iterator
from itertools import islice
from typing import Annotated, Any, Literal

from msgspec import Meta

from ...core.failures import ToolError
from ...core.text import clean
from ..context import Context
from ..files.document import SNIFF_BYTES, is_binary
from ..functions import tool
from ..paths import explained, open_regular, page
from ..spill import reading
from .scan import Query, Scanner
from .tree import Tree, Unsupported

_MAX_LINES = 5000
"""More than fit in a result."""
_WIDTH = 400
_EXTENSIONS = {
    "c": "c h",
    "cpp": "cpp cc cxx hpp hh hxx h",
    "csharp": "cs",
    "css": "css scss",
    "html": "html htm",
    "javascript js": "js jsx mjs cjs vue",
    "kotlin": "kt kts",
    "markdown md": "md markdown mdx",
    "python py": "py pyi",
    "ruby": "rb",
    "rust": "rs",
    "sh shell bash": "sh bash zsh",
    "typescript ts": "ts tsx mts cts",
    "yaml yml": "yaml yml",
}
_NUMBER = re.compile(r"(\d+)([:-])")
_NEWLINE = re.compile(r"(?<!\\)(?:\\\\)*\\n|\n")
_SEES_CR = re.compile(r"[$.]|\\[sWDpPB]|\[[:^]")
"""Only such a pattern can tell CRLF from LF, and the flag that hides it slows others down."""
_CLASS = re.compile(r"(?<!\\)\[(?:\\.|[^\]])*\]")

Lines = Annotated[int, Meta(ge=0, le=1000)]


@tool(
    name="Grep",
    read_only=True,
    touches=lambda given: reading(given.get("path") or "."),
    aliases={"ignore_case": "-i", "numbers": "-n", "after": "-A", "before": "-B", "around": "-C"},
)
async def grep(
    ctx: Context[Any],
    pattern: Annotated[str, "A regular expression"],
    path: Annotated[str, "A file or folder"] = ".",
    glob: Annotated[str | None, "Only these files, as in *.{ts,tsx}; !tests leaves out"] = None,
    type: Annotated[str | None, "A language or an extension, such as py"] = None,
    output_mode: Literal["files_with_matches", "content", "count"] = "files_with_matches",
    ignore_case: Annotated[bool, "Ignore case"] = False,
    numbers: Annotated[bool, "Show line numbers"] = True,
    after: Annotated[Lines, "Lines to show after a match"] = 0,
    before: Annotated[Lines, "Lines to show before a match"] = 0,
    around: Annotated[Lines, "Lines to show on both sides"] = 0,
    multiline: Annotated[bool, "Let a match span lines, and . match a newline"] = False,
    head_limit: Annotated[int, Meta(ge=0), "Lines of output; 0 for all that fit"] = 250,
    offset: Annotated[int, Meta(ge=0, le=100_000), "Lines of output to skip"] = 0,
) -> str:
    """Search the text of files. Leaves out binary files and what .gitignore names."""
    if "\0" in pattern or (not multiline and _NEWLINE.search(_CLASS.sub("", pattern))):
        raise ToolError("a pattern cannot hold a NUL, nor a newline unless multiline is set")
    query = Query(pattern, ignore_case, multiline, around or before, around or after)
    end = offset + min(head_limit or _MAX_LINES, _MAX_LINES)
    tree = Tree(ctx, path or ".")

    def work() -> str:
        if tree.is_folder:
            _narrow(tree, glob, type)
        else:
            with explained(path), open_regular(tree.start, path) as file:
                if is_binary(file.read(SNIFF_BYTES)):
                    raise ToolError(f"{path} is a binary file, and Grep searches only text")
        search = _Search(tree, query)
        if output_mode == "content":
            lines, total, exact = search.content(end + 1, numbers)
        else:
            lines, exact = search.counts() if output_mode == "count" else search.files(), True
            total = len(lines)
        if not total:
            return "No matches."
        return page(lines[offset:end], offset, total, exact=exact)

    return await tree.search(work)


def _narrow(tree: Tree, glob: str | None, language: str | None) -> None:
    if language:
        language = language.lstrip("*.")
        known = (found for names, found in _EXTENSIONS.items() if language.lower() in names.split())
        if not re.fullmatch(r"[\w.+-]+", language):
            raise ToolError(f"type is one language or extension, not {language!r}: use glob")
        tree.only_names([f"*.{extension}" for extension in next(known, language).split()])
    if glob:
        if not re.search(r"[{}!/]", glob) and len(several := re.split(r", ?(?=\*)", glob)) > 1:
            glob = f"{{{','.join(several)}}}"
        glob += "**" * (glob.endswith("/") and not glob.startswith("!"))
        tree.only(glob.removeprefix(".") if glob.startswith("./") else glob)


class _Search:
    def __init__(self, tree: Tree, query: Query) -> None:
        self._tree, self._query = tree, query
        self._scanner = Scanner(query, tree.check, as_text=not tree.is_folder)
        self._arguments = ["--with-filename", f"--regexp={query.pattern}"]
        self._arguments += ["--ignore-case"] * query.ignore_case + ["--text"] * (not tree.is_folder)
        if _SEES_CR.search(query.pattern) and r"\r" not in query.pattern:
            self._arguments.append("--crlf")

    def _ripgrep(self, *arguments: str) -> Iterator[bytes]:
        if self._query.multiline:  # It counts these in ways of its own, and misses CRLF in them.
            raise Unsupported
        return self._tree.ripgrep(*arguments, *self._arguments)

    def _scan(self, *, first_only: bool) -> list[tuple[str, int]]:
        count, top = self._scanner.count, self._tree.absolute
        found = ((name, count(top + name, first_only=first_only)) for name in self._tree.walk())
        return [pair for pair in found if pair[1]]

    def files(self) -> list[str]:
        try:
            names = list(self._tree.keep(self._ripgrep("--files-with-matches")))
        except Unsupported:
            names = [name for name, _ in self._scan(first_only=True)]
        return list(map(self._tree.show, sorted(names)))

    def counts(self) -> list[str]:
        try:
            listed = os.fsdecode(b"".join(self._ripgrep("--count")))
            pairs = re.findall(r"([^\0]+)\0(\d+)\r?\n", listed)
            counts = [pair for pair in pairs if self._tree.wants(pair[0])]
            self._tree.vet(name for name, _ in counts)
        except Unsupported:
            counts = self._scan(first_only=False)
        return [f"{self._tree.show(name)}:{count}" for name, count in sorted(counts)]

    def content(self, needed: int, numbers: bool) -> tuple[list[str], int, bool]:
        """The first `needed` lines of output, how many there are, and whether that is exact."""
        try:
            kept, total, exact = self._first(self._ripgrep_blocks(needed), needed)
        except Unsupported:
            kept, total, exact = self._first(self._scanned_blocks(needed), needed)
        lines: list[str] = []
        for name, block in kept:
            if lines and self._has_gaps:
                lines.append("--")
            shown = self._tree.show(name)
            for line in block.decode(errors="replace").split("\n")[:needed]:
                if number := _NUMBER.match(line):
                    text = line[number.end() :].rstrip("\r")
                    text = text if len(text) <= _WIDTH else f"{text[:_WIDTH]}[...]"
                    line = f"{shown}{number[2]}{number[0] if numbers else ''}{text}"
                lines.append(line.rstrip("\r"))
        return lines, total, exact

    @property
    def _has_gaps(self) -> bool:
        return bool(self._query.before or self._query.after)

    def _first(
        self, blocks: Iterable[tuple[str, bytes]], needed: int
    ) -> tuple[list[tuple[str, bytes]], int, bool]:
        """Files come in any order, and only those that can be on the page are kept."""
        kept: list[tuple[str, bytes]] = []
        total, held, exact, gap = 0, 0, True, self._has_gaps
        last: str | None = None
        for name, block in blocks:
            if (size := block.count(b"\n") + 1) >= needed:
                size, exact = needed, False
            total += size + gap
            if last is not None and name > last:
                continue
            kept.append((name, block))
            if (held := held + size) > 2 * needed:
                kept.sort()
                while held - (size := min(kept[-1][1].count(b"\n") + 1, needed)) >= needed:
                    held -= size
                    kept.pop()
                last = kept[-1][0]
        return sorted(kept), max(total - gap, 0), exact

    def _ripgrep_blocks(self, needed: int) -> Iterator[tuple[str, bytes]]:
        query, wants, rest = self._query, self._tree.wants, b""
        arguments = ["--heading", "--line-number", f"--max-count={needed}"]
        arguments += [f"--max-columns={_WIDTH * 5}", "--max-columns-preview"]
        if self._has_gaps:
            arguments += [f"--before-context={query.before}", f"--after-context={query.after}"]

        def split(data: bytes) -> Iterator[tuple[str, bytes]]:
            names = []
            for whole in data.split(b"\n\n"):
                path, _, block = whole.partition(b"\0")
                if block and wants(name := os.fsdecode(path)):
                    if (
                        block.endswith(b")")
                        and b"WARNING: stopped searching binary" in block[-200:]
                    ):
                        block = block.rpartition(b"\n")[0]
                    names.append(name)
                    yield name, block
            self._tree.vet(names)

        for data in self._ripgrep(*arguments):
            done, _, rest = (rest + data).replace(b"\r\n", b"\n").rpartition(b"\n\n")
            yield from split(done)
        yield from split(rest.removesuffix(b"\n"))

    def _scanned_blocks(self, needed: int) -> Iterator[tuple[str, bytes]]:
        for name in self._tree.walk():
            lines = islice(self._scanner.lines(self._tree.absolute + name, needed), needed)
            if block := "\n".join([line[: _WIDTH * 2] for line in lines]):
                yield name, clean(block).encode()
