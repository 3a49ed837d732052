"""What each release stored opens whole and carries on. `make.py` says what that is."""

import shutil
import subprocess
import sys
from contextlib import closing
from pathlib import Path

import pytest
from orchestrator.yard import Yard

from norma import Agent, Budget, OverBudget, Permissions, Price, WrongOwner, tool
from norma.budgets import accounts
from norma.host import Host, places
from norma.orchestrator.records import Records
from norma.testing import Scripted

PRICE = Price(input=3, output=15)


@pytest.fixture(params=["0.1.0"])
def stored(request, tmp_path):
    return shutil.copytree(Path(__file__).with_name(request.param), tmp_path / "stored")


@pytest.fixture(params=["sqlite", pytest.param("postgres", marks=pytest.mark.real)])
def journal(request, stored):
    if request.param == "sqlite":
        return stored / "journal.db"
    import psycopg

    url = request.getfixturevalue("postgres")
    schema = url.partition("schema=")[2].partition("&")[0]
    with psycopg.connect(url.partition("?")[0], autocommit=True) as db:
        db.execute((stored / "postgres.sql").read_text())
        db.execute(f"ALTER SCHEMA norma RENAME TO {schema}")
    return url


async def texts(session):
    return [message.text for message in await session.messages()]


async def check_sessions(journal):
    paid = []

    @tool
    def refund(amount: int) -> str:
        """Pay a customer back."""
        paid.append(amount)
        return "Refunded."

    agent = Agent(Scripted("Madrid.", "Done.", price=PRICE), tools=[refund], journal=journal)
    capitals, paused = agent.session("capitals"), agent.session("paused")
    await capitals.run("Spain?")
    assert await texts(capitals) == ["France?", "Paris.", "Italy?", "Rome.", "Spain?", "Madrid."]
    [waiting] = await paused.pending()
    await paused.approve(waiting.id)
    result = await paused.resume()
    assert (paid, result.text, result.turns) == ([70], "Done.", 2)
    return agent


async def test_sessions_go_on_and_a_paused_run_resumes(journal):
    agent = await check_sessions(journal)
    assert await texts(agent.session("fork")) == ["France?", "Paris."]


async def test_old_sessions_have_no_owner_and_expire_with_their_spend_kept(journal):
    agent = Agent(Scripted("Yes.", price=PRICE), journal=journal)
    with pytest.raises(WrongOwner):
        await agent.session("capitals", owner="ana").messages()
    old = await agent.sessions()
    assert {each.owner for each in old} == {None}
    spent = await agent.spending(("owner", "session"))
    await agent.session("new", owner="ana").run("Hi?", budget=Budget(name="team/{owner}", cost=1))
    assert await agent.erase(owner="ana") == 1
    assert await agent.expire("0s") == len(old)
    assert await agent.spending(("owner", "session")) == spent != {}
    assert [each.name for each in await agent.budgets()] == ["team"]


async def test_an_export_is_imported_and_goes_on(stored):
    command = ["sessions", "import", "export.jsonl", "--journal", "new.db"]
    subprocess.run([sys.executable, "-m", "norma", *command], cwd=stored, check=True)
    await check_sessions(stored / "new.db")


async def test_a_named_budget_keeps_its_limit_and_its_spend(journal):
    agent = Agent(Scripted("Yes.", price=PRICE), journal=journal)
    result = await agent.run("More?", budget=Budget(name="team"))
    [row] = await agent.journal.look(lambda db: accounts.listed(db, "team", 9, 0))
    assert (row.cost, row.spent, row.held) == (1_000_000, 615 + result.cost.micros, 0)
    with pytest.raises(OverBudget, match="the budget team"):
        await agent.run("More?", budget=Budget(name="team", cost="$0.0006"))


async def test_a_waiting_job_is_approved_and_the_one_behind_it_runs(stored, monkeypatch):
    # A queue and its sessions are named after their project's path, which this one stands for.
    key = places.digest("/srv/shop")
    monkeypatch.setattr(places, "digest", lambda name: key)
    (stored / "hosts").mkdir()
    (stored / "jobs.db").rename(stored / "hosts" / f"{key}.db")
    (root := stored / "shop").mkdir()
    model = Scripted("Written.", "Behind.", price=PRICE)
    places_given = {"root": root, "data": stored, "journal": stored / "journal.db"}
    async with Host(model, permissions=Permissions(), **places_given) as host:
        done, waiting, behind = await host.jobs.list()
        assert (done.text, waiting.status, behind.status) == ("Hello.", "waiting", "queued")
        [pending] = await host.pending(waiting)
        await host.answer(waiting, pending.id, True)
        assert (await host.jobs.wait(behind.id)).text == "Behind."
        assert (await host.jobs.get(waiting.id)).text == "Written."
    assert (root / "a.txt").read_text() == "a"


def test_a_backlog_and_its_cycles_go_on(stored, tmp_path, provider, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", "dummy-key-123")
    yard = Yard(tmp_path / "shop", provider)
    for name in ("backlog.db", "norma.db"):
        shutil.copy(stored / name, yard.root / ".norma")
    tasks = {task["title"]: task for task in yard.tasks()}
    statuses = {title: task["status"] for title, task in tasks.items()}
    assert statuses == {"Add a.txt": "closed", "Add b.txt": "open", "Add c.txt": "open"}
    assert "waits for" in yard.norma("run", tasks["Add c.txt"]["id"]).err
    with closing(Records(yard.root / ".norma")) as records:
        [old] = records.runs()
        assert (old.status, old.cost_micros) == ("passed", 1234)
        assert [step.summary for step in records.steps(old)] == ["Wrote it."]
        assert [event.message for event in records.events(old)] == ["test -f a.txt"]
    yard.ok("run", tasks["Add b.txt"]["id"])
    assert yard.landed() == ["feat: Add b.txt"]
    assert len(yard.runs()) == 2
