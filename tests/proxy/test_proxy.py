"""The proxy, between real clients and a provider that keeps its own bill."""

import asyncio
import base64
import gzip
import io
import json
import random
from contextlib import asynccontextmanager

import aiohttp
import pytest
from provider import PRICE, Raw, Reply, Status, sse
from proxy.biller import KEYS
from proxy.capping import CHAT, GEMINI, HI, LISTED, MESSAGES, PLAIN, RESPONSES, capped, saying

from norma.journal.facts import Asked
from norma.protocols.messages import MAX_MESSAGE_BYTES
from norma.protocols.proxy.pricing import Rates


def part(**part):
    return {"contents": [{"parts": [part]}]}


@asynccontextmanager
async def official(wire, env, stream):
    """A function that asks through the provider's own client, and that client's error."""
    if wire == GEMINI:
        from google import genai

        options = {"base_url": env["GOOGLE_GEMINI_BASE_URL"]}
        with genai.Client(api_key=env["GEMINI_API_KEY"], http_options=options) as client:

            def gemini():
                ask = {"model": "gemini-2.5-pro", "contents": "Hi"}
                if stream:
                    return "".join(
                        c.text or "" for c in client.models.generate_content_stream(**ask)
                    )
                return client.models.generate_content(**ask).text

            yield lambda: asyncio.to_thread(gemini), genai.errors.ClientError
        return
    import anthropic
    import openai

    sdk, name = (anthropic, "ANTHROPIC") if wire == MESSAGES else (openai, "OPENAI")
    make = anthropic.AsyncAnthropic if wire == MESSAGES else openai.AsyncOpenAI
    options = {"api_key": env[f"{name}_API_KEY"], "base_url": env[f"{name}_BASE_URL"]}
    async with make(**options, timeout=20) as client:

        async def ask():
            if wire == CHAT:
                reply = await client.chat.completions.create(**PLAIN[wire], stream=stream)
                if not stream:
                    return reply.choices[0].message.content
                return "".join([chunk.choices[0].delta.content or "" async for chunk in reply])
            if wire == RESPONSES:
                reply = await client.responses.create(**PLAIN[wire], stream=stream)
                if not stream:
                    return reply.output_text
                return "".join([e.delta async for e in reply if e.type.endswith("delta")])
            reply = await client.messages.create(**PLAIN[wire], stream=stream)
            if not stream:
                return reply.content[0].text
            return "".join([e.delta.text async for e in reply if e.type == "content_block_delta"])

        yield ask, sdk.APIStatusError


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize("wire", PLAIN)
async def test_an_official_client_works_until_the_money_is_gone(biller, wire, stream):
    biller.answer = Reply("Hello.", tokens=10**6)
    async with capped(biller, 0.1) as cap, official(wire, cap.env, stream) as (ask, error):
        outcomes = await asyncio.gather(*(ask() for _ in range(8)), return_exceptions=True)
    refused = [each for each in outcomes if each != "Hello."]
    assert refused and all(isinstance(each, error) and "$0.10" in str(each) for each in refused)
    assert len(biller.requests) == 8 - len(refused)
    assert 75_000 < biller.bill == cap.scope.spent.micros == cap.spend.counted <= 100_000
    assert not cap.scope.unconfirmed
    key = KEYS[f"{wire.split('/')[1].upper()}_API_KEY"]
    assert all(key in str(dict(each)) and "stand-in" not in str(each) for each in biller.headers)


async def test_only_the_limit_and_the_request_for_usage_change(biller):
    async with capped(biller) as cap:
        await cap.post(CHAT, {"stream": True, "seed": 7, "max_tokens": 9}, headers={"X-Team": "a"})
        await cap.post(MESSAGES, {"thinking": {"type": "enabled", "budget_tokens": 30_000}})
    added = {"stream": True, "seed": 7, "max_tokens": 9, "stream_options": {"include_usage": True}}
    assert biller.requests[0] == PLAIN[CHAT] | added and biller.headers[0]["X-Team"] == "a"
    assert 30_000 < biller.requests[1]["max_tokens"] < 50_000


@pytest.mark.parametrize(
    ("path", "fields"),
    [
        (CHAT, {"n": 8}),
        (CHAT, {"max_tokens": 10, "max_completion_tokens": 10**6}),
        (CHAT, {"max_tokens": None, "stream": True, "stream_options": {"include_usage": False}}),
        (CHAT, saying({"type": "text", "text": "é" * 20_000})),
        (GEMINI, {"generation_config": {"candidate_count": 8, "max_output_tokens": 60_000}}),
    ],
)
async def test_the_bill_stays_under_the_cap(biller, path, fields):
    biller.answer, biller.bytes_a_token = Reply("Hello.", tokens=10**6), 3
    async with capped(biller, 0.5) as cap:
        await asyncio.gather(*(cap.post(path, fields) for _ in range(12)))
    assert 0 < biller.bill == cap.scope.spent.micros <= 500_000 and not cap.spend.overrun


LINK = "https://example.com/a"
FILE = {"type": "input_file", "file_id": "f"}
DOCUMENT = {"type": "document", "source": {"type": "url", "url": LINK}}


@pytest.mark.parametrize(
    ("path", "fields"),
    [
        (RESPONSES, {"previous_response_id": "resp_1"}),
        (RESPONSES, {"conversation": "conv_1"}),
        (RESPONSES, {"input": [{"id": "msg_1"}]}),
        (RESPONSES, {"input": [{"type": "reasoning", "id": "rs_1", "summary": []}]}),
        (RESPONSES, {"input": [{"type": "function_call_output", "output": [FILE]}]}),
        (CHAT, saying({"type": "image_url", "image_url": {"url": LINK}})),
        (CHAT, saying({"type": "file", "file": {"file_data": "data:application/zip;base64,AA"}})),
        (MESSAGES, saying({"type": "tool_result", "content": [DOCUMENT]})),
        (GEMINI, part(file_data={"mime_type": "application/pdf", "file_uri": LINK})),
    ],
)
async def test_input_that_is_only_pointed_to_holds_the_window(biller, path, fields):
    biller.hidden_input = 99_000
    async with capped(biller, 0.5, Rates({"*": PRICE}, window=100_000)) as cap:
        replies = await asyncio.gather(cap.post(path, fields), cap.post(path, fields))
    assert sorted(status for status, _ in replies) == [200, 402] and biller.bill < 500_000
    async with capped(biller) as cap:
        assert "--window" in (await cap.post(path, fields))[1]


async def test_an_image_is_held_by_its_pixels(biller):
    from PIL import Image

    Image.new("1", (2000, 2000)).save(file := io.BytesIO(), "PNG")
    data = base64.b64encode(file.getvalue()).decode()
    url = f"data:image/png;base64,{data}"
    image = saying({"type": "image_url", "image_url": {"url": url}})
    biller.hidden_input = 25_000
    async with capped(biller) as cap:
        assert (await cap.post(CHAT, image | {"model": "gpt-4o-mini", "max_tokens": 5}))[0] == 200
    assert cap.spend.counted > 75_000 and not cap.spend.overrun


@pytest.mark.parametrize(
    ("path", "fields", "words"),
    [
        (CHAT, {"model": "no-such-model"}, "price of"),
        (CHAT, {"model": "gpt-4o-search-preview"}, "fees"),
        (CHAT, {"model": None}, "no model"),
        (CHAT, {"web_search_options": {}}, "web_search_options"),
        (CHAT, {"modalities": ["text", "audio"]}, "modalities"),
        (CHAT, {"n_predict": 10**6}, "n_predict"),
        (CHAT, {"turbo_mode": 1}, "--vouch turbo_mode"),
        (CHAT, {"extra_body": {"best_of": 8}}, "extra_body"),
        (CHAT, {"tools": [{"type": "web_search"}]}, "web_search"),
        (CHAT, {"n": "8"}, "whole number"),
        (CHAT, {"max_tokens": -1}, "whole number"),
        (CHAT, {"service_tier": "scale"}, "service tier"),
        (CHAT, saying({"type": "input_audio"}), "input_audio"),
        (RESPONSES, {"tools": [{"type": "code_interpreter"}]}, "--vouch code_interpreter"),
        (RESPONSES, {"multi_agent": {"enabled": True}}, "multi_agent"),
        (
            RESPONSES,
            {"tools": [{"type": "shell", "environment": {"type": "container_auto"}}]},
            "shell",
        ),
        (RESPONSES, {"input": [{"type": "additional_tools", "tools": [{"type": "mcp"}]}]}, "mcp"),
        (RESPONSES, {"background": True}, "background"),
        (RESPONSES, {"prompt": {"id": "p"}}, "prompt"),
        (RESPONSES, {"prompt_cache_options": {"ttl": "12h"}}, "12h"),
        (MESSAGES, {"tools": [{"type": "advisor_20260301"}]}, "advisor"),
        (MESSAGES, {"speed": "fast"}, "speed"),
        (MESSAGES, {"fallbacks": [{"model": "claude-opus-4-6"}]}, "fallbacks"),
        (MESSAGES, {"context_management": {"edits": [{"type": "compact_20260112"}]}}, "compact"),
        (GEMINI, {"tools": [{"google_search": {}}]}, "web search"),
        (GEMINI, {"cached_content": "cachedContents/a"}, "cachedContent"),
        (GEMINI, {"generationConfig": {}, "generation_config": {}}, "two spellings"),
        (GEMINI, part(inlineData={"mimeType": "audio/wav", "data": "AA"}), "audio/wav"),
        (GEMINI.replace("pro", "flash-image"), PLAIN[GEMINI], "output of"),
        (f"{GEMINI}?generationConfig.candidateCount=8", PLAIN[GEMINI], "parameter"),
        ("/openai/v1/audio/speech", {}, "--vouch /audio/speech"),
        ("/anthropic/v1/messages/batches", {}, "no requests"),
        ("/gemini/v1beta/cachedContents", {}, "cachedContents"),
    ],
)
async def test_what_cannot_be_priced_is_not_sent(biller, path, fields, words):
    async with capped(biller, 100, LISTED) as cap, cap.send(path, fields) as reply:
        assert (reply.status, reply.headers["x-should-retry"]) == (400, "false")
        assert words in (await reply.json())["error"]["message"]
    assert not biller.requests


@pytest.mark.parametrize("tier", ["priority", None])
async def test_a_dearer_service_tier_is_held_and_charged(biller, tier):
    def answer(body):
        if body["service_tier"] == "default":
            return Status(400, "Unknown parameter: 'service_tier'.")
        usage = {"input_tokens": 10, "output_tokens": body["max_output_tokens"]}
        biller.bill += 25 + 20 * usage["output_tokens"]
        whole = {"status": "completed", "usage": usage, "service_tier": "priority"}
        return Raw([json.dumps(whole).encode()], "application/json")

    biller.answer = answer
    async with capped(biller, rates=LISTED) as cap:
        await cap.post(RESPONSES, {"service_tier": tier})
    assert 0 < biller.bill == cap.spend.counted and not cap.spend.overrun


async def test_a_one_hour_cache_is_held_and_charged(biller):
    mark = {"type": "ephemeral", "ttl": "1h"}
    fields = saying({"type": "text", "text": "x" * 20_000, "cache_control": mark})
    biller.more_usage = {
        "input_tokens": 1,
        "cache_creation_input_tokens": 20_000,
        "cache_creation": {"ephemeral_1h_input_tokens": 20_000},
    }
    async with capped(biller, 10, LISTED) as cap:
        await cap.post(MESSAGES, fields | {"max_tokens": 5})
    assert cap.spend.counted == 3 + 20_000 * 6 + 5 * 15 and not cap.spend.overrun


async def test_the_providers_counter_lets_a_long_prompt_through(biller):
    async with capped(biller, 0.2) as cap:
        fields = saying({"type": "text", "text": "word " * 20_000})
        assert (await cap.post(MESSAGES, fields))[0] == 200
        assert (await cap.post(f"{MESSAGES}/count_tokens", PLAIN[MESSAGES]))[0] == 200
    assert len(biller.requests) == 1 and cap.spend.counted == biller.bill


async def test_a_body_is_priced_as_it_is_forwarded(biller):
    twice = b'{"model":"m","messages":[{"role":"user","content":"\\ud83d"}],"n":100,"n":1}'
    packed = {"Content-Encoding": "gzip"}
    async with capped(biller) as cap:
        assert (await cap.post(CHAT, data=gzip.compress(twice), headers=packed))[0] == 200
        long = gzip.compress(json.dumps({"model": "m", "user": "x" * 10**6}).encode())
        assert (await cap.post(CHAT, data=long, headers=packed))[0] == 402
        assert (await cap.post(CHAT, data=b"not gzip", headers=packed))[0] == 400
        for data in b"", b"[]", b"\xff", b"[" * 10**5, b'{"model":"m","messages":[{"type":[1]}]}':
            assert (await cap.post(CHAT, data=data))[0] == 400
    assert [each["n"] for each in biller.requests] == [1]
    assert "Content-Encoding" not in biller.headers[0]


@pytest.mark.parametrize("path", PLAIN)
async def test_turns_that_come_again_are_forwarded_as_they_came(biller, path):
    """The conversations grow, branch, lose turns, and are written in several ways."""
    rng, name = random.Random(1), {RESPONSES: "input", GEMINI: "contents"}.get(path, "messages")

    def turn():
        text = rng.choice(["é", '"}],', "\\", "😀"]) * rng.choice([1, 1500])
        said = {"parts": [{"text": text}]} if path == GEMINI else {"content": text}
        return {"role": "user", **said}

    said = [[turn() for _ in range(8)]]
    async with capped(biller, 100) as cap:
        for _ in range(40):
            older = rng.choice(said[-3:])
            said.append([*older[: rng.choice([None, None, None, -1, -5])], turn(), turn()])
            style = rng.choice([{}, {}, {}, {"indent": 1, "ensure_ascii": False}])
            data = json.dumps(PLAIN[path] | {name: said[-1]}, **style)
            assert (await cap.post(path, data=data.encode()))[0] == 200
    assert [each[name] for each in biller.requests] == said[1:]


async def test_turns_that_come_again_hide_no_cost(biller):
    long = [{"role": "user", "content": "x" * 5000}] * 6
    link = saying({"type": "image_url", "image_url": {"url": LINK}})["messages"]
    async with capped(biller, 100, Rates({"*": PRICE}, window=100_000)) as cap:
        for _ in range(3):
            await cap.post(CHAT, {"messages": [*long, *link, *long], "max_tokens": 1})
        audio = saying({"type": "input_audio"})["messages"]
        assert (await cap.post(CHAT, {"messages": [*long, *audio]}))[0] == 400
        assert (await cap.post(CHAT, {"messages": HI, "stop": long}))[0] == 200
        held = [fact.held for _, fact in await cap.journal.read("s") if isinstance(fact, Asked)]
    assert held[0] == held[1] == held[2] >= 300_000 and biller.requests[-1]["stop"] == long


@pytest.mark.parametrize("packed", [False, True])
async def test_a_body_past_the_limit_is_refused(biller, packed):
    data, headers = b" " * (MAX_MESSAGE_BYTES + 1), {"Content-Encoding": "gzip"} if packed else {}
    async with capped(biller) as cap:
        data = io.BytesIO(gzip.compress(data, 1) if packed else data)
        status, text = await cap.post(CHAT, data=data, headers=headers)
        assert status == 400 and "over 64 MB" in text and (await cap.post(CHAT))[0] == 200


@pytest.mark.parametrize("then", ["hang", "drop", "close"])
async def test_a_reply_is_not_buffered_and_one_that_is_cut_counts_in_full(biller, then):
    biller.answer = Reply("Hello.", then=then)
    async with capped(biller) as cap, cap.send(CHAT, {"stream": True}) as reply:
        if then == "drop":
            with pytest.raises(aiohttp.ClientPayloadError):
                await reply.read()
        else:
            await reply.content.readuntil(b"lo.")
    assert 0 < biller.bill <= cap.scope.unconfirmed.micros == cap.spend.up_to.micros
    assert not cap.scope.held and not cap.spend.open


async def test_a_request_that_is_turned_away_is_free_and_no_key_comes_back(biller):
    key = KEYS["OPENAI_API_KEY"]
    quoted = sse({"error": {"message": key}})[0]
    biller.script(
        Status(429, f"Wait, {key}", {"Retry-After": "3", "X-Key": key}),
        Status(307, "", {"Location": f"{biller.url}/elsewhere"}),
        Raw([quoted[:35], 0.02, quoted[35:]]),
    )
    async with capped(biller) as cap:
        async with cap.send(CHAT) as reply:
            assert (reply.status, reply.headers["Retry-After"]) == (429, "3")
            assert key not in f"{reply.headers} {await reply.text()}"
        assert (await cap.post(CHAT))[0] == 502 and not cap.scope.spent
        assert "[key]" in (await cap.post(RESPONSES, {"stream": True}))[1]


async def test_a_key_goes_only_to_its_own_provider(biller):
    async with capped(biller, env={"CONFIG": f"key={KEYS['GEMINI_API_KEY']}"}) as cap:
        stand_in = cap.env["GEMINI_API_KEY"]
        assert cap.env["CONFIG"] == f"key={stand_in}"
        await cap.post(f"{GEMINI}?key={stand_in}", PLAIN[GEMINI])
        await cap.post(CHAT, headers={"Authorization": f"Bearer {stand_in}"})
        await cap.post(MESSAGES, headers={"Authorization": "Bearer its-own-login"})
        async with cap.http.post(cap.base[:-1] + CHAT, json=PLAIN[CHAT]) as stranger:
            assert stranger.status == 404
    first, second, third = biller.headers
    assert first["x-goog-api-key"] == KEYS["GEMINI_API_KEY"] and "key=" not in biller.paths[0]
    assert "dummy-real" not in f"{second} {third}"
    assert third["Authorization"] == "Bearer its-own-login"


async def test_what_the_proxy_added_is_taken_back_if_the_server_refuses_it(biller):
    def answer(body):
        if "stream_options" in body:
            return Status(400, "unknown field stream_options")
        return Status(400, "max_tokens is too large") if body["max_tokens"] > 16_384 else "Hello."

    biller.answer = answer
    async with capped(biller, 100) as cap:
        for _ in range(2):
            assert (await cap.post(CHAT, {"model": "m", "stream": True}))[0] == 200
        assert (await cap.post(CHAT, {"model": "m", "max_tokens": 20_000}))[0] == 400
    limits = [each["max_tokens"] for each in biller.requests]
    assert limits == [64_000, 64_000, 32_000, 16_384, 16_384, 20_000]


@pytest.mark.parametrize(("rewritten", "least"), [(False, 0.9), (True, 0.5)])
async def test_a_growing_conversation_is_held_at_what_was_counted_for_it(biller, rewritten, least):
    async with capped(biller, cost=0.5) as proxy:
        said, status = [], 200
        while status == 200:
            said = [*said, {"role": "user", "content": "x" * 4000}]
            if rewritten:
                said[0] = {"role": "user", "content": f"{len(said)}" * 2000}
            status, _ = await proxy.post(CHAT, {"messages": said})
    assert status == 402 and least * 400_000 < biller.bill <= 500_000
    assert (biller.bill > 400_000) != rewritten
