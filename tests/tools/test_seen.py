"""A person's edit is kept, whichever process the session goes on in."""

import os

import pytest

from norma import Agent, NeedsApproval, Permissions
from norma.journal import state
from norma.testing import Scripted, call
from norma.tools import coding_tools

READ, WRITE = call("Read", file_path="f"), call("Write", file_path="f", content="agent")


@pytest.fixture
def session(root, tmp_path):
    """The same session, on an agent that shares only the journal with the last."""
    (root / "f").write_text("first")
    return lambda *steps, mode="acceptEdits": Agent(
        Scripted(*steps),
        tools=coding_tools(),
        root=root,
        journal=tmp_path / "j.db",
        permissions=Permissions(mode),
    ).session("s")


@pytest.mark.parametrize(("saved", "left"), [("first", "agent"), ("person", "person")])
async def test_an_approved_write_keeps_what_was_saved_during_the_pause(session, root, saved, left):
    with pytest.raises(NeedsApproval) as pause:
        await session(READ, WRITE, mode="default").run("Go.")
    (root / "f").write_text(saved)
    await session().approve(pause.value.calls[0].id)
    await session("Done.", mode="default").resume()
    assert (root / "f").read_text() == left


@pytest.mark.parametrize("compacted", [False, True])
async def test_a_later_run_must_read_a_changed_file_again(session, root, compacted):
    for _ in range(3):
        await session(WRITE, str(list(range(500)))).run("Write.")
    if compacted:
        assert await session("Summary.").compact()
    (root / "f").write_text("person")
    result = await session(WRITE, call("Delete", path="f"), READ, WRITE, "Done.").run("Again.")
    assert [each.status for each in result.calls] == ["error", "error", "ok", "ok"]


async def test_a_rewind_takes_back_what_was_seen(session, root):
    kept = session(READ, WRITE, "Done.", WRITE, "Done.", READ, "Seen.", WRITE, "Done.")
    await kept.run("Write.")
    await kept.rewind(1)
    assert (await kept.run("Again.")).calls[0].status == "ok"
    (root / "f").write_text("person")
    await kept.run("Look.")
    await kept.rewind(-2)
    await kept.run("Write.")
    assert (root / "f").read_text() == "person"


async def test_a_file_whose_name_is_not_in_utf8_is_read(session, root):
    try:
        (odd := root / os.fsdecode(b"caf\xe9")).write_text("menu")
    except OSError:
        pytest.skip("this file system takes only UTF-8")
    (root / "link").symlink_to(odd)
    [read] = (await session(call("Read", file_path="link"), "Done.").run("Go.")).calls
    assert "menu" in read.text


async def test_a_compaction_keeps_the_file_that_was_read_again(session, root, monkeypatch):
    monkeypatch.setattr(state, "_FILES_CARRIED", 1)
    (root / "g").write_text("other")
    for step in READ, call("Read", file_path="g"), READ:
        await session(step, str(list(range(500)))).run("Read.")
    assert await session("Summary.").compact()
    (root / "f").write_text("person")
    await session(WRITE, "Done.").run("Write.")
    assert (root / "f").read_text() == "person"
