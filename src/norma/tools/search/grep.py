"""Grep: one page of the matches in a tree, in the order of their paths."""

import os
import re
from collections.abc import Iterable, Iterator
from itertools import islice, repeat
from typing import Annotated, Any, Literal

from msgspec import Meta

from ...core.failures import ToolError
from ...core.text import clean
from ..context import Context
from ..files.document import SNIFF_BYTES, is_binary
from ..functions import tool
from ..paths import explained, first_of, open_regular, page
from ..patterns import CLASS
from ..spill import reading
from .ripgrep import Ripgrep, Unsupported
from .scan import Query, Scanner
from .tree import Tree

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
_COUNT = re.compile(rb"\0(\d+)\r?\n")
_NEWLINE = re.compile(r"(?<!\\)(?:\\\\)*\\n|\n")
_SEES_CR = re.compile(r"[$.]|\\[sWDpPB]|\[[:^]")
"""Only such a pattern can tell CRLF from LF, and the flag that hides it slows others down."""
_CLASS = re.compile(rf"(?<!\\){CLASS}")

LineCount = Annotated[int, Meta(ge=0, le=1000)]


@tool(
    name="Grep",
    read_only=True,
    touches=lambda given: reading(given.get("path") or "."),
    aliases={"ignore_case": "-i", "numbers": "-n", "after": "-A", "before": "-B", "around": "-C"},
)
async def grep(
    ctx: Context[Any],
    pattern: Annotated[str, "A regular expression"],
    path: str = ".",
    glob: Annotated[str | None, "Only these files, as in *.{ts,tsx}; !tests leaves out"] = None,
    type: Annotated[str | None, "A language or an extension, such as py"] = None,
    output_mode: Literal["files_with_matches", "content", "count"] = "files_with_matches",
    ignore_case: bool = False,
    numbers: Annotated[bool, "Line numbers"] = True,
    after: Annotated[LineCount, "Lines after"] = 0,
    before: Annotated[LineCount, "Lines before"] = 0,
    around: Annotated[LineCount, "Lines on both sides"] = 0,
    multiline: Annotated[bool, "Let a match span lines, and . match a newline"] = False,
    head_limit: Annotated[int, Meta(ge=0), "Lines of output; 0 for all that fit"] = 250,
    offset: Annotated[int, Meta(ge=0, le=100_000), "Lines of output to skip"] = 0,
) -> str:
    """Search the text of files. Leaves out binary files and what .gitignore names."""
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
        search = Search(tree, query)
        if output_mode == "content":
            rows, total, exact = search.content(end + 1, numbers)
            lines = _under_names(rows[offset:end])
        else:
            names, total = search.files(end, counted=output_mode == "count")
            lines, exact = names[offset:end], True
        if not total:
            return "No matches."
        return page(lines, offset, total, exact=exact)

    return await tree.search(work)


def _under_names(rows: list[tuple[str, str]]) -> list[str]:
    """Put each file's name above its first line, as part of it, so that offsets count no names."""
    lines: list[str] = []
    last = None
    for name, line in rows:
        if name != last and name:
            gap = "\n" if last else ""
            line = f"{gap}{name}\n{line}"
        lines.append(line)
        last = name
    return lines


def _narrow(tree: Tree, glob: str | None, language: str | None) -> None:
    if language:
        language = language.lstrip("*.")
        known = (found for names, found in _EXTENSIONS.items() if language.lower() in names.split())
        if not re.fullmatch(r"[\w.+-]{1,50}", language):
            raise ToolError(f"type is one language or extension, not {language[:50]!r}: use glob")
        tree.only_names([f"*.{extension}" for extension in next(known, language).split()])
    if glob:
        if not re.search(r"[{}!/]", glob) and len(several := re.split(r", ?(?=\*)", glob)) > 1:
            glob = f"{{{','.join(several)}}}"
        glob += "**" * (glob.endswith("/") and not glob.startswith("!"))
        tree.only(glob.removeprefix(".") if glob.startswith("./") else glob)


class Search:
    """One query over one tree, by ripgrep where that can do it, and otherwise by a `Scanner`.

    Raises:
        ToolError: The pattern cannot be used.
    """

    def __init__(self, tree: Tree, query: Query) -> None:
        self._tree, self._query = tree, query
        tree.without_secrets()
        self._scanner = Scanner(query, tree.check, as_text=not tree.is_folder)
        if "\0" in query.pattern or (
            not query.multiline and _NEWLINE.search(_CLASS.sub("", query.pattern))
        ):
            raise ToolError("a pattern cannot hold a NUL, nor a newline unless multiline is set")
        self._ripgrep = Ripgrep(tree)
        self._arguments = ["--with-filename", f"--regexp={query.pattern}"]
        self._arguments += ["--ignore-case"] * query.ignore_case + ["--text"] * (not tree.is_folder)
        if _SEES_CR.search(query.pattern) and r"\r" not in query.pattern:
            self._arguments.append("--crlf")

    def _output(self, *arguments: str) -> Iterator[bytes]:
        if self._query.multiline:  # It counts these in ways of its own, and misses CRLF in them.
            raise Unsupported
        return self._ripgrep.search(*arguments, *self._arguments)

    def _wanted(self, names: list[str]) -> list[str]:
        self._ripgrep.vet(names := self._tree.wanted(names))
        return names

    def files(self, needed: int, *, counted: bool) -> tuple[list[str], int]:
        """The first `needed` files that match, and how many do."""
        try:
            found = self._ripgrep_counts() if counted else self._ripgrep_files()
            first, total = first_of(found, needed)
        except Unsupported:
            count, top = self._scanner.count, self._tree.absolute
            counts = ((n, count(top + n, first_only=not counted)) for n in self._tree.walk())
            first, total = first_of((pair for pair in counts if pair[1]), needed)
        return [self._tree.show(name) + f":{count}" * counted for name, count in first], total

    def _ripgrep_files(self) -> Iterator[tuple[str, int]]:
        for names in Ripgrep.records(self._output("--files-with-matches"), b"\0"):
            yield from zip(self._wanted(names), repeat(1))

    def _ripgrep_counts(self) -> Iterator[tuple[str, int]]:
        rest = b""
        for data in self._output("--count"):
            *parts, rest = _COUNT.split(rest + data)
            counts = dict(zip(map(os.fsdecode, parts[::2]), map(int, parts[1::2]), strict=True))
            yield from ((name, counts[name]) for name in self._wanted(list(counts)))

    def content(self, needed: int, numbers: bool) -> tuple[list[tuple[str, str]], int, bool]:
        """The first `needed` lines with their files, how many there are, and if that is exact."""
        try:
            kept, total, exact = self._first(self._ripgrep_blocks(needed), needed)
        except Unsupported:
            kept, total, exact = self._first(self._scanned_blocks(needed), needed)
        lines: list[tuple[str, str]] = []
        for name, block in kept:
            if lines and self._has_gaps:
                lines.append(("", ""))
            shown = self._tree.show(name)
            for line in block.decode(errors="replace").split("\n")[:needed]:
                if number := _NUMBER.match(line):
                    text = line[number.end() :].rstrip("\r")
                    text = text if len(text) <= _WIDTH else f"{text[:_WIDTH]}[...]"
                    line = f"{number[0] if numbers else number[2]}{text}"
                lines.append((shown, line.rstrip("\r")))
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
        query = self._query
        arguments = ["--heading", "--line-number", f"--max-count={needed}"]
        arguments += [f"--max-columns={_WIDTH * 5}", "--max-columns-preview"]
        if self._has_gaps:
            arguments += [f"--before-context={query.before}", f"--after-context={query.after}"]
        for batch in _by_file(self._output(*arguments), needed):
            parts = (whole.partition(b"\0") for whole in batch)
            blocks = {os.fsdecode(path): block for path, _, block in parts if block}
            for name in self._wanted(list(blocks)):
                block = blocks[name]
                if block.endswith(b")") and b"WARNING: stopped searching binary" in block[-200:]:
                    block = block.rpartition(b"\n")[0]
                yield name, block

    def _scanned_blocks(self, needed: int) -> Iterator[tuple[str, bytes]]:
        for name in self._tree.walk():
            lines = islice(self._scanner.lines(self._tree.absolute + name), needed)
            if block := "\n".join([line[: _WIDTH * 2] for line in lines]):
                yield name, clean(block).encode()


def _by_file(output: Iterable[bytes], needed: int) -> Iterator[list[bytes]]:
    """Cut ripgrep's output at its blank lines. Of a long part, little past `needed` is kept."""
    pieces: list[bytes] = []
    lines, rest = 0, b""
    for data in output:
        # The line endings at the end wait, as they may be the first half of a blank line.
        text = (data := rest + data).rstrip(b"\r\n")
        rest = data[len(text) :]
        more, *later = text.replace(b"\r\n", b"\n").split(b"\n\n")
        if lines <= needed:
            pieces.append(more)
            lines += more.count(b"\n")
        if later:
            yield [b"".join(pieces), *later[:-1]]
            pieces, lines = later[-1:], later[-1].count(b"\n")
    yield [b"".join(pieces)]
