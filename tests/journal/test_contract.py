"""What every kind of storage does, seen through sessions."""

import asyncio
import time

import msgspec
import pytest

from norma import (
    Agent,
    Budget,
    NeedsApproval,
    OutOfTurns,
    OverBudget,
    Permissions,
    Price,
    SessionBusy,
    SetupError,
    Usage,
    ask,
    tool,
)
from norma import Allow as Allowed
from norma.core.messages import note
from norma.journal import jsonl
from norma.journal.facts import Asked, Ended, Entry, Said
from norma.journal.records import load
from norma.journal.search import search
from norma.journal.spending import spending
from norma.journal.timeline import timeline
from norma.testing import Ending, Scripted, call, think
from norma.tools import coding_tools

CENT = Price(0, 0, request=0.01)
FREELY = Permissions("bypassPermissions", sandbox=False)


@tool(read_only=True)
async def look(at: str) -> str:
    return f"saw {at}"


@tool
async def send(to: str) -> str:
    return f"sent to {to}"


def helper(*steps, price=None, **options):
    return Agent(Scripted(*steps, price=price), **options).as_tool("helper", "Helps.")


async def said(session):
    return [
        each.text or (each.results[0].text if each.results else each.calls[0].name)
        for each in await session.messages()
    ]


async def three_turns(make, *more):
    agent = make(call("look", at="a"), "first", "second", *more, tools=[look])
    session = agent.session("chat")
    await session.run("one")
    await session.run("two")
    return session


async def test_sessions_are_listed_by_last_use_with_title_root_and_ending(make, journal, root):
    await make("ok").session("old").run("  Fix the\nparser " + "x" * 200)
    await make("ok", root=root.parent).session("elsewhere").run("Other project")
    with pytest.raises(NeedsApproval):
        await make(call("send", to="a"), tools=[send]).session("waits").run("Mail it")
    await make("ok").session("old").run("A later prompt")
    with pytest.raises(SetupError, match="no run to resume"):
        await make().session("typo").resume()

    listed = await journal.sessions()
    assert [(each.id, each.status) for each in listed] == [
        ("old", "completed"),
        ("waits", "needs_approval"),
        ("elsewhere", "completed"),
    ]
    assert listed[0].title == "Fix the parser " + "x" * 64 + "…" and listed[0].root == str(root)
    assert [each.id for each in await journal.sessions(root=str(root), limit=1)] == ["old"]
    assert await journal.latest(str(root.parent)) == "elsewhere"
    assert await journal.latest("/nowhere") is None


async def test_a_running_session_shows_so_and_can_be_forked_but_not_changed(make, journal):
    async def meanwhile(request):
        assert (await journal.about("busy")).status == "running"
        for change in (session.delete(), session.rewind(0)):
            with pytest.raises(SessionBusy):
                await change
        assert await said(await session.fork()) == ["go"]
        return "done"

    session = make(meanwhile).session("busy")
    assert (await session.run("go")).text == "done"


async def test_a_writer_that_was_replaced_is_refused(journal):
    stale = await journal.claim("s")
    await journal.release(stale, finished=False)
    await journal.claim("s")
    entry = Entry(1.0, Ended("completed"))
    for write in (
        journal.append(stale, entry),
        journal.graft(stale, (), [entry]),
        journal.erase([stale]),
    ):
        with pytest.raises(SessionBusy):
            await write


@pytest.mark.parametrize(
    ("turn", "length"), [(0, 0), (1, 3), (2, 4), (3, 6), (None, 6), (-1, 4), (-3, 0)]
)
async def test_a_fork_starts_from_any_turn_and_leaves_its_source_alone(make, turn, length):
    session = await three_turns(make, "third")
    whole = ["one", "look", "saw a", "first", "two", "second"]
    fork = await session.fork(turn)
    await fork.run("three")
    assert await said(fork) == [*whole[:length], "three", "third"]
    assert await said(session) == whole


async def test_a_fork_from_the_middle_of_a_run_resumes_it(make, journal):
    fork = await (await three_turns(make, "another ending")).fork(1, id="retry")
    assert (await journal.about("retry"))[:2] == ("retry", "one")
    result = await fork.resume()
    assert (result.text, result.turns) == ("another ending", 2)


async def test_a_bad_turn_or_a_taken_name_changes_nothing(make, journal):
    session = await three_turns(make)
    for turn in (4, -4, "1", 1.0):
        with pytest.raises(SetupError, match="give 0 to 3"):
            await session.rewind(turn)
    with pytest.raises(SetupError, match="already has a session 'chat'"):
        await session.fork(1, id="chat")
    for missing in (
        make().session("x").fork(),
        make().session("x").rewind(0),
        make().session("x").delete(),
    ):
        with pytest.raises(SetupError, match="no session 'x'"):
            await missing
    assert len(await said(session)) == 6 and len(await journal.sessions()) == 1


async def test_a_fork_from_before_a_compaction_sees_the_whole_history(make, journal):
    def model(request):
        if not request.tools:
            return "Notes."
        asks.append(1)
        return (
            ["Thinking aloud. " * 10, call("look", at=str(len(asks)))] if len(asks) < 90 else "end"
        )

    asks = []
    session = make(*[model] * 200, tools=[look], window=4000).session()
    await session.run("task")
    assert "saw 1" not in await said(session)
    assert (await said(await session.fork(2)))[2::2] == ["saw 1", "saw 2"]
    assert await said(await session.fork()) == await said(session)


async def test_a_fork_inherits_no_approval_and_no_pending_call(make):
    remember = Permissions(approve=lambda call: Allowed(remember="send"))
    await make(call("send", to="a"), "ok", tools=[send], permissions=remember).session("s").run("1")
    session = make(call("send", to="b"), "ok", call("send", to="c"), tools=[send]).session("s")
    assert (await session.run("2")).calls[0].status == "ok"

    fork = await session.fork()
    with pytest.raises(NeedsApproval) as pause:
        await fork.run("3")
    await fork.approve(pause.value.calls[0].id)
    again = await fork.fork()
    assert await again.pending() == []
    result = await make("ok", tools=[send]).session(again.id).resume()
    assert [each.status for each in result.calls] == ["not_run"]


async def test_rewind_restores_files_a_subagents_too_and_lists_the_commands(make, root):
    (root / "a.txt").write_bytes(b"mine\r\n")
    below = helper(
        call("Write", file_path="deep/c.txt", content="c"),
        call("Bash", command="echo x > made.txt"),
        call("Delete", path="b.txt"),
        "helped",
        tools=coding_tools(),
    )
    session = make(
        call("Read", file_path="a.txt"),
        call("Write", file_path="kept.txt", content="kept"),
        [
            call("Edit", file_path="a.txt", old_string="mine", new_string="its"),
            call("Edit", file_path="a.txt", old_string="absent", new_string="x"),
            call("Write", file_path="b.txt", content="b"),
        ],
        call("helper", prompt="go"),
        [call("Write", file_path="b.txt", content="b again"), call("send", to="x")],
        "done",
        tools=[*coding_tools(), below, send],
        permissions=FREELY,
    ).session()
    async with session:
        result = await session.run("work")
        assert [each.status for each in result.calls].count("ok") == 7
        done = await session.rewind(2)
    assert sorted(each.name for each in root.iterdir()) == ["a.txt", "kept.txt"]
    assert (root / "a.txt").read_bytes() == b"mine\r\n" and str(root / "a.txt") in done.restored
    assert [(each.name, each.input) for each in done.not_undone] == [
        ("Bash", {"command": "echo x > made.txt"}),
        ("send", {"to": "x"}),
    ]
    assert len(await session.messages()) == 5


async def test_rewind_refuses_to_overwrite_a_persons_edit(make, root):
    write = call("Write", file_path="a.txt", content="agent")
    session = make(write, "done", tools=coding_tools(), permissions=FREELY).session()
    await session.run("work")
    (root / "a.txt").write_text("person")
    with pytest.raises(SetupError, match=r"later changes to .*a\.txt"):
        await session.rewind(0)
    assert (root / "a.txt").read_text() == "person" and len(await session.messages()) == 4
    (root / "a.txt").write_text("agent")
    await session.rewind(0)
    assert not (root / "a.txt").exists() and await session.messages() == []


@pytest.mark.parametrize("id", ["", "functions.helper:0"])
async def test_after_a_rewind_a_subagent_starts_afresh(make, id):
    delegate = msgspec.structs.replace(call("helper", prompt="go"), id=id)
    session = make(*[delegate, "ok"] * 3, tools=[helper("one", "two", "three")]).session()
    for expected in ("one", "two", "three"):
        assert (await session.run("work")).calls[0].text == expected
        await session.rewind(0)


async def test_a_rewind_gives_no_money_back(make, journal):
    agent = make(*[call("look", at="a")] * 9, tools=[look], price=CENT, budget=Budget(cost=0.04))
    session = agent.session()
    with pytest.raises(OutOfTurns):
        await session.run("work", budget=Budget(turns=3))
    await session.rewind(2)
    await session.rewind(1)
    with pytest.raises(OverBudget) as stop:
        await session.resume(budget=Budget(turns=9))
    assert stop.value.result.cost == 0.04 and len(agent.model.requests) == 4
    assert (await spending(journal, []))[1].cost == 40_000


async def test_deleting_takes_subagents_but_neither_forks_nor_namesakes(make, journal):
    session = make(call("helper", prompt="go"), "first", "second", tools=[helper("hi")]).session(
        "team"
    )
    await session.run("one")
    await make(call("helper", prompt="go"), "ok", tools=[helper("hi")]).session("team/ann").run("x")
    fork = await session.fork(id="fork")
    await session.run("two")
    (child,) = await journal.sessions(parent="team")
    with pytest.raises(SetupError, match="is a subagent's session: delete 'team'"):
        await make().session(child.id).delete()
    await session.delete()

    assert await journal.about("team") is None and await journal.read(child.id) == []
    assert {each.id for each in await journal.sessions()} == {"fork", "team/ann"}
    assert len(await journal.sessions(parent="team/ann")) == 1
    assert await said(fork) == ["one", "helper", "hi", "first"]
    assert [each.name for each in (await fork.rewind(0)).not_undone] == ["helper"]
    await make("anew").session("team").run("three")
    assert await said(session) == ["three", "anew"]


@pytest.mark.parametrize(
    ("query", "found"),
    [
        ("STRASSE", [("de", 1, "Die Straße ist zu")]),
        ("解析", [("zh", 1, "修复解析器")]),
        ("cafe\u0301", [("de", 1, "Ins Café")]),
        ('"two words"', [("en", 1, "two words, 100%")]),
        ('"words two"', []),
        ("100% findings", [("en", 1, "two words, 100%")]),
        ("100% straße", []),
        ("needle", [("en", 1, "a needle below")]),
        ("tool_call", []),
    ],
)
async def test_search_finds_what_was_said_in_any_script(make, journal, query, found):
    await make("Ins Café").session("de").run("Die Straße ist zu")
    await make("好").session("zh").run("修复解析器")
    below = helper(call("look", at="a needle below"), "findings", tools=[look])
    await (
        make(call("helper", prompt="go"), "ok", tools=[below]).session("en").run("two\nwords, 100%")
    )
    hits = [(hit.about.id, hit.turn, hit.excerpt) async for hit in search(journal, query)]
    assert hits == found


async def test_search_finds_a_forks_shared_turns_and_a_word_split_in_a_reply(make, journal):
    session = make(["water", think("Hm."), "melon"], "Later.").session("source")
    await session.run("Name a fruit.")
    await session.fork(id="fork")
    await session.run("A secret.")
    assert {hit.about.id async for hit in search(journal, "watermelon")} == {"source", "fork"}
    await session.delete()
    assert [hit.about.id async for hit in search(journal, "fruit")] == ["fork"]
    assert [hit async for hit in search(journal, "secret")] == []


async def spender(make):
    @tool(read_only=True)
    async def judge() -> str:
        return await ask(Scripted("fine", price=CENT), "Well?")

    deepest = helper("deep", price=CENT)
    below = helper(
        call("helper", prompt="on"), ["done", Ending(usage=False)], price=CENT, tools=[deepest]
    )
    turn = [call("helper", prompt="go"), call("judge"), Ending(usage=Usage(100, 10))]
    session = make(turn, "ok", tools=[below, judge], price=CENT).session("top")
    assert (await session.run("work")).cost == 0.06
    return session


async def test_each_ask_is_counted_once_however_often_it_is_recorded(make, journal, root):
    session = await spender(make)
    await session.fork()
    exported = b"".join(jsonl.export(await load(journal, "top")))
    await jsonl.import_sessions(journal, jsonl.parse(exported, "file"), "copy")
    claim = await journal.claim("killed", root="/other")
    await journal.append(claim, Entry(time.time(), Asked("a", "big", 7, 1)))
    await journal.append(claim, Entry(time.time(), Asked("b", "odd", None, 1)))

    groups, total = await spending(journal, ["session", "project"])
    figures = {
        key: (each.asks, each.cost, each.up_to, each.unpriced) for key, each in groups.items()
    }
    assert figures == {
        ("top", str(root)): (6, 50_000, 10_000, 0),
        ("killed", "/other"): (2, 0, 7, 1),
    }
    assert total.asks == 8
    assert list((await spending(journal, ["model"], root="/other"))[0]) == [("big",), ("odd",)]
    assert (await spending(journal, ["day"], since=time.time() + 1))[0] == {}


async def test_the_timeline_has_runs_asks_calls_and_subagents(make, journal):
    await spender(make)
    line = msgspec.json.decode(msgspec.json.encode(timeline(await load(journal, "top"))))
    ((run,),) = [line["runs"]]
    assert (run["reason"], run["cost"]) == ("completed", 60_000)
    assert [step["type"] for step in run["steps"]] == ["said", "ask", "call", "call", "ask", "ask"]
    _, first, delegated, judged, aside, last = run["steps"]
    assert (first["turn"], aside["turn"], last["turn"], last["text"]) == (1, None, 2, "ok")
    assert (judged["name"], judged["status"], judged["text"]) == ("judge", "ok", "fine")
    (below,) = delegated["subagent"]["runs"]
    assert below["cost"] == 30_000 and below["steps"][2]["subagent"]["runs"][0]["cost"] == 10_000


async def test_an_exported_fork_comes_back_whole_with_its_subagents(make, journal):
    fork = await (await spender(make)).fork(id="fork")
    exported = b"".join(jsonl.export(await load(journal, "fork")))
    for session in (fork, make().session("top")):
        await session.delete()
    assert await jsonl.import_sessions(journal, jsonl.parse(exported, "file")) == ["fork"]
    assert b"".join(jsonl.export(await load(journal, "fork"))) == exported
    assert exported.count(b'"norma":1') == 3
    assert (await make("again").session("fork").run("more")).messages[0].text == "work"


async def test_an_import_grants_nothing_and_gives_a_rewind_nothing_to_write(make, journal, root):
    (root / "a.txt").write_text("text")
    remember = Permissions(approve=lambda call: Allowed(remember=call.name))
    steps = [call("Delete", path="a.txt"), call("send", to="a"), "ok"]
    await make(*steps, tools=[*coding_tools(), send], permissions=remember).session("s").run("go")
    exported = b"".join(jsonl.export(await load(journal, "s")))
    await jsonl.import_sessions(journal, jsonl.parse(exported, "file"), "theirs")

    theirs = make(call("send", to="b"), tools=[send]).session("theirs")
    with pytest.raises(NeedsApproval):
        await theirs.run("again")
    assert [each.name for each in (await theirs.rewind(0)).not_undone] == ["Delete", "send"]
    assert not (root / "a.txt").exists()


async def test_an_import_that_meets_a_taken_name_adds_nothing(make, journal):
    for id in ("a", "b"):
        await make("ok").session(id).run("go")
    both = b"".join([line for id in "ab" for line in jsonl.export(await load(journal, id))])
    await make().session("a").delete()
    with pytest.raises(SetupError, match="already has a session 'b'"):
        await jsonl.import_sessions(journal, jsonl.parse(both, "file"))
    assert [each.id for each in await journal.sessions()] == ["b"]


async def test_new_sessions_are_stored_together_or_not_at_all(journal):
    entries = [Entry(1.0, Said(note("hello")))]
    good, stale = await journal.claim("a"), await journal.claim("b")
    await journal.release(stale, finished=False)
    fresh = await journal.claim("b")
    with pytest.raises(SessionBusy):
        await journal.plant([(good, entries), (stale, entries)])
    assert await journal.sessions() == []
    await journal.plant([(good, entries), (fresh, entries)])
    assert len(await journal.sessions()) == 2


async def test_of_two_forks_to_one_name_one_is_refused(make):
    session = await three_turns(make)
    both = await asyncio.gather(*(session.fork(n, id="f") for n in (1, 2)), return_exceptions=True)
    assert sum(isinstance(each, SetupError | SessionBusy) for each in both) == 1


async def test_tools_that_block_on_their_own_asks_all_count_in_the_run(make):
    def inner():
        return Agent(Scripted("done", price=CENT)).run_sync("Go.").text

    @tool(read_only=True)
    def in_a_thread(n: int) -> str:
        return inner()

    @tool(read_only=True)
    async def on_the_loop(n: int) -> str:
        return inner()

    calls = [call(name, n=n) for n in range(4) for name in ("in_a_thread", "on_the_loop")]
    agent = make(calls, "end", tools=[in_a_thread, on_the_loop], price=CENT)
    result = await asyncio.wait_for(agent.run("Go."), 20)
    assert ([each.text for each in result.calls], str(result.cost)) == (["done"] * 8, "$0.10")


async def test_a_session_can_be_read_as_it_starts(make):
    agent = make(*["Yes."] * 20)
    for _ in range(20):
        running = asyncio.create_task((session := agent.session()).run("Go."))
        while not running.done():
            assert len(await session.messages()) <= 2
            await asyncio.sleep(0)
