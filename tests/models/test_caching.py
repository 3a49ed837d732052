"""What each request asks the provider to cache, and who waits for whom."""

import asyncio
import json
import time

import pytest
from anthropic.types import MessageParam
from models.today import Today
from openai.types.responses.response_create_params import ResponseCreateParamsStreaming
from provider import Reply, Status
from pydantic import TypeAdapter

from norma import Agent, Budget, Model, ModelError, SetupError, ask, tool
from norma.catalog.families import rules_for

CLAUDE = ("anthropic", "claude-sonnet-5-6")
MARKS = ("cache_control", "cachePoint", "prompt_cache_breakpoint")


def document(name):
    return f"Document {name} of {time.time_ns()}. " + "Some words. " * 1000


def marks(value):
    return sum(json.dumps(value).count(f'"{mark}"') for mark in MARKS)


@tool(read_only=True)
async def look(n: int) -> str:
    return "Seen."


def hour_marks(body):
    return json.dumps(body).count('"ttl": "1h"')


@pytest.fixture
def skip(monkeypatch):
    """Moves the clock on by some seconds."""
    clock, skipped = time.time, []
    monkeypatch.setattr(time, "time", lambda: clock() + sum(skipped))
    return skipped.append


@pytest.fixture
def today():
    with Today() as started:
        yield started


@pytest.mark.parametrize(
    ("route", "name"),
    [
        CLAUDE,
        ("bedrock", "global.anthropic.claude-sonnet-5-6"),
        ("openai-responses", "gpt-6.2-sol"),
    ],
)
async def test_a_lone_ask_writes_nothing_and_a_document_that_comes_again_is_written(
    today, route, name
):
    today.script(*["Fine."] * 3)
    model, text = today.model(route, name), document("A")
    for question in ("Who?", "When?", "Why?"):
        await ask(model, [text, question])
    assert list(map(marks, today.requests)) == [0, 1, 1]
    [prompt] = today.requests[-1].get("messages") or today.requests[-1]["input"]
    assert marks(prompt["content"][-1]) == 0
    if route == "openai-responses":
        assert all(each["prompt_cache_options"] == {"mode": "explicit"} for each in today.requests)
        judge = TypeAdapter(ResponseCreateParamsStreaming)
        checked = judge.validate_python(today.requests[-1])
        assert checked["prompt_cache_key"] and marks(next(iter(checked["input"]))["content"]) == 1


@pytest.mark.parametrize(
    ("route", "name"),
    [CLAUDE, ("openrouter", "anthropic/claude-sonnet-5.6"), ("openai-responses", "gpt-6.2-sol")],
)
async def test_system_prompts_are_written_until_they_keep_changing(today, route, name):
    today.script(*["Fine."] * 6)
    model, systems = today.model(route, name), list(map(document, "ABCD"))
    for system in [*systems, systems[-1], document("E")]:
        await ask(model, f"Question {len(today.requests)}?", system=system)
    assert list(map(marks, today.requests)) == [1, 1, 0, 0, 1, 1]


async def test_asks_that_start_alike_wait_for_the_first_reply_to_begin(provider):
    def answer(body):
        in_flight.append(provider.in_flight)
        return Reply("Fine.", delay=0.05)

    in_flight, provider.answer = [], answer
    model, text = provider.model(*CLAUDE), document("A")
    await asyncio.gather(*(ask(model, [text, f"Question {n}?"]) for n in range(6)))
    assert in_flight[:2] == [0, 0] and provider.most_in_flight > 1
    assert list(map(marks, provider.requests)) == [1] * 6


async def test_the_rest_go_when_the_first_fails(provider):
    provider.script(Status(400), "Fine.", "Fine.")
    model, system = provider.model(*CLAUDE), document("A")
    asks = [ask(model, f"Question {n}?", system=system) for n in range(3)]
    async with asyncio.timeout(20):
        first, *rest = await asyncio.gather(*asks, return_exceptions=True)
    assert isinstance(first, ModelError) and rest == ["Fine.", "Fine."]


async def test_after_thirty_calls_a_mark_is_within_reach_of_the_last_one(provider):
    provider.script(Reply(calls=[("look", {"n": n}) for n in range(30)]), "Done.")
    await Agent(provider.model(*CLAUDE), tools=[look], system=document("A")).run("Go.")
    _, reply, results = provider.requests[-1]["messages"]
    assert marks(reply["content"][0]) == marks(results["content"][-1]) == 1
    assert marks(provider.requests[-1]) == 4


async def test_long_pauses_bring_the_long_cache_and_a_hold_that_covers_it(provider, skip):
    def answer(body):
        held.append(scope.held.micros)
        return "Fine."

    held, provider.answer = [], answer
    session = Agent(provider.model(*CLAUDE, max_tokens=10), system=document("A")).session()
    with Budget(cost="$5") as scope:
        for pause in (0, 20, 600, *[20] * 8):
            skip(pause)
            await session.run("And?")
    hours = list(map(hour_marks, provider.requests))
    assert hours == [0, 0, *[3] * 8, 0]
    assert held[2] >= 6 * provider.tokens(provider.requests[2]) > held[1]
    judge = TypeAdapter(MessageParam)
    checked = judge.validate_python(provider.requests[2]["messages"][-1])
    assert marks(list(checked["content"])) == 1


async def test_an_agent_writes_a_new_document_while_enough_of_them_come_again(provider):
    provider.answer = "Fine."
    agent, texts = Agent(provider.model(*CLAUDE)), {name: document(name) for name in "ABCDE"}
    for name in "ABCCDE":
        await agent.run([texts[name], f"Question {len(provider.requests)}?"])
    assert list(map(marks, provider.requests)) == [1, 0, 0, 1, 1, 1]
    assert all(marks(each["messages"][0]["content"][1]) == 0 for each in provider.requests)


async def test_a_retry_is_no_sign_that_a_prompt_is_shared(provider):
    provider.script(Status(500, headers={"Retry-After": "0"}), "Fine.")
    await ask(provider.model(*CLAUDE), [document("A"), "Who?"])
    assert list(map(marks, provider.requests)) == [0, 0]


async def test_a_session_starts_on_the_long_cache_if_the_agents_others_paused(provider, skip):
    provider.answer = "Fine."
    agent = Agent(provider.model(*CLAUDE), system=document("A"))
    for session in [agent.session() for _ in range(3)]:
        await session.run("Hello.")
        skip(600)
        await session.run("And?")
    await agent.run("This has no next run.")
    assert [bool(hour_marks(each)) for each in provider.requests] == [0, 1, 0, 1, 1, 1, 0]


@pytest.mark.parametrize(
    ("route", "name", "setting", "hours"),
    [
        (*CLAUDE, "always", 0),
        (*CLAUDE, "long", 1),
        ("bedrock", "global.anthropic.claude-sonnet-5-6", "long", 1),
        ("anthropic-bedrock", "global.anthropic.claude-sonnet-5-6", "long", 1),
        ("anthropic-vertex", "claude-sonnet-5-6", "long", 1),
        ("openai-responses", "gpt-6.2-sol", "long", 0),
    ],
)
async def test_a_setting_writes_at_first_sight(today, route, name, setting, hours):
    today.script("Fine.")
    await ask(today.model(route, name, cache=setting), [document("A"), "Who?"])
    [body] = today.requests
    assert (marks(body), hour_marks(body)) == (1, hours)


async def test_the_short_cache_can_be_kept_to(provider, skip):
    provider.answer = "Fine."
    session = Agent(provider.model(*CLAUDE, cache="short"), system=document("A")).session()
    for _ in range(2):
        await session.run("And?")
        skip(600)
    assert (marks(provider.requests[-1]), hour_marks(provider.requests[-1])) == (3, 0)


def test_the_clouds_have_the_long_cache_from_claude_4_5_on():
    older = ["3-7-sonnet-20250219", "sonnet-4-20250514", "opus-4-1-20250805"]
    newer = ["haiku-4-5-20251001", "sonnet-4-5-20250929", "opus-4-5-20251101", "sonnet-4-6"]
    rules = {name: rules_for(f"us.anthropic.claude-{name}-v1:0") for name in older + newer}
    assert [name for name in rules if rules[name].long_cache_in_clouds] == newer


def test_an_unknown_setting_names_the_known_ones():
    with pytest.raises(SetupError, match='"always", "long" or "short"'):
        Model("anthropic:claude-sonnet-5-6", cache="1h")
