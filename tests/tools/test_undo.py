import asyncio
import os
import random
import sys
import tempfile
from contextlib import suppress
from pathlib import Path

import msgspec
import pytest

from norma import Agent, Context, tool
from norma.core.changes import Change
from norma.core.failures import SetupError, ToolError
from norma.journal.facts import Changed
from norma.permissions import Permissions
from norma.testing import Scripted, call
from norma.tools import coding_tools
from norma.tools.files.undo import content_at, restore


def picture(root):
    def describe(path):
        if path.is_symlink():
            return "link", str(path.readlink())
        return path.stat().st_mode, None if path.is_dir() else path.read_bytes()

    return {str(path.relative_to(root)): describe(path) for path in root.rglob("*")}


async def test_move_copy_delete_and_mkdir_do_what_they_say(use, root):
    use.make({"src/run.sh": "go", "src/deep/b": "b"})
    (root / "src/run.sh").chmod(0o755)
    (root / "src/link").symlink_to("run.sh")
    before = picture(root / "src")
    await use("Copy", source="src", destination="new/copy")
    await use("Move", source="src", destination="lib/moved")
    assert picture(root / "new/copy") == picture(root / "lib/moved") == before
    await use("Delete", path="new")
    await use("Mkdir", path="x/y")
    assert sorted(each.name for each in root.iterdir()) == ["lib", "x"]
    assert "already there" in await use("Mkdir", path="x/y")


async def test_deleting_or_moving_a_link_leaves_its_target(use, root):
    use.make({"real/a": "a"})
    (root / "link").symlink_to("real")
    await use("Move", source="link", destination="other")
    assert (root / "other").is_symlink()
    await use("Delete", path="other/")
    assert list(picture(root)) == ["real", "real/a"]


@pytest.mark.parametrize(
    ("name", "input", "message"),
    [
        ("Move", {"source": "a", "destination": "d/b"}, "exists: Delete it"),
        ("Copy", {"source": "a", "destination": "d"}, "as in d/a"),
        ("Move", {"source": "a", "destination": "new/"}, "as in new/a"),
        ("Copy", {"source": "a", "destination": "new/."}, "as in new/a"),
        ("Copy", {"source": "a", "destination": "$TMPDIR/a"}, "only a command expands"),
        ("Write", {"file_path": "${HOME}/a", "content": ""}, "only a command expands"),
        ("Move", {"source": "d", "destination": "d/e"}, "inside the source"),
        ("Move", {"source": "nope", "destination": "e"}, "does not exist"),
        ("Copy", {"source": "d", "destination": "a/e"}, "is a file"),
        ("Delete", {"path": "."}, "root"),
        ("Delete", {"path": "d/.."}, "root"),
        ("Delete", {"path": ""}, "not a path"),
        ("Mkdir", {"path": "a"}, "is a file"),
    ],
)
async def test_a_refused_call_changes_nothing(use, root, name, input, message):
    use.make({"a": "a", "d/b": "b"})
    before = picture(root)
    with pytest.raises(ToolError, match=message):
        await use(name, **input)
    assert picture(root) == before
    assert restore(use.changes) == []


async def test_a_folder_cannot_carry_a_file_past_a_deny_rule(use, root):
    use.make({"conf/key.pem": "secret", "plain/x.lock": ""})
    use.permissions = Permissions(deny=["Read(conf/key.pem)", "Edit(out/*.lock)"])
    for name in "Copy", "Move":
        with pytest.raises(ToolError, match="deny rule"):
            await use(name, source="conf", destination="open")
        with pytest.raises(ToolError, match="lock"):
            await use(name, source="plain", destination="out")
    assert sorted(each.name for each in root.iterdir()) == ["conf", "plain"]


async def test_what_could_not_be_undone_is_not_deleted(use, root):
    use.make({"data/big": "", "run/a": ""})
    os.truncate(root / "data/big", 1 << 30)
    os.mkfifo(root / "run/pipe")
    with pytest.raises(ToolError, match="use a command"):
        await use("Delete", path="data")
    with pytest.raises(ToolError, match="pipe"):
        await use("Delete", path="run")
    assert (root / "data/big").exists() and (root / "run/a").exists()


@pytest.mark.parametrize("seed", range(25))
async def test_any_series_of_changes_is_undone_to_any_point(use, root, seed):
    use.make({"a": b"one\r\n\xff", "b/a": "two", "b/c/a": "three"})
    (root / "a").chmod(0o750)
    (root / "b/c").chmod(0o700)
    (root / "c").symlink_to("b")
    rng, points = random.Random(seed), []
    for step in range(14):
        points.append((len(use.changes), picture(root)))
        one, other = ("/".join(rng.choices("abcd", k=rng.randint(1, 2))) for _ in range(2))
        name = rng.choice(["Write", "Move", "Copy", "Delete", "Mkdir"])
        with suppress(ToolError):
            await use(
                name, file_path=one, content=f"{step}", path=one, source=one, destination=other
            )
    changes = msgspec.json.decode(msgspec.json.encode(use.changes), type=list[Change])
    for count, expected in rng.choice(points), points[0]:
        restore(changes[count:])
        assert picture(root) == expected
        del changes[count:]


async def test_a_later_edit_stops_the_whole_undo_and_is_named(use, root):
    for name in "abc":
        await use("Write", file_path=name, content="agent")
    use.make({"a": "person", "c": "person"})
    with pytest.raises(SetupError, match=f"{root}/a, {root}/c"):
        restore(use.changes)
    assert (root / "b").exists()


async def test_an_edit_between_two_of_the_agents_is_not_lost(use, root):
    use.make({"a": "1"})
    await use("Write", file_path="a", content="2")
    use.make({"a": "2 person"})
    await use("Read", file_path="a")
    await use("Edit", file_path="a", old_string="2", new_string="3")
    with pytest.raises(SetupError):
        restore(use.changes)
    assert restore(use.changes[1:]) == [str(root / "a")]
    assert (root / "a").read_text() == "2 person"


async def test_a_change_announced_but_never_made_is_passed_over(use, root):
    use.make({"a": "1"})
    await use("Write", file_path="a", content="2")
    await use("Write", file_path="a", content="3")
    use.make({"a": "2"})
    assert restore(use.changes) == [str(root / "a")]
    assert (root / "a").read_text() == "1"
    assert restore(use.changes) == []


async def test_a_new_folder_stays_while_it_holds_a_persons_file(use, root):
    await use("Write", file_path="new/a", content="agent")
    use.make({"new/b": "person"})
    assert restore(use.changes) == [str(root / "new/a")]
    assert list(picture(root)) == ["new", "new/b"]


async def test_undo_does_not_write_through_a_folder_that_became_a_link(use, root, tmp_path):
    use.make({"d/a": "1"})
    await use("Delete", path="d/a")
    (root / "d").rmdir()
    (root / "d").symlink_to(tmp_path)
    with pytest.raises(SetupError, match="d/a"):
        restore(use.changes)
    assert not (tmp_path / "a").exists()


@pytest.fixture
def session_with(root, tmp_path, monkeypatch):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    (root / "a").write_text("first")
    permissions = Permissions("bypassPermissions", sandbox=False)
    return lambda *replies: Agent(
        Scripted(*replies), tools=coding_tools(), root=root, permissions=permissions
    ).session()


WRITE = call("Write", file_path="a", content="agent")


@pytest.mark.parametrize("command", ["echo ' tidied' >> a", "echo ' tidied' >> a; false", "rm a"])
async def test_a_rewind_takes_back_what_a_command_did_to_an_edited_file(
    session_with, root, command
):
    async with session_with(WRITE, call("Bash", command=command), "Done.") as session:
        await session.run("Go.")
        done = await session.rewind(0)
    assert (root / "a").read_text() == "first" and done.restored == [str(root / "a")]
    assert [each.input["command"] for each in done.not_undone] == [command]
    if command == "rm a":
        assert done.copies is None
    else:
        assert Path(f"{done.copies}{root}/a").read_text() == "agent tidied\n"


async def test_a_command_does_not_hide_a_persons_edit_from_a_rewind(session_with, root):
    async with session_with(WRITE, "Done.", call("Bash", command="echo >> a"), "Done.") as session:
        await session.run("Write.")
        (root / "a").write_text("person")
        await session.run("Tidy.")
        with pytest.raises(SetupError, match="later changes"):
            await session.rewind(0)
        await session.rewind(2)
    assert (root / "a").read_text() == "person"


async def test_large_files_come_back_whole_and_other_tasks_run_meanwhile(root, tmp_path):
    rng = random.Random(1)
    saved = {name: rng.randbytes(size) for name, size in [("d/a", 1 << 20), ("d/b", 99_999)]}
    saved["text"] = b"line\r\n" * 50_000 + b"end"
    (root / "d").mkdir()
    for name, data in saved.items():
        (root / name).write_bytes(data)
    edit = call("Edit", file_path="text", old_string="end", new_string="END")
    agent = Agent(
        Scripted(call("Delete", path="d"), edit, "Done."),
        tools=coding_tools(),
        root=root,
        permissions=Permissions("acceptEdits"),
        journal=tmp_path / "j.db",
    )
    running, seen = asyncio.create_task(agent.session("s").run("Go.")), set()
    while not running.done():
        seen.add(sum(isinstance(fact, Changed) for _, fact in await agent.journal.read("s")))
        await asyncio.sleep(0)
    assert [each.status for each in running.result().calls] == ["ok", "ok"] and len(seen) > 20
    await agent.session("s").rewind(0)
    assert {name: (root / name).read_bytes() for name in saved} == saved


async def test_a_record_that_was_cut_short_and_made_again_comes_back_once(root):
    (path := root / "f").write_bytes(data := random.Random(1).randbytes(200_000))
    change = Change(str(path), content_at(path), None)

    @tool(approval=False)
    async def remove(ctx: Context) -> None:
        first = asyncio.create_task(ctx.changing(change))
        await asyncio.sleep(0)
        first.cancel()
        await ctx.changing(change)
        path.unlink()

    session = Agent(Scripted(call("remove"), "Done."), tools=[remove], root=root).session("s")
    await session.run("Go.")
    await session.rewind(0)
    assert path.read_bytes() == data


async def test_a_write_counts_one_byte(use):
    assert await use("Write", file_path="a", content="a") == "Created a (1 byte)."


@pytest.mark.skipif(sys.platform != "linux", reason="other systems refuse such names")
async def test_names_that_are_not_utf8_are_changed_and_put_back(use, root, tmp_path):
    odd = os.fsdecode(b"caf\xe9 %41")
    use.make({f"old/{odd}/a": "a", f"old/{odd}.txt": "b", f"gone/{odd}": "c"})
    (root / "link").symlink_to(f"old/{odd}")
    before = picture(root)
    steps = (
        call("Write", file_path="link/new", content="new"),
        call("Edit", file_path="link/a", old_string="a", new_string="z"),
        call("Mkdir", path="link/folder"),
        call("Copy", source="old", destination="copy"),
        call("Move", source="old", destination="moved"),
        call("Delete", path="gone"),
    )
    agent = Agent(
        Scripted(*steps, "Done."),
        root=root,
        tools=coding_tools(),
        journal=tmp_path / "j.db",
        permissions=Permissions("bypassPermissions"),
    )
    result = await agent.session("odd").run("Go.")
    assert [each.status for each in result.calls] == ["ok"] * 6
    assert (root / "moved" / odd / "a").read_text() == "z" and not (root / "gone").exists()
    done = await agent.session("odd").rewind(0)
    assert picture(root) == before and not done.not_undone
    assert f"Restored: {root}/gone/caf\ufffd %41" in done.about_files()
