"""The provider's own web search: what is sent, shown, kept, allowed and paid."""

import itertools
import json
import random

import pytest
from models.samples import png
from models.searching import (
    ANSWER,
    CLAIM,
    INTRO,
    QUERY,
    QUOTE,
    SAVE,
    URL,
    SearchServer,
    cited,
    claude,
    found,
    gemini,
    openai,
    said,
    use,
)
from models.test_sdks import fits
from models.wires import KEY, Turn
from provider import Raw, Status

from norma import (
    Agent,
    Budget,
    Media,
    ModelError,
    Money,
    NeedsApproval,
    OverBudget,
    Permissions,
    SetupError,
    Usage,
    events,
)
from norma.budgets.prices import Price
from norma.budgets.worst_cases import worst_with_searches
from norma.catalog import rules_for
from norma.testing import Scripted, replay
from norma.tools import web_search

NAMES = {
    "anthropic": "claude-sonnet-5-6",
    "anthropic-vertex": "claude-sonnet-5-6",
    "openai-responses": "gpt-6.2-sol",
    "gemini": "gemini-3.8-flash",
    "vertex": "gemini-3.8-flash",
}
TOKENS = 9000 * 3 + 100 * 15
"""What a reply's tokens cost at the test's price, in micro-dollars."""
SEARCHED = {
    "anthropic": (claude(use(), found(), *ANSWER), 10_000),
    "anthropic-vertex": (claude(use(), found(), *ANSWER), 10_000),
    "openai-responses": (openai(), 10_000),
    "gemini": (gemini(), 14_000),
}


@pytest.fixture
def server():
    with SearchServer() as started:
        yield started


def searcher(server, route="anthropic", search=None, tools=(), window=200_000, **options):
    model = server.model(route, NAMES[route], window=window)
    return Agent(model, tools=[search or web_search(), *tools], **options)


def types(body):
    return [[block["type"] for block in message["content"]] for message in body["messages"]]


@pytest.mark.parametrize("route", SEARCHED)
async def test_a_search_is_streamed_cited_and_paid_for(server, route):
    reply, fee = SEARCHED[route]
    server.script(reply)
    async with searcher(server, route).stream("How deep?") as run:
        seen = [event async for event in run]
    result = run.result
    citation = events.Citation(URL, "Fjords", CLAIM, QUOTE if "anthropic" in route else "")
    assert (result.text, result.citations, result.calls) == (INTRO + CLAIM, [citation], [])
    assert result.to_dict()["citations"][0]["url"] == URL
    assert (result.usage.searches, result.cost, result.overrun) == (1, Money(TOKENS + fee), 0)
    call, outcome, *_ = [e for e in seen if isinstance(e, events.SearchCall | events.SearchResult)]
    assert (call.query, outcome.id, outcome.urls) == (QUERY, call.id, (URL,))
    assert [event for event in seen if isinstance(event, events.Citation)] == [citation]
    assert "EqEq" not in "".join(event.to_json() for event in seen)


@pytest.mark.parametrize(
    ("route", "name", "reply", "fee"),
    [
        ("openai-responses", "gpt-6.2-sol", openai(reports_fees=False), 10_000),
        ("gemini", "gemini-3.8-flash", gemini(queries=["a", "b", "a", ""]), 28_000),
        ("gemini", "gemini-2.5-flash-lite", gemini(queries=["a", "b"]), 35_000),
        ("anthropic", "some-other-model", claude(use(), found(), *ANSWER), None),
    ],
)
async def test_fees_are_counted_as_each_provider_does(server, route, name, reply, fee):
    server.script(reply)
    result = await Agent(server.model(route, name), tools=[web_search()]).run("Go.")
    assert result.cost == Money(fee and TOKENS + fee)


async def test_a_reply_that_was_not_streamed_reads_the_same(server):
    usage = {"input_tokens": 9, "output_tokens": 9, "server_tool_use": {"web_search_requests": 1}}
    whole = {"content": [use(), found(), *ANSWER], "stop_reason": "end_turn", "usage": usage}
    server.script(SEARCHED["anthropic"][0], Raw([json.dumps(whole).encode()], "application/json"))
    agent = searcher(server)
    assert (await agent.run("Go.")).messages == (await agent.run("Go.")).messages


async def test_a_failed_search_is_shown_and_free(server):
    error = {"type": "web_search_tool_result_error", "error_code": "max_uses_exceeded"}
    server.script(claude(use(), found() | {"content": error}, said("I cannot say.")))
    result = await searcher(server).run("Go.")
    assert result.messages[1].searches[1].error == "max_uses_exceeded"
    assert result.cost == Money(TOKENS)


async def test_a_citation_of_the_wrong_shape_never_reaches_the_journal(server):
    server.script(claude(use(), found(), cited(title=7)), claude(cited(title="\ud83d")))
    assert (await searcher(server).run("Go.")).citations[0].title == "\ufffd"


async def test_another_process_sends_claude_its_blocks_as_they_came(server, tmp_path):
    blocks = [use(), found(), *ANSWER]
    server.script(claude(*blocks), Turn("More."))
    for _ in range(2):
        agent = Agent(
            server.model("anthropic", NAMES["anthropic"], cache=False),
            tools=[web_search()],
            journal=tmp_path / "runs.db",
        )
        result = await agent.session("fjords").run("Go on.")
    assert server.requests[1]["messages"][1]["content"] == blocks
    assert result.citations == [] and result.messages[1].citations


async def test_a_history_that_was_stored_as_json_keeps_its_searches(server):
    server.script(SEARCHED["anthropic"][0], Turn("More."))
    agent = searcher(server)
    messages = (await agent.run(["Go.", Media("image/png", png(8, 8))])).messages
    stored = json.dumps([each.to_dict() for each in messages])
    assert (await agent.run("And?", history=json.loads(stored))).messages[:2] == messages


async def test_a_typed_answer_may_follow_words_and_a_search(server):
    server.script(claude(said("I will look."), use(), found(), said('{"answer": 1308}')))
    assert (await searcher(server).run("Go.", output=int)).output == 1308


async def test_a_paused_reply_is_sent_back_as_it_is_and_is_one_turn(server):
    server.script(
        claude(said("Looking."), use("a"), stop="pause_turn"),
        claude(found("a"), use("b"), found("b"), stop="pause_turn"),
        claude(*ANSWER),
        Turn("More."),
    )
    session = searcher(server).session()
    result = await session.run("Go.")
    assert (result.text, result.turns, result.usage.searches) == (
        f"Looking.\n\n{INTRO}{CLAIM}",
        1,
        2,
    )
    await session.run("And?")
    first = [["text"], ["text", "server_tool_use"]]
    second = ["web_search_tool_result", "server_tool_use", "web_search_tool_result"]
    assert types(server.requests[1]) == first
    assert types(server.requests[3]) == [*first, second, ["text", "text"], ["text"]]


async def test_a_run_that_failed_after_a_pause_resumes_with_its_search(server, tmp_path):
    server.script(claude(use(), stop="pause_turn"), Status(401), claude(found(), *ANSWER))
    with pytest.raises(ModelError):
        await searcher(server, journal=tmp_path / "j.db").session("a").run("Go.")
    result = await searcher(server, journal=tmp_path / "j.db").session("a").resume()
    assert result.citations and types(server.requests[2]) == [["text"], ["server_tool_use"]]


@pytest.mark.parametrize("then", ["approved", "new prompt", "no search", "other model"])
async def test_a_search_that_waits_beside_a_call_keeps_the_history_valid(server, tmp_path, then):
    def save(path: str) -> str:
        """Save."""
        return "saved"

    options = {"tools": [save], "journal": tmp_path / "j.db"}
    server.script(claude(use(), SAVE, stop="tool_use"))
    session = searcher(server, **options).session("a")
    with pytest.raises(NeedsApproval):
        await session.run("Go.")
    await session.approve(SAVE["id"])
    if then == "no search":
        session = Agent(session.agent.model, **options).session("a")
    if then == "other model":
        session = searcher(server, "anthropic-vertex", **options).session("a")
    server.script(claude(*[found()] * (then == "approved"), *ANSWER), Turn("More."))
    await (session.run("Stop.") if then == "new prompt" else session.resume())
    await session.run("And?")
    for body in server.requests[1:]:
        assert ("server_tool_use" in types(body)[1]) == (then == "approved")


async def test_a_result_whose_call_was_cut_from_the_history_is_left_out(server):
    server.script(claude(use(), stop="pause_turn"), claude(found(), *ANSWER), Turn("More."))
    agent = searcher(server)
    prompt, _, answer = (await agent.run("Go.")).messages
    await agent.run("And?", history=[prompt, answer])
    assert types(server.requests[2])[1] == ["text", "text"]


async def test_results_that_the_provider_no_longer_takes_are_dropped(server):
    refusal = Status(400, "Invalid `encrypted_content` in `search_result` block")
    server.script(SEARCHED["anthropic"][0], refusal, Turn("More."))
    session = searcher(server).session()
    await session.run("Go.")
    result = await session.run("And?")
    assert "encrypted" not in json.dumps(server.requests[2]) and result.messages[1].citations


@pytest.mark.parametrize(
    ("first", "second"),
    list(itertools.permutations(["anthropic", "openai-responses", "gemini"], 2)),
)
async def test_another_provider_gets_only_the_text(server, first, second):
    server.script(SEARCHED[first][0], Turn("More."))
    history = (await searcher(server, first).run("Go.")).messages
    await searcher(server, second).run("And?", history=history)
    sent = json.dumps(server.requests[1])
    assert CLAIM in sent and QUERY not in sent and URL not in sent


async def test_gemini_gets_back_its_signed_searches_when_it_has_our_tools_too(server, desk):
    kind = {"toolType": "GOOGLE_SEARCH_WEB", "id": "t1"}
    parts = [
        {"toolCall": kind | {"args": {"queries": [QUERY]}}, "thoughtSignature": "QQ=="},
        {"toolResponse": kind | {"response": {"search_suggestions": "<a>"}}},
    ]
    parts[1]["thoughtSignature"] = "Qg=="
    server.script(gemini(*parts), Turn("More."))
    session = searcher(server, "gemini", tools=desk.tools).session()
    result = await session.run("Go.")
    assert (result.usage.searches, result.messages[1].searches[1].suggestions) == (1, "<a>")
    await session.run("And?")
    assert server.requests[1]["toolConfig"] == {"includeServerSideToolInvocations": True}
    assert server.requests[1]["contents"][1]["parts"] == [*parts, {"text": INTRO + CLAIM}]


async def test_the_passes_of_a_search_are_not_taken_for_a_full_window(server):
    server.script(claude(use(), found(), *ANSWER, input=450_000), Turn("More."))
    session = searcher(server).session()
    await session.run("Go.")
    assert (await session.run("And?")).text == "More." and len(server.requests) == 2


@pytest.mark.parametrize(
    ("route", "name", "choice"),
    [
        ("anthropic", "claude-sonnet-4-6", {"type": "tool", "name": "web_search"}),
        ("openai-responses", "gpt-6.2-sol", {"type": "web_search"}),
        ("gemini", "gemini-3.8-flash", None),
    ],
)
async def test_tool_choice_can_require_a_search(server, route, name, choice):
    server.script(Turn("From memory."), SEARCHED[route][0])
    agent = Agent(server.model(route, name), tools=[web_search()])
    assert (await agent.run("Go.", tool_choice="WebSearch")).citations
    assert server.requests[0].get("tool_choice") == choice
    assert "toolConfig" not in server.requests[0]


async def test_a_follower_gets_the_searches_and_citations_from_the_journal(server):
    server.script(SEARCHED["anthropic"][0])
    session = searcher(server).session("a")
    result = await session.run("Go.")
    seen = "".join([repr(each) async for each in session.follow()])
    assert repr(result.citations[0]) in seen and "SearchCall" in seen and "SearchResult" in seen
    assert "EqEq" not in seen and "Eo8" not in seen


async def test_a_recording_replays_with_its_citations(server):
    server.script(SEARCHED["anthropic"][0])
    agent = searcher(server)
    result = await agent.session("a").run("Go.")
    played = (await replay(agent, agent.session("a"))).results[-1]
    assert (played.citations, played.cost) == (result.citations, result.cost)


async def test_a_scripted_model_can_search_under_a_cap():
    citation = events.Citation(URL)
    reply = [events.SearchCall("a", QUERY), events.SearchResult("a", (URL,))]
    model = Scripted([*reply, events.Text(CLAIM, citations=(citation,))])
    result = await Agent(model, tools=[web_search()], budget=Budget(cost=1)).run("Go.")
    assert (result.citations, result.messages[1].searches) == ([citation], reply)


@pytest.mark.parametrize("rule", ["WebSearch", "Web*", "WebFetch"])
async def test_a_denied_search_is_not_offered(server, rule):
    server.script(Turn("From memory."))
    await searcher(server, permissions=Permissions(deny=[rule]), budget=Budget(cost=0.1)).run("Go.")
    assert "tools" not in server.requests[0]


async def test_a_parents_deny_rule_holds_for_a_subagents_search(server):
    helper = searcher(server, permissions=Permissions(allow=["WebSearch"]))
    delegation = Turn(calls=[("helper", {"prompt": "Look."})])
    server.script(delegation, Turn("Unknown."), Turn("Done."))
    rules = Permissions(deny=["WebSearch"], allow=["helper"])
    model = server.model("anthropic")
    await Agent(model, tools=[helper.as_tool("helper", "Looks.")], permissions=rules).run("Go.")
    assert len(server.requests) == 3 and "web_search" not in json.dumps(server.requests)


async def test_hosts_that_may_not_be_fetched_are_not_searched(server):
    rules = Permissions(deny=["WebFetch(domain:*.bad.example)"], ask=["WebFetch(domain:odd.test)"])
    server.script(*[Turn("Done.")] * 4)
    for route in ("anthropic", "openai-responses", "vertex"):
        await searcher(server, route, permissions=rules).run("Go.")
    only = web_search(allowed_domains=["https://Good.example/", "www.bad.example"])
    await searcher(server, search=only, permissions=rules).run("Go.")
    claudes, openais, vertexs, narrowed = (body["tools"][0] for body in server.requests)
    hosts = ["bad.example", "odd.test"]
    assert claudes["blocked_domains"] == openais["filters"]["blocked_domains"] == hosts
    assert vertexs == {"googleSearch": {"excludeDomains": hosts}}
    assert narrowed["allowed_domains"] == ["good.example"] and "blocked_domains" not in narrowed


@pytest.mark.parametrize(
    ("route", "search", "rules", "says"),
    [
        ("anthropic", {}, {"ask": ["WebSearch"]}, "without asking"),
        ("gemini", {}, {"deny": ["WebFetch(domain:a.test)"]}, "from a.test"),
        ("gemini", {"allowed_domains": "a.test"}, {}, "allowed_domains"),
        (
            "anthropic",
            {"allowed_domains": "a.test"},
            {"deny": ["WebFetch(domain:b.a.test)"]},
            "b.a",
        ),
        ("openai-chat", {}, {}, "no web search of its own"),
        ("anthropic-bedrock", {}, {}, "no web search of its own"),
    ],
)
async def test_what_cannot_be_kept_to_is_refused_unsent(server, route, search, rules, says):
    agent = Agent(
        server.model(route), tools=[web_search(**search)], permissions=Permissions(**rules)
    )
    with pytest.raises(SetupError, match=says):
        await agent.run("Go.")
    assert not server.requests


@pytest.mark.parametrize(
    "options",
    [
        {"max_uses": 0},
        {"allowed_domains": ["a.test/docs"]},
        {"blocked_domains": ["*.a.test"]},
        {"allowed_domains": "a.test", "blocked_domains": "b.test"},
        {"location": {"town": "Oslo"}},
        {"at_most": "cheap"},
    ],
)
def test_bad_options_are_refused_at_once(options):
    with pytest.raises(SetupError):
        web_search(**options)


async def test_under_a_cap_gemini_is_refused_with_the_reason(server):
    for search in (web_search(), web_search(at_most=1)):
        with pytest.raises(SetupError, match="takes no limit on their number"):
            await searcher(server, "gemini", search, budget=Budget(cost=100)).run("Go.")
    assert not server.requests


@pytest.mark.parametrize(("route", "cap"), [("anthropic", 10), ("openai-responses", 1.5)])
async def test_under_a_cap_the_worst_case_is_held_and_the_report_is_paid(server, route, cap):
    agent = searcher(server, route, web_search(2))
    with pytest.raises(OverBudget, match="at_most="):
        await agent.run("Go.", budget=Budget(cost=cap / 2))
    server.script(SEARCHED[route][0])
    with Budget(cost=cap) as scope:
        await agent.run("Go.")
    (body,) = server.requests
    assert body.get("max_tool_calls", body["tools"][0].get("max_uses")) == 2
    assert (scope.spent, scope.unconfirmed) == (Money(TOKENS + 10_000), 0)


async def test_the_users_own_figure_is_held_and_a_dearer_bill_is_flagged(server):
    server.script(SEARCHED["anthropic"][0], claude(use(), found(), *ANSWER, input=100_000))
    agent = searcher(server, search=web_search(at_most="$0.05"), budget=Budget(cost="$0.15"))
    assert (await agent.run("Go.")).overrun == 0
    assert (await agent.run("Go.")).overrun > 0.15


async def test_a_reply_that_breaks_off_counts_for_the_searches_that_it_had_begun(server):
    costs = []
    for blocks in ([said("Hm")], [use(), found(), said("Hm")], [use()]):
        server.script(claude(*blocks, then="close"))
        model = server.model("anthropic", NAMES["anthropic"], window=200_000, retries=0)
        with pytest.raises(ModelError) as caught:
            await Agent(model, tools=[web_search()]).run("Go.")
        costs.append(caught.value.result.unconfirmed)
    none, one_seen, one_unseen = costs
    assert 2000 * 3e-6 < none < one_seen < 1 and one_seen > 0.01 + 2 * 2000 * 3e-6
    assert 200_000 * 3e-6 < one_unseen < 3


@pytest.mark.parametrize("name", ["claude-sonnet-5-6", "gpt-6.2-sol"])
def test_no_bill_within_the_providers_limits_passes_the_bound(name):
    rules, draw = rules_for(name).search, random.Random(1)
    price = Price(2, 10, cache_write=2.5, search=0.01, above={272_000: Price(4, 15)})

    def up_to(most):
        return draw.choice([most, draw.randint(0, most)])

    for _ in range(300):
        uses, limit, prompt = 1 + up_to(7), 1 + up_to(50_000), 1 + up_to(150_000)
        window = draw.choice([200_000, 1_000_000])
        usage, context = Usage(searches=uses), prompt + up_to(rules.guide)
        results = rules.results or window
        for number in range(rules.passes or uses + 1):
            added = up_to(results) if number or rules.may_wait else 0
            results, context = results - added, context + added
            written = up_to(limit if rules.limit_is_for_each_pass else limit - usage.output)
            read = min(window, context)
            usage += Usage(read, written, cache_write=up_to(read))
            context += written
        worst = worst_with_searches(price, rules, uses=uses, prompt=prompt, window=window)
        assert price.cost(usage) <= worst.cost(limit)


LOCATED = {"allowed_domains": ["example.org"], "location": {"city": "Oslo", "country": "NO"}}


@pytest.mark.slow
async def test_anthropic_takes_our_requests_and_reads_the_same(server, desk):
    import anthropic
    from anthropic.types.message_create_params import MessageCreateParamsStreaming

    reply = SEARCHED["anthropic"][0]
    server.script(reply, Turn("More."), reply)
    session = searcher(server, search=web_search(**LOCATED), tools=desk.tools).session()
    ours = await session.run("Go.")
    await session.run("And?")
    assert [fits(body, MessageCreateParamsStreaming) for body in server.requests] == [True] * 2
    hello = [{"role": "user", "content": [said("Go.")]}]
    async with (
        anthropic.AsyncAnthropic(api_key=KEY, base_url=server.url) as client,
        client.messages.stream(model="m", max_tokens=9, messages=hello) as stream,
    ):
        theirs = await stream.get_final_message()
    assert theirs.content[0].input == {"query": ours.messages[1].searches[0].query}
    assert theirs.content[3].citations[0].cited_text == ours.citations[0].quote
    assert theirs.usage.server_tool_use.web_search_requests == ours.usage.searches


@pytest.mark.slow
async def test_openai_takes_our_requests_and_reads_the_same(server, desk):
    from openai import AsyncOpenAI
    from openai.types.responses.response_create_params import ResponseCreateParamsStreaming

    server.script(openai(), Turn("More."), openai())
    session = searcher(server, "openai-responses", web_search(**LOCATED), desk.tools).session()
    ours = await session.run("Go.")
    await session.run("And?")
    assert [fits(body, ResponseCreateParamsStreaming) for body in server.requests] == [True] * 2
    sent = [item.get("id") for item in server.requests[1]["input"]]
    assert list(filter(None, sent)) == ["rs_1", "ws_1", "ws_2", "msg_1"]
    async with AsyncOpenAI(api_key=KEY, base_url=f"{server.url}/v1") as client:
        stream = await client.responses.create(model="m", input="Go.", stream=True)
        theirs = [event async for event in stream][-1].response
    note = theirs.output[-1].content[0].annotations[0]
    assert theirs.output_text[note.start_index : note.end_index] == ours.citations[0].text
    assert theirs.tool_usage.web_search.num_requests == ours.usage.searches


@pytest.mark.slow
async def test_google_sends_the_same_tools_and_reads_the_same(server, desk):
    from google import genai

    server.script(gemini(), gemini())
    ours = await searcher(server, "gemini", tools=desk.tools).run("Go.")
    config = {
        "tools": [{"google_search": {}}],
        "tool_config": {"include_server_side_tool_invocations": True},
    }
    with genai.Client(api_key=KEY, http_options={"base_url": server.url}) as client:
        chunks = client.models.generate_content_stream(model="m", contents="Go.", config=config)
        theirs = list(chunks)[-1].candidates[0].grounding_metadata
    our_body, their_body = server.requests
    assert our_body["tools"][1:] == their_body["tools"]
    assert our_body["toolConfig"] == their_body["toolConfig"]
    assert theirs.grounding_supports[0].segment.text == ours.citations[0].text
    assert theirs.search_entry_point.rendered_content == ours.messages[1].searches[1].suggestions
