import asyncio
import codecs
import os
import random
from pathlib import Path

import pytest
from hypothesis import assume, given
from hypothesis import strategies as st

from norma.core.failures import ToolError
from norma.core.messages import Media
from norma.permissions import Permissions
from norma.permissions.actions import Action
from norma.tools.files import document
from norma.tools.files.document import Document
from norma.tools.spill import spill

SAVED = {
    "plain": lambda text: text.encode(),
    "crlf": lambda text: text.replace("\n", "\r\n").encode(),
    "cr": lambda text: text.replace("\n", "\r").encode(),
    "bom": lambda text: text.encode("utf-8-sig"),
    "notepad": lambda text: text.replace("\n", "\r\n").encode("utf-8-sig"),
    "powershell": lambda text: codecs.BOM_UTF16_LE + text.replace("\n", "\r\n").encode("utf-16-le"),
    "utf-16-be": lambda text: codecs.BOM_UTF16_BE + text.encode("utf-16-be"),
    "windows-1252": lambda text: text.replace("\n", "\r\n").encode("cp1252"),
    "no last newline": lambda text: text.rstrip("\n").replace("\n", "\r\n").encode(),
    "stray byte": lambda text: text.encode().replace(b"caf", b"\xffcaf"),
}


@pytest.mark.parametrize("form", SAVED)
async def test_read_then_edit_changes_only_the_edited_bytes(use, root, form):
    save = SAVED[form]
    use.make({"f": save("one\n\ttwo  \n\ncafé\x0c\nend\n")})
    lines = [line.partition("\t")[2] for line in (await use("Read", file_path="f")).split("\n")]
    assert lines[:3] == ["one", "\ttwo  ", ""] and lines[4:] == ["end"]
    await use("Edit", file_path="f", old_string="\n".join(lines[:2]), new_string="1\n1.5\n2")
    await use("Edit", file_path="f", old_string="end", new_string="the\nend")
    assert (root / "f").read_bytes() == save("1\n1.5\n2\n\ncafé\x0c\nthe\nend\n")


@pytest.mark.parametrize("form", ["plain", "crlf", "cr", "bom", "notepad", "powershell"])
async def test_an_overwrite_keeps_the_mark_the_encoding_and_the_endings(use, root, form):
    use.make({"f": SAVED[form]("old\ntext\n")})
    assert (await use("Write", file_path="f", content="né\nw\n")).startswith("Overwrote")
    assert (root / "f").read_bytes() == SAVED[form]("né\nw\n")


async def test_mixed_endings_stay_as_they_were(use, root):
    use.make({"f": b"a\r\nb\nc\r\nd\n"})
    await use("Edit", file_path="f", old_string="a\nb\nc\nd", new_string="a\nb\nc\nnew\nd")
    assert (root / "f").read_bytes() in (b"a\r\nb\nc\r\nnew\r\nd\n", b"a\r\nb\nc\r\nnew\nd\n")


async def test_a_new_line_ends_as_its_neighbours_do(use, root):
    use.make({"f": b"a\r\nb\r\nc\nd\n"})
    await use("Edit", file_path="f", old_string="a", new_string="a\nA")
    await use("Edit", file_path="f", old_string="d", new_string="d\nD")
    assert (root / "f").read_bytes() == b"a\r\nA\r\nb\r\nc\nd\nD\n"


LINES = st.lists(st.tuples(st.text("abé \t", max_size=3), st.sampled_from(["\n", "\r\n"])))


@given(LINES, LINES, LINES, st.text("xy\n", max_size=6))
def test_any_edit_leaves_the_bytes_around_it(before, inside, after, new):
    head, middle, tail = ("".join(map("".join, part)) for part in (before, inside, after))
    old = f"<{middle}>".replace("\r\n", "\n")
    assume(old != new)
    edited = Document.decode(f"{head}<{middle}>{tail}".encode()).edited(old, new, False)[0].encode()
    assert edited.startswith(head.encode()) and edited.endswith(tail.encode())
    written = edited[len(head.encode()) : len(edited) - len(tail.encode())]
    assert written.replace(b"\r\n", b"\n") == new.encode()


def outcome(data, edits):
    try:
        text = Document.decode(data)
        for edit in edits:
            text = text.edited(*edit)[0]
        return text.encode(), text.overwritten("a\nb\n").encode()
    except ToolError as error:
        return str(error).partition(".")[0]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16"])
def test_a_file_of_many_blocks_is_edited_as_if_it_were_one(encoding, monkeypatch):
    rng, made = random.Random(1), 0
    for _ in range(1500):
        letters = ["a", "b", "c", "\u0a41\u0100", "\n", rng.choice(["\n", "\r\n"])]
        text = "".join(rng.choices(letters, k=80))
        plain, starts = text.replace("\r\n", "\n"), rng.sample(range(60), rng.randint(1, 2))
        olds = [plain[at : at + rng.randint(1, 9)] for at in starts]
        edits = [(old, rng.choice(["x", "x\n", "\nx\ny"]), rng.random() < 0.5) for old in olds]
        whole = outcome(text.encode(encoding), edits)
        with monkeypatch.context() as patch:
            patch.setattr(document, "_BLOCK_BYTES", rng.randint(4, 40))
            assert outcome(text.encode(encoding), edits) == whole, (text, edits)
        made += isinstance(whole, tuple)
    assert made > 500


def test_a_last_block_that_an_edit_left_with_no_line_end_follows_the_one_before(monkeypatch):
    monkeypatch.setattr(document, "_BLOCK_BYTES", 8)
    edits = [("b\n", "", False), ("c", "\n", False)]
    assert outcome(b"a long line\r\nthen b\r\nc", edits)[0] == b"a long line\r\nthen \r\n"


async def test_bytes_that_do_not_decode_are_never_replaced(use, root):
    use.make({"f": b"caf\xe9 x\n"})
    shown = (await use("Read", file_path="f")).partition("\t")[2]
    for name, input in [
        ("Write", {"content": shown}),
        ("Edit", {"old_string": shown, "new_string": shown + "!"}),
        ("Edit", {"old_string": "x", "new_string": "ü"}),
    ]:
        with pytest.raises(ToolError, match="not UTF-8"):
            await use(name, file_path="f", **input)
    assert (root / "f").read_bytes() == b"caf\xe9 x\n"


async def test_edits_made_at_once_all_land_in_order(use, root):
    use.make({"f": "<0>"})
    (root / "alias").symlink_to("f")
    edits = [
        use(
            "Edit", file_path=("f", "alias")[n % 2], old_string=f"<{n}>", new_string=f"{n}<{n + 1}>"
        )
        for n in range(8)
    ]
    await asyncio.gather(*edits)
    assert (root / "f").read_text() == "01234567<8>"


async def test_a_change_from_outside_needs_a_new_read_but_a_touch_does_not(use, root):
    use.make({"f": "one"})
    await use("Read", file_path="f")
    os.utime(root / "f", (1, 1))
    await use("Edit", file_path="f", old_string="one", new_string="two")
    await use("Move", source="f", destination="g")
    times = (root / "g").stat()
    use.make({"g": "twO"})
    os.utime(root / "g", ns=(times.st_atime_ns, times.st_mtime_ns))
    for name in "Edit", "Write", "Delete":
        with pytest.raises(ToolError, match="changed since you read it"):
            await use(name, file_path="g", path="g", old_string="t", new_string="T", content="")
    await use("Read", file_path="g")
    await use("Edit", file_path="g", old_string="t", new_string="T")
    assert (root / "g").read_text() == "TwO"


async def test_an_exact_edit_needs_no_new_read_after_the_sessions_own_command(use, root):
    use.make({"f": "one\n"})
    await use("Read", file_path="f")
    with pytest.raises(ToolError, match="Exit code 1"):
        await use("Bash", command="echo formatted >> f; false")
    for old, new in ("one", "two"), ("two", "three"):
        said = await use("Edit", file_path="f", old_string=old, new_string=new)
        assert "had changed while a command of yours ran" in said
    assert (root / "f").read_text() == "three\nformatted\n"

    edit = {"file_path": "f", "old_string": "three", "new_string": "four"}
    for name, more in ("Write", {"content": ""}), ("Edit", {"replace_all": True}):
        with pytest.raises(ToolError, match="changed since you read it"):
            await use(name, **edit, **more)

    use.make({"f": "three, says a person\n"})
    await use("Bash", command="true")
    with pytest.raises(ToolError, match="changed since you read it"):
        await use("Edit", **edit)


async def test_a_save_that_lands_while_the_change_is_recorded_is_kept(use, root):
    async def person_saves(change):
        use.make({"f": "person"})

    use.make({"f": "one"})
    use.changing = person_saves
    for name in "Write", "Delete":
        use.make({"f": "one"})
        with pytest.raises(ToolError, match="changed"):
            await use(name, file_path="f", path="f", content="agent")
        assert (root / "f").read_text() == "person"


async def test_a_link_stays_a_link_and_a_script_stays_executable(use, root):
    use.make({"bin/run": "old"})
    (root / "bin/run").chmod(0o751)
    (root / "link").symlink_to("bin/run")
    await use("Edit", file_path="link", old_string="old", new_string="new")
    await use("Write", file_path="link", content="newer")
    assert (root / "link").is_symlink() and (root / "bin/run").read_text() == "newer"
    assert (root / "bin/run").stat().st_mode & 0o777 == 0o751
    assert [each.name for each in (root / "bin").iterdir()] == ["run"]


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("x = 1", "x = 2", "2 times, at lines 2, 4"),
        ("def total():\n  x = 1", "y", "nearest text is:\n     3\tdef total"),
        ("def totl():", "y", "     3\tdef total"),
        ("     1\tdef first():", "y", "line numbers"),
        ("", "y", "empty"),
        ("first", "first", "the same"),
    ],
)
async def test_a_failed_edit_says_how_to_succeed(use, old, new, message):
    use.make({"f": "def first():\n    x = 1\ndef total():\n    x = 1\n"})
    with pytest.raises(ToolError, match=message):
        await use("Edit", file_path="f", old_string=old, new_string=new)
    assert use.changes == []


async def test_an_empty_old_string_is_not_replaced_everywhere(use):
    use.make({"f": "ab"})
    with pytest.raises(ToolError, match="empty"):
        await use("Edit", file_path="f", old_string="", new_string="x", replace_all=True)


async def test_multi_edit_is_all_or_nothing(use, root):
    use.make({"f": "a a"})
    first = {"old_string": "a", "new_string": "b", "replace_all": True}
    with pytest.raises(ToolError, match="edit 2 failed"):
        await use("MultiEdit", file_path="f", edits=[first, first])
    assert (root / "f").read_text() == "a a"
    edits = [first, {"old_string": "b b", "new_string": "c"}]
    assert "3 replacements" in await use("MultiEdit", file_path="f", edits=edits)
    assert (root / "f").read_text() == "c"


async def test_what_is_not_a_text_file_is_refused_by_name(use, root):
    use.make({"bin": b"\0\1", "dir/readme.md": "", "locked": "x"})
    os.mkfifo(root / "pipe")
    (root / "locked").chmod(0o444)
    (root / "loop").symlink_to("loop")
    assert await use("Read", file_path="bin") == "bin is a binary file of 2 bytes."
    for name, path, message in [
        ("Read", "pipe", "not a regular file"),
        ("Write", "pipe", "not a regular file"),
        ("Read", "dir", "is a folder"),
        ("Write", "dir", "is a folder"),
        ("Write", "loop", "symbolic links"),
        ("Write", "bin/x", "is a file"),
        ("Write", "locked", "read-only"),
        ("Write", "x" * 300, "too long"),
        ("Edit", "bin", "binary"),
        ("Read", "dir/readme.mb", "did you mean readme.md"),
    ]:
        with pytest.raises(ToolError, match=message):
            await use(name, file_path=path, content="", old_string="a", new_string="b")


async def test_reading_on_from_each_notice_gives_every_line_once(use):
    lines = [f"{n} é{'x' * (n % 90)}" for n in range(1, 5001)]
    use.make({"f": "\r\n".join(lines) + "\r\n"})
    seen, offset = [], 1
    while offset:
        text = await use("Read", file_path="f", offset=offset)
        assert len(text) <= 30_000
        text, _, more = text.partition("\n[The file has 5,000 lines: read on with offset=")
        seen += text.split("\n")
        offset = more and int(more[:-2])
    assert seen == [f"{n:6}\t{line}" for n, line in enumerate(lines, 1)]


async def test_read_marks_its_edges(use):
    use.make({"empty": "", "two": "a\nb\n", "wide": "é" * 300_000 + "\nnext"})
    assert await use("Read", file_path="empty") == "[Empty file.]"
    assert await use("Read", file_path="two", limit=2) == "     1\ta\n     2\tb"
    assert "ends at line 2" in await use("Read", file_path="two", offset=9)
    wide = f"     1\t{'é' * 2000}[... the line goes on]\n     2\tnext"
    assert await use("Read", file_path="wide") == wide


async def test_images_and_pdfs_are_known_by_their_content(use):
    png = b"\x89PNG\r\n\x1a\n\0"
    use.make({"shot.jpg": png, "paper": b"%PDF-1.7", "huge.png": png + bytes(4_000_000)})
    assert (await use("Read", file_path="shot.jpg"))[1] == Media("image/png", png, name="shot.jpg")
    assert (await use("Read", file_path="paper"))[1].mime == "application/pdf"
    with pytest.raises(ToolError, match="smaller copy"):
        await use("Read", file_path="huge.png")


async def test_long_output_is_saved_where_the_model_may_read_it_unasked(use, root, tmp_path):
    def verdict(path):
        touches = use.tools["Read"].touches({"file_path": str(path)})
        return Permissions().judge(Action("Read", True, touches=touches), root).verdict

    assert await spill(use.context, "short", 500) == "short"
    text = await spill(use.context, "".join(f"é{n}\n" for n in range(1000)), 500)
    assert len(text) <= 500 and text.startswith("é0\n") and "é999\n" in text
    assert "5,890 bytes, 1,000 lines" in text
    path = Path(text.rpartition(" are in ")[2][:-1])
    assert path.stat().st_mode & 0o777 == 0o600
    assert "é500" in await use("Read", file_path=str(path))
    path.with_name("9.log").symlink_to(tmp_path / "private")
    assert [verdict(each) for each in (path, path.with_name("9.log"), path.parent)] == [
        "allow",
        "ask",
        "ask",
    ]
    await use.kit.close()
    assert not path.parent.exists() and verdict(path) == "ask"


async def test_utf_32_is_not_taken_for_utf_16_and_damaged(use):
    use.make({"wide.txt": b"\xff\xfe\0\0" + "a\nb\n".encode("utf-32-le")})
    with pytest.raises(ToolError, match="binary"):
        await use("Edit", file_path="wide.txt", old_string="b", new_string="two")
