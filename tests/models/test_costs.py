"""Usage as each provider reports it, and what is held for attachments."""

import threading

import pytest
from models.samples import pdf, png
from models.wires import FORMATS, ROUTES, Turn, delta, frame, named
from provider import Raw, Status, sse

from norma import (
    Agent,
    Budget,
    Guardrail,
    Media,
    ModelError,
    OverBudget,
    Price,
    SetupError,
    Usage,
    ask,
    complete,
    tool,
)
from norma.models import media

formats = pytest.mark.parametrize("route", FORMATS)
PRICE = Price(input=1, output=10, cache_read=0.1, cache_write=2, cache_write_1h=4)
HI = delta("stop", content="Hi.")


async def cost_of(server, step, route="openai-chat", **options):
    server.script(step)
    return await complete(server.model(route, **{"price": PRICE} | options), "Go.")


@pytest.mark.parametrize("route", FORMATS[:-1])
async def test_cached_and_reasoning_tokens_count_once(server, route):
    result = await cost_of(
        server, Turn("Hi.", input=1000, cached=900, output=45, reasoning=40), route
    )
    assert (result.usage.input, result.usage.cache_read, result.usage.output) == (1000, 900, 45)
    assert result.cost.micros == 100 + 90 + 450


def counts(input, output, **more):
    return {"usage": {"prompt_tokens": input, "completion_tokens": output, **more}}


@pytest.mark.parametrize(
    ("events", "usage"),
    [
        (
            [delta() | counts(10, 5), {"usage": None}, HI | counts(10, 9), counts(None, 12)],
            Usage(10, 12),
        ),
        ([HI, counts(10, 12), counts(0, 0)], Usage(10, 12)),
        ([{"x_groq": {"id": "req_1"}}, HI | {"x_groq": counts(10, 12)}], Usage(10, 12)),
        ([HI, counts(10, 5, total_tokens=55)], Usage(10, 45)),
        ([HI, counts(100, 5, prompt_tokens_details={"cached_tokens": 900})], Usage(1000, 5, 900)),
        ([HI, counts(1000, 5, prompt_cache_hit_tokens=900)], Usage(1000, 5, 900)),
        ([{"choices": [HI["choices"][0] | counts("10", 5.0)]}], Usage(10, 5)),
    ],
)
async def test_running_totals_and_other_ways_of_counting(server, events, usage):
    assert (await cost_of(server, Raw(sse(*events, "[DONE]")))).usage == usage


@pytest.mark.parametrize(
    "events",
    [[HI], [HI, counts(0, 0)], [HI, counts(10, 0)], [HI, counts(-9, 5)], [HI, counts(10**30, 5)]],
)
async def test_usage_that_is_missing_or_impossible_counts_in_full(server, events):
    result = await cost_of(server, Raw(sse(*events, "[DONE]")))
    assert server.requests[0]["stream_options"] == {"include_usage": True}
    assert result.cost == result.unconfirmed and 81_920 < result.cost.micros < 90_000


async def test_the_upstream_charge_for_a_users_own_key_is_counted(server):
    charge = {"cost": 0.001, "is_byok": True, "cost_details": {"upstream_inference_cost": 0.02}}
    result = await cost_of(server, Raw(sse(HI, counts(10, 5, **charge))), "openrouter")
    assert result.cost.micros == 21_000


ANTHROPIC = {"input_tokens": 100, "output_tokens": 5, "cache_creation_input_tokens": 900}
ANTHROPIC["cache_creation"] = {"ephemeral_5m_input_tokens": 600, "ephemeral_1h_input_tokens": 300}
BEDROCK = {"inputTokens": 100, "outputTokens": 5, "cacheWriteInputTokens": 900}
BEDROCK["cacheDetails"] = [{"ttl": "5m", "inputTokens": 600}, {"ttl": "1h", "inputTokens": 300}]
OPENAI = {"cache_write_tokens": 900, "cache_write_tokens_details": {"ttl_12h_tokens": 300}}
OPENAI = {"input_tokens": 1000, "output_tokens": 5, "input_tokens_details": OPENAI}


@pytest.mark.parametrize(
    ("route", "ending"),
    [
        (
            "anthropic",
            named(
                {"type": "message_delta", "delta": {"stop_reason": "end_turn"}, "usage": ANTHROPIC}
            ),
        ),
        (
            "bedrock",
            [
                frame("messageStop", {"stopReason": "end_turn"}),
                frame("metadata", {"usage": BEDROCK}),
            ],
        ),
        ("openai-responses", named({"type": "response.completed", "response": {"usage": OPENAI}})),
    ],
)
async def test_a_long_prompt_prices_each_cache_lifetime_at_its_step(server, route, ending):
    price = Price(input=0, output=0, above={999: PRICE})
    result = await cost_of(server, Turn("Hi.", then=ending), route, price=price)
    assert result.cost.micros == 100 + 600 * 2 + 300 * 4 + 50


@pytest.mark.parametrize("route", ROUTES)
async def test_the_output_limit_on_the_wire_is_the_one_that_was_paid_for(server, route):
    server.script("Hi.")
    with Budget(cost="$0.10") as scope:
        await ask(server.model(route, price=Price(input=0, output=10)), "Go.")
        with Budget(cost="$0.001"), pytest.raises(OverBudget):
            await ask(server.model(route), "Go.")
    assert len(server.bodies) == 1 and b":2500" in server.bodies[0] and scope.spent.micros == 200


@pytest.mark.parametrize(
    "options",
    [
        {"extra": {"generationConfig": {"maxOutputTokens": 99_999}}},
        {"extra": {"generationConfig": {"candidateCount": 8}}},
        {"extra": {"inferenceConfig": None}},
        {"extra": {"max_tokens": None}},
        {"extra": {"n_predict": -1}},
        {"extra": {"web_search_options": {}}},
        {"extra": {"previous_response_id": "r"}},
        {"extra": {"cache_control": {"ttl": "1h"}}, "price": None},
        {"guardrail": Guardrail("abc", "1"), "price": None},
    ],
)
async def test_a_setting_that_could_pass_the_cap_is_refused(server, options):
    with Budget(cost="$1"), pytest.raises(SetupError, match="cost limit|could fill the window"):
        name = "amazon.nova-pro-v1:0" if "price" in options else "test"
        await ask(server.model("bedrock", name, **options), "Go.")
    assert server.requests == []


async def held_for(server, route, name, attachment, cap="$100"):
    """Input tokens, as an ask that is cut short is charged all that was held."""
    server.script(Turn(then=["close"]))
    model = server.model(route, name, price=Price(1, 0, cache_write=1), retries=0)
    with Budget(cost=cap) as scope, pytest.raises(ModelError, match="broke off"):
        await ask(model, ["Look.", attachment])
    return scope.spent.micros


@pytest.mark.parametrize(
    ("route", "name", "size", "billed"),
    [
        ("anthropic", "claude-sonnet-4-5", (1920, 1080), 1625),
        ("anthropic", "claude-opus-4-8", (1920, 1080), 69 * 39),
        ("bedrock", "us.anthropic.claude-opus-4-8", (3840, 2160), 4784),
        ("openai-chat", "gpt-4o", (1920, 1080), 85 + 170 * 6),
        ("openai-chat", "gpt-4o-mini", (1920, 1080), 2833 + 5667 * 6),
        ("openai-chat", "gpt-4.1-nano", (1920, 1080), 1536 * 2.46),
        ("openai-responses", "gpt-5.5", (1920, 1080), 60 * 34 * 1.2),
        ("openai-responses", "gpt-6", (4032, 3024), 126 * 95 * 1.2),
        ("gemini", "gemini-2.5-flash", (1920, 1080), 258 * 6),
        ("gemini", "gemini-3-pro", (1920, 1080), 1120),
    ],
)
async def test_a_1_mb_screenshot_holds_close_to_its_cost(server, route, name, size, billed):
    held = await held_for(server, route, name, Media("image/png", png(*size, 1 << 20)))
    assert billed <= held <= billed + 1500


REPORT = Media("application/pdf", pdf(10, "Seven words in a line of text. " * 100, 470_000))


@pytest.mark.parametrize(
    ("route", "name", "page"),
    [
        ("anthropic", "claude-sonnet-4-5", 1600),
        ("openai-responses", "gpt-5", 765),
        ("gemini", "gemini-3-pro", 560),
    ],
)
async def test_a_500_kb_pdf_is_held_by_its_pages_or_by_the_providers_count(
    server, route, name, page
):
    billed = 10 * (page + 800)
    assert 500_000 < len(REPORT.data) < 520_000
    assert billed <= await held_for(server, route, name, REPORT) <= billed * 3.3
    server.counted = billed
    assert billed <= await held_for(server, route, name, REPORT, "$0.10") <= billed * 1.15


@pytest.mark.parametrize("route", ["vertex", "anthropic-vertex", "bedrock", "anthropic-bedrock"])
async def test_the_clouds_count_too(server, route):
    server.counted = 20_000
    assert 20_000 <= await held_for(server, route, "test", REPORT, "$0.10") <= 23_000


async def test_a_pdf_is_read_once_and_off_the_event_loop(desk, monkeypatch):
    threads, read = [], media._pdf_tokens
    monkeypatch.setattr(
        media, "_pdf_tokens", lambda *a: threads.append(threading.get_ident()) or read(*a)
    )
    desk.server.script(Status(500), Turn(calls=[("save", {})]), "Done.")
    await desk.agent().run(["Go.", REPORT])
    assert len(threads) == 1 and threading.get_ident() not in threads


@pytest.mark.parametrize("route", ["openai-chat", "openai-responses", "anthropic", "gemini"])
@pytest.mark.parametrize(
    "unknown",
    [Media("image/png", url="https://example.com/a.png"), Media("application/pdf", b"%PDF-")],
)
async def test_an_attachment_of_unknown_size_cannot_pass_the_cap(server, route, unknown):
    server.answer = "Hi."
    with Budget(cost="$0.50"):
        with pytest.raises(SetupError, match="window="):
            await ask(server.model(route), ["Look.", unknown])
        with pytest.raises(OverBudget):
            await ask(server.model(route, window=200_000), ["Look.", unknown])
        assert server.requests == []
        assert await ask(server.model(route, window=100_000), ["Look.", unknown]) == "Hi."


@pytest.mark.parametrize(
    ("route", "bad", "why"),
    [
        ("anthropic", Media("image/png", png(8, 8, 4 << 20)), "over 5 MB"),
        ("anthropic", Media("image/png", png(8, 9000)), "8,000 pixels"),
        ("bedrock", Media("image/png", url="https://example.com/a.png"), "is a link"),
        ("ollama", Media("application/pdf", pdf(1)), "not an image"),
    ],
)
async def test_an_attachment_that_cannot_be_sent_fails_its_own_prompt_only(server, route, bad, why):
    server.answer = "Hi."
    session = Agent(server.model(route)).session()
    await session.run("Hello.")
    with pytest.raises(ModelError, match=why):
        await session.run(["Look.", bad])
    assert (await session.run("Never mind.")).text == "Hi."
    assert (
        len(server.bodies) == 2
        and why.encode() in server.bodies[1]
        and b"Hello." in server.bodies[1]
    )


@formats
async def test_an_image_that_is_refused_anyway_gives_way_to_a_note(server, route):
    shot = tool(lambda: Media("image/jpeg", png(8, 8)), name="shot", read_only=True)
    server.script(Turn(calls=[("shot", {})]), Status(400, "Could not process image"), "Done.")
    assert (await Agent(server.model(route), tools=[shot]).run("Go.")).text == "Done."
    assert [b"iVBOR" in body for body in server.bodies] == [False, True, False]
    assert b"jpeg" not in server.bodies[1] and b"was removed" in server.bodies[2]
