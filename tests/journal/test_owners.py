"""Owners, labels, spend by them, erasure and expiry, on every kind of storage."""

import asyncio
from datetime import UTC, datetime, timedelta

import pytest

from norma import (
    Agent,
    Flow,
    NeedsApproval,
    Price,
    SessionBusy,
    SetupError,
    Waiting,
    WrongOwner,
    tool,
    workflow,
)
from norma.journal import jsonl
from norma.journal.opening import open_journal
from norma.journal.records import load
from norma.testing import call

PRICE = Price(input=3, output=15)


@tool
def refund(amount: int) -> str:
    """Pay a customer back."""
    return "Refunded."


def ids(sessions):
    return sorted(each.id for each in sessions)


@pytest.mark.parametrize("owner", ["ana", None])
async def test_a_handle_can_do_nothing_with_a_session_that_is_not_its_owners(make, owner):
    agent = make(call("refund", amount=5), "Done.", tools=[refund])
    own = agent.session("chat", owner=owner)
    with pytest.raises(NeedsApproval):
        await own.run("Pay me.")
    [waiting] = await own.pending()
    before = await agent.journal.lineage("chat")
    other = agent.session("chat", owner="bob", labels={"by": "bob"})
    assert other.kit is not own.kit
    for use in (
        other.run("Hi."),
        other.resume(),
        other.messages(),
        other.pending(),
        other.approve(waiting.id),
        other.deny(waiting.id),
        other.answer(waiting.id, "Yes."),
        other.steer("Hi."),
        other.cancel(),
        other.compact(),
        other.switch("plan"),
        other.fork(),
        other.rewind(0),
        other.delete(),
    ):
        with pytest.raises(WrongOwner):
            await use
    assert await agent.journal.lineage("chat") == before
    assert await agent.journal.inbox("chat") == []
    assert [(each.owner, each.labels) for each in await agent.sessions()] == [(owner, {})]
    operator = agent.session("chat")
    await operator.approve(waiting.id)
    assert (await operator.resume()).text == "Done."
    assert (await agent.sessions())[0].owner == owner


async def test_a_name_is_an_owners_from_their_first_claim_on(make):
    agent = make("Hello.")
    with pytest.raises(SetupError, match="no run to resume"):
        await agent.session("chat", owner="bob").resume()
    with pytest.raises(WrongOwner):
        await agent.session("chat", owner="ana").run("Hi.")
    await agent.erase(owner="bob")
    await agent.session("chat", owner="ana").run("Hi.")


async def test_another_owner_is_not_told_that_a_session_is_busy(make):
    async def look() -> str:
        with pytest.raises(WrongOwner):
            await agent.session("chat", owner="bob").run("Hi.")
        with pytest.raises(SessionBusy):
            await agent.erase(owner="ana")
        assert await agent.expire("0s") == 0
        return "checked"

    agent = make(call("look"), "Done.", tools=[tool(look, read_only=True)])
    result = await agent.session("chat", owner="ana").run("Hi.")
    assert result.calls[0].text == "checked"


async def test_forks_subagents_and_runs_inside_a_tool_inherit_owner_and_labels(make):
    async def inner() -> str:
        return (await make("Inside.").run("Hi.")).text

    tools = [make("Below.").as_tool("helper", "Helps."), tool(inner, read_only=True)]
    agent = make(call("helper", prompt="Help."), call("inner"), "Done.", tools=tools)
    await agent.session("chat", owner="ana", labels={"plan": "free"}).run("Hi.")
    await agent.session("chat").fork(id="fork")
    everything = [await agent.journal.about(id) for id in await agent.journal.owned("ana")]
    assert [each.labels for each in everything] == [{"plan": "free"}] * 4
    assert await agent.erase(owner="ana") == 3
    assert await agent.sessions() == []
    assert [each async for each in agent.journal.scan(["said"])] == []


async def test_sessions_are_listed_by_owner_and_by_labels(make):
    agent = make(*["ok"] * 5)
    await agent.session("a", owner="ana", labels={"plan": "free", "app": "web"}).run("Hi.")
    await agent.session("b", owner="bob", labels={"plan": "Free", "x.plan": "free"}).run("Hi.")
    await agent.session("c", labels={"note": '"plan":"free" 100% é?'}).run("Hi.")
    assert ids(await agent.sessions(owner="bob")) == ["b"]
    assert ids(await agent.sessions(labels={"plan": "free"})) == ["a"]
    assert ids(await agent.sessions(labels={"note": '"plan":"free" 100% é?'})) == ["c"]
    assert await agent.sessions(owner="bob", labels={"app": "web"}) == []
    await agent.session("a", labels={"plan": "paid"}).run("Hi.")
    [about] = await agent.sessions(limit=1)
    assert (about.owner, about.labels) == ("ana", {"plan": "paid", "app": "web"})


@pytest.mark.parametrize(
    "given",
    [
        {"owner": ""},
        {"owner": 7},
        {"owner": "a\nb"},
        {"labels": {"a b": "c"}},
        {"labels": {"a": 1}},
    ],
)
def test_an_owner_or_label_that_cannot_be_used_is_refused(given):
    with pytest.raises(SetupError, match=r"owner|label"):
        Agent("anthropic:claude-sonnet-5-6").session("chat", **given)


async def test_spend_outlives_expiry_but_not_the_erasure_of_its_owner(make):
    helper = make("Below.", price=PRICE).as_tool("helper", "Helps.")
    agent = make(call("helper", prompt="Help."), *["ok"] * 3, tools=[helper], price=PRICE)
    first = await agent.session("a", owner="ana", labels={"plan": "free"}).run("Hi.")
    second = await agent.session("b", owner="bob", labels={"plan": "paid"}).run("Hi.")
    await agent.session("a").fork(id="fork")
    groups = ("owner", "label:plan", "model", "day", "session", "project")
    before = await agent.spending(groups)
    by_owner = await agent.spending("owner")
    assert (by_owner["ana"].cost, by_owner["ana"].asks) == (first.cost, 3)
    assert by_owner["bob"].cost == second.cost > 0

    assert await agent.expire("1 day") == 0
    assert await agent.expire("0s", labels={"plan": "free"}) == 2
    assert ids(await agent.sessions()) == ["b"]
    assert await agent.spending(groups) == before
    assert await agent.expire(timedelta(0)) == 1
    assert await agent.spending(groups) == before
    assert await agent.spending("owner", owner="ana") == {"ana": by_owner["ana"]}
    assert await agent.spending("owner", labels={"plan": "paid"}) == {"bob": by_owner["bob"]}
    assert await agent.spending("day", since=datetime.now(UTC)) == {}

    await agent.erase(owner="ana")
    assert await agent.spending("owner") == {"bob": by_owner["bob"]}
    with pytest.raises(SetupError, match="needs a unit"):
        await agent.expire(90)
    with pytest.raises(SetupError, match="label:NAME"):
        await agent.spending("plan")


async def test_an_export_carries_owner_and_labels_and_its_asks_count_once(make, journal):
    agent = make("ok", price=PRICE)
    await agent.session("a", owner="ana", labels={"plan": "free"}).run("Hi.")
    records = jsonl.parse(b"".join(jsonl.export(await load(journal, "a"))), "the export")
    spent = await agent.spending("owner")
    elsewhere = open_journal(None)
    await jsonl.import_sessions(elsewhere, records)
    assert (await elsewhere.about("a")).tenancy == ("ana", {"plan": "free"})
    await agent.expire("0s")
    await jsonl.import_sessions(journal, records)
    assert await agent.spending("owner") == spent


async def test_a_fork_that_is_made_while_its_source_is_erased_is_whole(make, journal):
    agent = make(*["ok"] * 5)
    source = agent.session("source")
    for _ in range(5):
        await source.run("x" * 900_000)
    kept = (await journal.lineage("source"))[:3]
    claim = await journal.claim("fork")
    deleting = asyncio.create_task(source.delete())
    while await journal.about("source"):
        await asyncio.sleep(0)
    try:
        await journal.graft(claim, kept, [])
    except SetupError:  # The erasure got there first.
        kept = []
    await deleting
    assert await journal.read("fork") == [each.entry for each in kept]


async def test_a_workflow_that_waits_does_not_expire(make, journal):
    @workflow
    async def case(flow: Flow) -> str:
        return await flow.wait("reply")

    with pytest.raises(Waiting):
        await case.run(id="case", journal=journal)
    assert await make().expire("0s") == 0
