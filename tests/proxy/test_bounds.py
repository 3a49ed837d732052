"""What passes although it is new or stored or searches, and what stops a program."""

import asyncio
import json

import pytest
from provider import PRICE, Raw, Reply
from proxy.capping import CHAT, GEMINI, LISTED, MESSAGES, PLAIN, RESPONSES, capped, saying

from norma.journal.facts import Asked
from norma.protocols.proxy.pricing import Rates

CLAUDES_SEARCH = {"type": "web_search_20250305", "name": "web_search", "max_uses": 8}
OWN_TOOL = {"type": "function", "name": "ls"}


def whole(**reply):
    return Raw([json.dumps(reply).encode()], "application/json")


async def holds(cap):
    return [fact.held for _, fact in await cap.journal.read("s") if isinstance(fact, Asked)]


async def test_what_is_new_passes_unchanged_and_counts_as_input(biller):
    new = {"type": "weather_report", "content": [{"type": "sky", "text": "x" * 1500}]}
    sealed = {"type": "compaction", "id": "cmp_1", "encrypted_content": "c2VhbGVk"}
    fields = {"input": [sealed, new], "mood": "y" * 300, "max_output_tokens": 1}
    async with capped(biller) as cap:
        assert (await cap.post(RESPONSES, fields))[0] == 200
        linking = {"input": [{"type": "weather_report", "map_url": "https://example.com/a"}]}
        assert "--window" in (await cap.post(RESPONSES, linking))[1]
        assert 1800 * 3 < (await holds(cap))[0] < 20_000
    assert biller.requests == [PLAIN[RESPONSES] | fields]
    assert list(cap.metered.remarks) == [
        "the unknown field mood was passed on, and counted as input"
    ]


async def test_anything_but_another_output_limit_can_be_vouched_for(biller):
    names = ["turbo", "code_interpreter", "input_audio", "/rerank", "n_predict"]
    sound = [*saying({"type": "input_audio"})["messages"], *PLAIN[CHAT]["messages"] * 6]
    async with capped(biller, rates=Rates({"*": PRICE}, vouched=names)) as cap:
        for fields in (
            {"turbo": 1},
            {"tools": [{"type": "code_interpreter"}]},
            {"messages": sound},
        ):
            assert (await cap.post(CHAT, fields))[0] == 200
        biller.script(whole(results=[]))
        assert await cap.post("/openai/v1/rerank") == (200, '{"results": []}')
        assert (await cap.post(CHAT, {"n_predict": 10**6}))[0] == 400
    assert len(biller.requests) == 4 and not cap.metered.remarks


@pytest.mark.parametrize("stream", [False, True])
async def test_nothing_is_sent_after_a_reply_that_bills_more_than_was_held(biller, stream):
    biller.hidden_input = 50_000
    async with capped(biller, 10) as cap:
        fields = {"max_tokens": 10, "stream": stream}
        assert (await cap.post(MESSAGES, fields))[0] == 200
        status, text = await cap.post(MESSAGES, fields)
    assert status == 402 and "billed $0.15" in text and len(biller.requests) == 1
    assert cap.metered.short_of_money is cap.metered.overrun and cap.spend.counted == biller.bill


async def test_an_ask_waits_for_others_rather_than_be_cut(biller):
    biller.answer = Reply("Hello.", tokens=10_000)
    async with capped(biller) as cap:
        replies = await asyncio.gather(*(cap.post(MESSAGES) for _ in range(4)))
    assert all("end_turn" in text for _, text in replies)
    assert 600_000 < biller.bill < 610_000 and cap.metered.short_of_money is None


async def test_only_a_reply_that_the_money_cut_is_noted(biller):
    biller.answer = Reply("Hello.", tokens=10**6)
    async with capped(biller, 0.1) as cap:
        await cap.post(MESSAGES, {"max_tokens": 100})
        assert cap.metered.short_of_money is None
        await cap.post(MESSAGES)
    limit = biller.requests[1]["max_tokens"]
    assert f"at {limit:,} tokens" in str(cap.metered.short_of_money) and biller.bill > 90_000


async def test_a_project_cannot_choose_a_dearer_tier(biller):
    async with capped(biller, rates=LISTED) as cap:
        for tier in (None, "auto", "flex"):
            await cap.post(RESPONSES, {"service_tier": tier})
    assert [each["service_tier"] for each in biller.requests] == ["default", "default", "flex"]


async def test_a_compaction_gets_the_limit_that_openai_requires(biller):
    trigger = {"input": [{"type": "compaction_trigger"}]}
    async with capped(biller, 0.2) as cap:
        assert (await cap.post(RESPONSES, trigger))[0] == 402
        assert (await cap.post(f"{RESPONSES}/compact", PLAIN[RESPONSES]))[0] == 402
    biller.answer = whole(output=[], usage={"input_tokens": 10, "output_tokens": 20})
    async with capped(biller, 3) as cap:
        await cap.post(f"{RESPONSES}/compact", PLAIN[RESPONSES])
    assert biller.requests == [PLAIN[RESPONSES]] and cap.spend.counted == 330


@pytest.mark.parametrize("stream", [False, True])
async def test_a_stored_response_is_held_at_the_size_that_it_had(biller, stream):
    biller.answer = Reply("Hello.", tokens=9000)
    async with capped(biller, rates=Rates({"*": PRICE}, window=10**6)) as cap:
        await cap.post(RESPONSES, {"stream": stream})
        await cap.post(RESPONSES, {"stream": stream, "store": False})
        for fields, status in (
            ({"previous_response_id": "resp_1"}, 200),
            ({"input": [{"type": "item_reference", "id": "msg_1"}]}, 200),
            ({"previous_response_id": "resp_2"}, 402),
        ):
            assert (await cap.post(RESPONSES, fields | {"max_output_tokens": 1}))[0] == status
        assert all(27_000 < held < 45_000 for held in (await holds(cap))[2:])


async def test_a_search_gets_as_many_uses_as_the_money_pays_for(biller):
    searched = {"type": "web_search_call", "id": "ws_1", "action": {"type": "search"}}
    usage = {"input_tokens": 1000, "output_tokens": 100}
    biller.answer = whole(status="completed", output=[searched], usage=usage)
    search = {"model": "gpt-6.2-sol", "tools": [{"type": "web_search"}]}
    for cost in (100, 0.6):
        async with capped(biller, cost, LISTED) as cap:
            assert (await cap.post(RESPONSES, search))[0] == 200
        assert cap.spend.counted == 2000 + 1000 + 10_000
    assert [each["max_tool_calls"] for each in biller.requests] == [5, 1]


async def test_a_search_that_does_not_fit_is_left_out_unless_it_is_the_point(biller):
    async with capped(biller, 2, LISTED) as cap:
        only = {"model": "claude-opus-5-6", "tools": [CLAUDES_SEARCH]}
        status, text = await cap.post(MESSAGES, only)
        assert status == 400 and "--vouch web_search" in text and not cap.metered.short_of_money
        assert (await cap.post(MESSAGES, only | {"tools": [CLAUDES_SEARCH, OWN_TOOL]}))[0] == 200
    assert "not offered the search" in str(cap.metered.remarks)
    async with capped(biller, 2, Rates(vouched=["web_search"])) as cap:
        assert (await cap.post(MESSAGES, only))[0] == 200
    sent = [each["tools"] for each in biller.requests]
    assert sent == [[OWN_TOOL], [CLAUDES_SEARCH | {"max_uses": 4}]]


async def test_a_search_that_is_given_up_early_does_not_count_in_full(biller):
    biller.answer = Reply("Hello.", then="hang")
    fields = {"model": "claude-opus-5-6", "tools": [CLAUDES_SEARCH], "stream": True}
    async with capped(biller, 100, LISTED) as cap, cap.send(MESSAGES, fields) as reply:
        await reply.content.readuntil(b"lo.")
        assert cap.scope.held.micros > 50_000_000
    assert 0 < cap.spend.up_to.micros < 2_000_000


async def test_codexs_own_search_counts_for_each_query(biller):
    biller.answer = whole(output="Found.")
    commands = {"search_query": [{"q": "a"}, {"q": "b"}], "response_length": "short"}
    async with capped(biller, 0.03, LISTED) as cap:
        for status in (200, 402):
            body = {"model": "gpt-6.2-sol", "commands": commands}
            assert (await cap.post("/openai/v1/alpha/search", body))[0] == status
    assert cap.spend.up_to.micros == 20_000


async def test_embeddings_are_held_and_moderation_is_free(biller):
    path, model = "/openai/v1/embeddings", {"model": "text-embedding-3-large"}
    biller.answer = whole(results=[])
    async with capped(biller, 0.001, LISTED) as cap:
        for input, status in (
            (["word"] * 100, 200),
            ([[7] * 1000], 200),
            ("x" * 9000, 402),
            ([{}], 400),
        ):
            assert (await cap.post(path, model | {"input": input}))[0] == status
        assert (await cap.post("/openai/v1/moderations", {"input": "x" * 9000}))[0] == 200
        assert cap.spend.counted == 13 + 1 and not cap.spend.up_to
    biller.answer = whole(embedding={"values": [1]})
    path = GEMINI.replace("2.5-pro:generate", "embedding-001:embed")
    async with capped(biller) as cap:
        assert (await cap.post(path, {"content": {"parts": [{"text": "x" * 1000}]}}))[0] == 200
        assert (await cap.post(path, {"content": {"parts": [{"inlineData": {}}]}}))[0] == 400
    assert 3000 < cap.spend.up_to.micros < 4000


async def test_codex_is_told_at_once_what_it_cannot_have(biller):
    async with capped(biller, 0.001) as cap:
        upgrade = {"Connection": "Upgrade", "Upgrade": "websocket"}
        async with cap.http.get(cap.base + RESPONSES, headers=upgrade) as reply:
            assert reply.status == 426
        assert "API key" in (await cap.post(RESPONSES, headers={"ChatGPT-Account-Id": "a"}))[1]
        status, text = await cap.post(RESPONSES, headers={"Originator": "codex_exec"})
    assert status == 400 and "raise the cost limit" in text
