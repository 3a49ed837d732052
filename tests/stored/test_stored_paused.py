"""Programs that a release left paused go on, and repeat nothing. `make_paused.py` stored them."""

import shutil
from pathlib import Path

import pytest
from stored import make_paused

from norma.host import places
from norma.journal.approvals import pending
from norma.journal.opening import open_journal


@pytest.fixture(params=["0.1.0"])
def journal(request, tmp_path):
    return shutil.copy(Path(__file__).with_name(request.param) / "paused.db", tmp_path)


async def test_a_function_guest(journal, tmp_path, monkeypatch):
    monkeypatch.setattr(places, "digest", lambda name: "shop")
    async with make_paused.host(tmp_path, journal) as host:
        await host.answer("main", (await host.pending("main"))[0].id, True)
        run = await host.run("Go.", resumed=True)
    assert (run.reply, make_paused.effects) == ("Noted 1. Noted 2. Paid.", ["pay"])


async def test_a_program(journal, tmp_path):
    (waiting,) = await pending(open_journal(journal), "program")
    result = await make_paused.program(tmp_path, journal).resume(
        "program", {waiting.call.id: "Yes."}
    )
    assert result.output == "Draft.Yes."
