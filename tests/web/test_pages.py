import asyncio
import json
from contextlib import suppress

import pytest
from provider import Reply, Status
from web import samples

from norma import (
    Agent,
    Budget,
    NeedsApproval,
    Price,
    SessionBusy,
    Subagent,
    Subagents,
    events,
    tool,
)
from norma.host import Host
from norma.journal.approvals import change_answer
from norma.journal.branches import claimed
from norma.journal.facts import Answered
from norma.journal.opening import open_journal
from norma.testing import Ending, Scripted, call
from norma.tools import question_tool
from norma.web.parts import money


def texts(page, selector):
    return [each.text() for each in page.css(selector)]


def diff(page):
    return [(row.attributes["class"], *texts(row, "i, span")) for row in page.css(".diff div")]


async def test_a_run_shows_its_asks_calls_subagent_and_diff(visitor, file, root):
    result = await samples.fixed(file, root)
    page = await visitor.open("session", id="rounding")
    assert texts(page, "main > .run > .step > details > summary b") == [
        "Turn 1",
        "Read",
        "Read",
        "Turn 2",
        "Agent",
        "Turn 3",
        "Edit",
        "Turn 4",
        "Grep",
        "Turn 5",
    ]
    assert texts(page, ".subagent summary b") == ["Turn 1", "Grep", "Turn 2"]
    assert texts(page, ".stat strong")[:2] == [f"${result.cost:.4f}", "5"]
    assert "of $0.50" in page.css_first(".against").text()
    changed = [("gone", "8", samples.OLD), ("new", "8", samples.NEW.split("\n")[0])]
    assert diff(page)[3:5] == changed


async def test_an_ask_after_a_subagent_shows_its_own_hold_tokens_and_messages(visitor, file, root):
    await samples.fixed(file, root)
    entries = await open_journal(file).read("rounding")
    held = [fact.held for _, fact in entries if hasattr(fact, "held") and fact.by is None][2]
    page = await visitor.open("step", id="rounding", n=6)
    assert texts(page, ".key") == [
        "Spent $0.00321",
        f"Held ${held / 1e6}",
        "From cache 1,200",
        "Into cache 200",
        "Uncached 100",
        "Output 120",
    ]
    assert texts(page, ".message > b") == ["user", "assistant", "tool", "assistant", "tool"]
    assert "You fix bugs." in page.css_first(".sent").text()


async def test_a_cost_that_is_unknown_or_a_worst_case_never_reads_as_exact(visitor, file, provider):
    silent = Scripted(["Hi.", Ending(usage=False)], price=samples.PRICE)
    await Agent(silent, journal=file).session("silent").run("Hello")
    assert (await visitor.open("session", id="silent")).css_first(".price").text()[:7] == "up to $"
    assert texts(await visitor.open("session", id="silent"), ".stat strong")[0] == "$0.00"
    for path, places in (
        ("session?id=silent", ".against, .strip title"),
        ("spend", ".chart title"),
    ):
        shown = texts(await visitor.open(path), places)
        assert shown and all("up to $" in each for each in shown)
    assert "up to $" in (await visitor.open("spend")).css_first(".stat").text()
    provider.script("Hi.")
    unpriced = provider.model(price=None)
    await Agent(unpriced, journal=file).session("unpriced").run("Hello")
    assert texts(await visitor.open("session", id="unpriced"), ".price") == ["unknown"]


async def test_a_long_session_opens_at_its_end_and_pages_back_through_all(visitor, file, root):
    await samples.long(file, root, 170)
    page = await visitor.open("session", id="long")
    assert texts(page, ".reply")[-1].strip() == "Page 170." and len(page.css(".step")) == 150
    seen = set(texts(page, ".reply"))
    while earlier := [a for a in page.css(".pager a") if a.text() == "Earlier"]:
        page = await visitor.open(earlier[0].attributes["href"])
        seen.update(texts(page, ".reply"))
    assert len(seen) == 170


async def test_a_search_leads_to_the_turn_that_has_the_words(visitor, file, root):
    await samples.fixed(file, root)
    await samples.waiting(file, root)
    [hit] = (await visitor.open(q='"AS A FLOAT"')).css(".item")
    page = await visitor.open(hit.attributes["href"])
    assert texts(page, ".chosen summary b") == ["Turn 3"]
    assert not (await visitor.open(q="float", root="/elsewhere")).css(".item")


@pytest.mark.parametrize(
    ("query", "session", "chosen"),
    [
        ("edit", "rounding", ["Edit"]),
        ("9f3c grep", "rounding/", ["Grep"]),
        ("9F3C71", "rounding", []),
        ("f3c7", None, None),
    ],
)
async def test_a_search_finds_tools_and_ids(visitor, file, root, query, session, chosen):
    await samples.fixed(file, root, "9f3c71-rounding")
    hits = (await visitor.open(q=query)).css(".item")
    assert len(hits) == bool(session)
    for hit in hits:
        assert texts(hit, ".id") == ["9f3c71-rounding"]
        page = await visitor.open(hit.attributes["href"])
        assert session in page.css_first(".facts code").text()
        assert texts(page, ".chosen > details > summary b") == chosen


async def test_an_edit_deep_in_a_large_file_has_a_small_numbered_diff(visitor, file, root):
    (root / "big.txt").write_bytes(b"".join(b"line %d\r\n" % n for n in range(1, 30_001)))
    edits = [{"old_string": "line 20000\n", "new_string": "changed\n"}]
    steps = call("Read", file_path="big.txt"), call("MultiEdit", file_path="big.txt", edits=edits)
    await samples.agent(file, root, *steps, "Done.").session("big").run("Edit")
    rows = diff(await visitor.open("session", id="big"))
    assert rows[3:5] == [("gone", "20000", "line 20000"), ("new", "20000", "changed")]
    assert len(rows) == 8


async def test_what_was_sent_follows_a_fork_and_a_compaction(visitor, file, root):
    await samples.fixed(file, root)
    model = Scripted(" ".join(map(str, range(4000))), "Ok.", "The summary.", "After.")
    fork = await Agent(model, journal=file).session("rounding").fork(id="fork")
    await fork.run("More?")
    await fork.run("And?")
    assert await fork.compact()
    await fork.run("Last?")
    page = await visitor.open("session", id="fork")
    assert page.css(".subagent") and texts(page, ".event b") == ["branched", "compacted"]
    sent = await visitor.open(page.css("a.more")[-1].attributes["href"])
    assert len(sent.css(".message")) == len(model.last_request.messages)
    assert "The summary." in sent.css_first(".sent").text()


def as_shown(page):
    """The system prompt, and each text, call's arguments and result."""
    pieces = texts(page, ".message .plain, .message dd, .message pre")
    return page.css_first(".sent > .fold pre").text(), pieces


def as_received(body):
    system, *messages = body["messages"]
    pieces = []
    for message in messages:
        content = message.get("content") or []
        pieces += [content] if isinstance(content, str) else [each["text"] for each in content]
        for each in message.get("tool_calls", ()):
            pieces += json.loads(each["function"]["arguments"]).values()
    return system["content"], pieces


async def test_what_was_sent_is_what_the_provider_received(visitor, file, provider):
    @tool(read_only=True)
    def page(name: str) -> str:
        return f"{name} " * 1500

    reads = [Reply("Next.", [("page", {"name": f"p{n}"})]) for n in range(6)]
    provider.script(reads[0], "", Status(500, headers={"Retry-After": "0"}), *reads[1:], "Read.")
    provider.script("The summary.", "After.")
    agent = Agent(provider.model(window=8000), system="You read.", tools=[page], journal=file)
    await (session := agent.session("s")).run("Read on.")
    assert await session.compact()
    await session.run("And?")
    shown = await visitor.open("session", id="s")
    assert {"rewritten", "compacted"} <= set(texts(shown, ".event b"))
    links = [a.attributes["href"] for a in shown.css("a.more") if a.text() == "See what was sent"]
    pages = [await visitor.open(link) for link in links]
    received = list(provider.requests)
    assert "was not recorded" in pages.pop(-2).text() and "<record>" in str(received.pop(-2))
    assert "was empty" in as_shown(pages[2])[1][-1] and "was empty" in as_shown(pages[3])[1][-1]
    for drawn, body in zip(pages, received, strict=True):
        (system, pieces), (sent_system, sent) = as_shown(drawn), as_received(body)
        assert (system, "\n\n".join(pieces)) == (sent_system, "\n\n".join(sent))


@pytest.mark.slow
async def test_what_was_sent_is_what_the_provider_received_through_clearing(
    visitor, file, provider
):
    @tool(read_only=True)
    def read(name: str) -> str:
        return f"Page {name}." + "Filler text. " * 1200

    provider.script(*[Reply(calls=[("read", {"name": f"p{n}"})]) for n in range(30)], "Done.")
    model = provider.model(price=Price(3, 15, cache_read=0.3), window=1_000_000)
    await Agent(model, tools=[read], system="Read on.", journal=file).session("s").run("Go.")
    shown = await visitor.open("session", id="s")
    links = [a.attributes["href"] for a in shown.css("a.more") if a.text() == "See what was sent"]
    first = ["[Cleared" in str(body) for body in provider.requests].index(True)
    for ask in (first - 1, first, -1):
        page = await visitor.open(links[ask])
        system, pieces = as_shown(page)
        sent_system, sent = as_received(provider.requests[ask])
        assert (system, "\n\n".join(pieces)) == (sent_system, "\n\n".join(sent))
        assert ("RecallResult" in page.text()) == (ask != first - 1)


async def test_named_budgets_are_on_the_spend_page_and_on_their_runs(visitor, file):
    before = await visitor.open("spend")
    budget = Budget(name="team/ana", cost="$2", per="day")
    silent = Scripted(["Hi.", Ending(usage=False)], price=samples.PRICE)
    result = await Agent(silent, journal=file, budget=budget).session("s").run("Hello")
    assert not await visitor.is_current("spend", before)
    name, _, spent, held, limit, _ = texts(await visitor.open("spend"), ".budgets td")
    assert name.startswith("team/anaEach day; returns")
    assert (spent, held, limit) == (f"$0.00 + up to {money(result.cost.micros)}", "$0.00", "$2.00")
    assert texts(await visitor.open("session", id="s"), "a.chip") == ["budget team/ana"]


async def test_spend_adds_up_by_model_and_project(visitor, file, root):
    result = await samples.fixed(file, root)
    page = await visitor.open("spend")
    rows = {(cells := texts(row, "td"))[0]: cells[2] for row in page.css("tbody tr")}
    assert [rows[f"anthropic:claude-{name}"] for name in ("sonnet-5-6", "haiku-5-5")] == ["5", "2"]
    assert rows["shop"] == "7" and texts(page, ".stat strong")[0] == f"${result.cost:.4f}"
    assert len(page.css(".chart rect")) == 2
    assert len((await visitor.open("spend", by="project")).css(".chart rect")) == 1


@pytest.mark.parametrize("allow", ["yes", "no"])
async def test_a_waiting_call_is_answered_until_its_run_resumes(visitor, file, root, allow):
    session = await samples.waiting(file, root)
    assert "1 call waits" in (await visitor.open()).text()
    page = await visitor.open("approvals")
    assert ("gone", "8", samples.OLD) in diff(page) and await visitor.is_current("approvals", page)
    assert (await visitor.post("answer?id=paused&call=other", {"allow": "yes"}))[0] == 400
    assert (await visitor.answer(page, "no" if allow == "yes" else "yes"))[0] == 200
    assert (await visitor.answer(page, allow, "Keep floats."))[0] == 200
    assert not await visitor.is_current("approvals", page)
    result = await session.resume()
    assert "no longer waits" in (await visitor.answer(page, "yes"))[1]
    assert (samples.NEW in (root / "cart.py").read_text()) == (allow == "yes")
    assert ("Keep floats." in result.calls[-1].text) == (allow == "no")


async def test_an_answer_changed_just_as_the_run_resumes_is_obeyed_or_refused(file, root):
    journal = open_journal(file)
    session = await samples.refunds(file, root, "race", 80)
    [waiting] = await session.pending()
    await session.approve(waiting.id)
    async with claimed(journal, "race"):
        with pytest.raises(SessionBusy, match="the earlier answer stands"):
            await change_answer(journal, "race", waiting, allow=False)

    claim = journal.claim

    async def changed_first(*given, **more):
        del journal.claim
        await change_answer(journal, "race", waiting, allow=False, why="Too much.")
        return await claim(*given, **more)

    journal.claim = changed_first
    assert (await session.resume()).calls[0].text == "Denied: Too much."


async def test_an_answer_that_a_resume_took_is_shown_and_is_final(visitor, file, root):
    session = await samples.refunds(file, root, "two", 80, 90)
    without_a_time = Answered((await session.pending())[1], allow=True)
    await open_journal(file).post("two", without_a_time)
    with pytest.raises(NeedsApproval):
        await session.resume()
    first, second = (await visitor.open("approvals")).css(".approval")
    assert first.css("button") and not second.css("button")
    assert texts(second, ".pill") == ["approved"]
    assert (await visitor.post(second.attributes["action"], {"allow": "no"}))[0] == 400


@pytest.mark.parametrize(
    ("before", "content", "said"),
    [
        (b"a\r\nb\r\n", "a\nc\n", "1 line removed, 1 added."),
        (b"\xef\xbb\xbfa\nb\n", "", "2 lines removed, 0 added. The file is left empty."),
        (b"a\n", "a", "Only line endings change."),
        (None, "", "Creates"),
        (b"\0\1", "a", "it exists, and has 2 bytes that are not text"),
        (b"a" * (5 << 20), "a", "it exists, and is over 4 MB"),
    ],
    ids=lambda value: str(value)[:12],
)
async def test_a_write_is_shown_against_its_file(visitor, file, root, before, content, said):
    if before is not None:
        (root / "a.txt").write_bytes(before)
    await samples.paused(file, root, "w", call("Write", file_path="a.txt", content=content))
    assert said in (await visitor.open("approvals")).css_first(".arguments").text()


async def test_an_approval_shows_all_of_a_subagents_call(visitor, file, root):
    def Write(content: str, mode: str):
        return "written"

    content = "start " + "x" * 20_000 + " middle " + "x" * 20_000
    writer = Subagent("Writes.", model=Scripted(call("Write", content=content, mode="0777"), "Ok."))
    model = Scripted(call("Agent", agent_type="w", prompt="Write."), "Done.")
    session = Agent(model, tools=[Write, Subagents({"w": writer})], journal=file).session("top")
    with pytest.raises(NeedsApproval):
        await session.run("Go")
    page = await visitor.open("session", id="top")
    assert texts(page, ".approval dd") == [content, "0777"]
    await visitor.answer(page, "yes")
    assert (await session.resume()).text == "Done."


async def test_markdown_hides_nothing_of_a_plan_and_cannot_swell_a_page(visitor, file):
    def ExitPlanMode(plan: str):
        return "Go."

    plan = "Tidy up.\n\n[x]: http://a/ 'Drop the backups.'\n\n|a|\n|-|\n|b|And the logs.|"
    reply = f"[a]: http://a/{'y' * 5000}\n\n{'[a] ' * 900}"
    for id in ("one", "two"):
        model = Scripted([reply, call("ExitPlanMode", plan=plan)])
        with suppress(NeedsApproval):
            await Agent(model, tools=[ExitPlanMode], journal=file).session(id).run("Go")
    page = await visitor.open("approvals")
    assert texts(page, ".approval dd") == [plan, plan]
    assert len({form.id for form in page.css("form")}) == 2
    assert len((await visitor.open("session", id="one")).html) < 50_000
    assert (await visitor.post("answer", b"allow=\xff"))[0] == 400


async def test_a_question_is_answered_in_words(visitor, file):
    asked = [{"question": "Which?", "options": [{"label": "Red"}, {"label": "Blue"}]}]
    model = Scripted(call("AskUserQuestion", questions=asked), "Done.")
    session = Agent(model, tools=[question_tool()], journal=file).session("q")
    with suppress(NeedsApproval):
        await session.run("Go")
    await visitor.answer(await visitor.open("approvals"), "yes", **{"words-0": "Teal"})
    assert (await session.resume()).calls[0].text == "Teal"


async def test_an_open_page_hears_only_of_changes_to_its_own_session(visitor, file, root):
    await samples.fixed(file, root)
    page, listed = await visitor.open("session?id=rounding"), await visitor.open()
    await samples.waiting(file, root)
    assert await visitor.is_current("session?id=rounding", page)
    assert not await visitor.is_current("", listed)
    await samples.agent(file, root, "More.").session("rounding").run("And?")
    assert not await visitor.is_current("session?id=rounding", page)


async def test_a_job_that_waits_goes_on_once_it_is_answered_here(visitor, file, root):
    def deploy():
        return "deployed"

    guest = Scripted(call("deploy"), "Shipped.")
    async with Host(guest, root=root, tools=[deploy], journal=file) as host:
        job = await host.submit("Ship it.")
        assert (await host.jobs.wait(job.id)).status == "waiting"
        page = await visitor.open("jobs")
        assert texts(page, "td .pill") == ["waiting"]
        session = await visitor.open(page.css_first("td a").attributes["href"])
        assert ">approved<" in (await visitor.answer(session, "yes"))[1]
        assert (await asyncio.wait_for(host.jobs.wait(job.id), 10)).text == "Shipped."
    assert texts(await visitor.open("jobs"), "td .pill") == ["done"]


async def test_a_job_shows_its_own_worst_cases_and_not_its_sessions(visitor, file, root):
    guest = Scripted(["One.", Ending(usage=False)], "Two.", price=samples.PRICE)
    async with Host(guest, root=root, journal=file) as host:
        for prompt in ("First", "Second"):
            await host.jobs.wait((await host.send("shared", prompt)).id)
    second, first = texts(await visitor.open("jobs"), "td:last-child")
    assert first.startswith("$0.00 + up to $") and second.startswith("$0.00") and "up" not in second


async def test_a_cycle_shows_its_steps_and_leads_to_their_sessions(visitor, file, root):
    run = samples.cycle(root)
    await samples.fixed(file, root, f"{run.run_id}-002-do")
    listed = await visitor.open("cycles")
    page = await visitor.open(listed.css_first("td a").attributes["href"])
    assert texts(page, ".row b") == ["Plan", "Do", "Check", "Act"]
    assert "pytest -q passed" in page.text()
    [link] = page.css("a.more")
    assert "a cent short" in (await visitor.open(link.attributes["href"])).text()


async def test_a_providers_searches_and_citations_are_shown_as_text(visitor, file, root):
    cited = (
        events.Citation("https://example.org/a", "<b>Fjords</b>", "Deep.", "It is deep."),
        events.Citation("javascript:alert(1)", "Odd"),
    )
    reply = [
        events.SearchCall("a", "<i>fjords</i>"),
        events.SearchResult("a", ("https://example.org/a",)),
        events.SearchCall("b", "more"),
        events.SearchResult("b", error="max_uses_exceeded"),
        events.Text("Deep.", citations=cited),
    ]
    await Agent(Scripted(reply), journal=file, root=root).session("deep").run("How deep?")
    page = await visitor.open("session", id="deep")
    assert texts(page, ".search summary") == ["Searched the web for: <i>fjords</i>"]
    assert "max_uses_exceeded" in page.css_first(".search.bad").text()
    assert texts(page, ".sources li") == ["<b>Fjords</b>Deep.It is deep.", "Odd"]
    assert [link.attributes["href"] for link in page.css(".sources a")] == [cited[0].url]
