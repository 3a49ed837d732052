"""Timers, loops, leaked calls and size limits."""

import base64
import json
import random
import tracemalloc

import pytest
from models.wires import FORMATS, ROUTES, Turn, chat, delta, frame, named
from provider import Raw, sse

from norma import Guards, ModelError, ask, complete

formats = pytest.mark.parametrize("route", FORMATS)


@formats
async def test_the_stall_timer_starts_only_at_real_output(desk, route):
    opening, *rest = Turn("Done.").chunks(ROUTES[route])
    slow = [0.1, opening] if route in ("gemini", "ollama") else [opening, 0.1]
    result = await desk.run(Raw([*slow, *rest]), route=route, guards=Guards(stall=0.05))
    assert result.text == "Done." and not desk.retries


async def test_hidden_thinking_is_not_a_stall(desk):
    start = named({"type": "response.output_item.added", "item": {"type": "reasoning", "id": "r"}})
    steps = Raw([*start, 0.1, *Turn("Done.").chunks("responses")[1:]])
    await desk.run(steps, route="openai-responses", guards=Guards(stall=0.05))
    assert not desk.retries


@pytest.mark.parametrize("route", ["anthropic", "bedrock", "openai-chat"])
async def test_claude_holding_back_a_long_argument_is_not_a_stall(desk, route):
    chunks = Turn(calls=[("save", {"path": "a", "text": "long"})], step=12).chunks(ROUTES[route])
    at = next(n for n, chunk in enumerate(chunks) if b"path" in chunk) + 1
    slow = Raw([*chunks[:at], 0.3, *chunks[at:]])
    await desk.run(slow, "Done.", route=route, name="claude-x", guards=Guards(stall=0.15))
    assert desk.saved == ["a"] and not desk.retries


async def test_keep_alives_do_not_hold_off_the_timers(desk):
    pings = [b": wait\n\n", *sse(delta(content="")), 0.01] * 300
    late, stalled = Raw(pings), Raw([*sse(delta(content="Half")), *pings])
    await desk.run(late, stalled, "Done.", guards=Guards(first_token=0.1, stall=0.05))
    assert [retry.why[-6:] for retry in desk.retries] == [" 0.1 s", "0.05 s"]


luck = random.Random(1)
PARAGRAPH = " ".join("".join(luck.choices("abcdefghij", k=luck.randint(2, 9))) for _ in range(61))
LOOPS = {
    "a sentence": Turn("I will check the file now. " * 300, step=40),
    "a paragraph": Turn(f"{PARAGRAPH}.\n" * 30, step=41),
    "one mark": Turn("!" * 80_000, step=999),
    "blank lines": Turn("{" + "\n" * 20_000, step=999),
    "a thought": Turn(
        thinking="".join(
            f"Wait, let me check that again, try {n % 7 * n % 9}. " for n in range(500)
        ),
        step=99,
    ),
    "arguments": Turn(calls=[("save", {"text": "and so on " * 10_000})], step=999),
}


@pytest.mark.parametrize("case", LOOPS)
async def test_a_loop_is_stopped_and_asked_again(desk, case):
    result = await desk.run(LOOPS[case], "Done.")
    assert (result.text, desk.saved) == ("Done.", []) and "repeats" in desk.retries[0].why


@pytest.mark.parametrize(
    "step", [LOOPS["a sentence"], Turn("Half", then=["hang"])], ids=["loop", "stall"]
)
async def test_complete_never_returns_text_that_a_guard_stopped(server, step):
    server.answer = step
    with pytest.raises(ModelError, match="repeats|no output came"):
        await complete(server.model(guards=Guards(stall=0.05), retries=0), "Go.")


HONEST = {
    "a long table": "".join(f"| {n} | open | nobody | none so far |\n" for n in range(3000)),
    "a table of equal rows": "| not set | not set | not set |\n" * 1000,
    "rulers": ("=" * 5000 + "\n" + "─" * 5000 + "\n" + " " * 5000 + ".\n") * 3,
    "equal JSON rows": json.dumps([{"name": "unknown person", "status": "not started"}] * 1000),
    "equal CSV rows": "unknown, pending, nobody, empty\n" * 1000,
    "zeros": "0, " * 15_000,
    "base64": base64.b64encode(luck.randbytes(60_000) + bytes(30_000)).decode(),
    "numbered lines": "".join(f"Test number {n} has passed without errors.\n" for n in range(3000)),
    "a refrain": "We all live in the same old house, the same old house.\n" * 20,
}


@pytest.mark.parametrize("case", HONEST)
async def test_honest_output_is_left_alone(desk, case):
    text = HONEST[case]
    result = await desk.run(Turn(calls=[("save", {"text": text})], step=500), Turn(text, step=500))
    assert result.text == text and desk.saved == [""] and not desk.retries


@formats
async def test_a_reasoning_budget_holds_only_until_the_answer_starts(desk, route):
    thought = Turn("Late.", thinking=PARAGRAPH, step=50)
    result = await desk.run(
        thought, Turn(PARAGRAPH, thinking="Hm.", step=50), route=route, guards=Guards(reasoning=100)
    )
    assert result.text == PARAGRAPH and "thought for over 100" in desk.retries[0].why


CALL = '<tool_call>{"name": "save", "arguments": {"path": "123", "count": 3}}</tool_call>'
BARE = "<function=save><parameter=path>123</parameter><parameter=count>3</parameter></function>"
LEAKS = {
    "JSON": CALL,
    "a function": f"<tool_call>{BARE}</tool_call>",
    "a bare function": BARE,
    "on lines, in capitals": f"<TOOL_CALL>\n{BARE.replace('>', '>' + chr(10))}</Tool_Call>",
    "arguments as a string": "<tool_call>"
    + json.dumps({"name": "save", "arguments": '{"path": "123", "count": 3}'})
    + "</tool_call>",
    "no closing tag": CALL.removesuffix("</tool_call>"),
}


@pytest.mark.parametrize("route", ["openai-chat", "ollama", "anthropic"])
@pytest.mark.parametrize("case", LEAKS)
async def test_a_leaked_call_runs_and_its_markup_is_never_shown(desk, route, case):
    result = await desk.run(Turn(f"Saving.{LEAKS[case]}", step=3), "Done.", route=route)
    assert [call.input for call in result.calls] == [{"path": "123", "count": 3}]
    assert desk.shown == "Saving.Done." and b"<" not in desk.server.bodies[1]


async def test_a_call_leaked_into_the_thinking_runs_only_if_nothing_was_said(desk):
    await desk.run(Turn(thinking=CALL), Turn("Done.", thinking=CALL))
    assert desk.saved == ["123"]


async def test_what_does_not_parse_is_kept_beside_what_does(desk):
    broken = '<tool_call>{"name": "save", </tool_call>'
    result = await desk.run(f"{CALL}{broken}{CALL.replace('123', '4')}", "Done.")
    assert desk.saved == ["123", "4"] and result.messages[1].text == broken


@pytest.mark.parametrize(
    "text",
    [
        f"Write:\n```xml\n{CALL}\n```\nThat is all.",
        f"````\n```\n{CALL}\n```\n````",
        f"Write `{CALL}` for that.",
        f"The page says:\n> {CALL}",
        CALL.replace("save", "erase"),
        CALL[:-16],
        BARE.replace("</parameter>", "", 1),
        "1 < 2, and <tool is no tag",
    ],
)
async def test_markup_that_is_not_a_call_stays_text(desk, text):
    assert (await desk.run(text)).text == desk.shown == text and desk.saved == []


async def test_markup_beside_a_real_call_does_not_run_it_twice(desk):
    await desk.run(Turn(CALL, [("save", {"path": "123"})]), "Done.")
    assert desk.saved == ["123"]


async def test_each_guard_can_be_turned_off(desk):
    text = f"<think>Hm.</think>{CALL}" + "I will check the file now. " * 300
    off = Guards(first_token=None, stall=None, repetition=False, leaked_calls=False)
    assert (await desk.run(Turn(text, step=99), guards=off)).text == text


MEGABYTE = base64.b64encode(luck.randbytes(3 << 18))
TEXT = chat(delta(content=MEGABYTE.decode())).chunks[0]
ARGUMENT = sse(delta(tool_calls=[{"function": {"arguments": MEGABYTE.decode()}}]))[0]
ENDLESS = {
    "a line": ("openai-chat", b"data: ", MEGABYTE),
    "an event of many lines": ("anthropic", b"data: x\n", b"data:\n" * 50_000),
    "a document": ("openai-chat", b'{"choices":"', MEGABYTE),
    "a text": ("openai-chat", TEXT, TEXT),
    "arguments": ("openai-chat", ARGUMENT, ARGUMENT),
    "a JSON line": ("ollama", b"{", MEGABYTE),
    "a frame": ("bedrock", frame("chunk", "x" * (17 << 20))[:12], MEGABYTE),
    "blocks": (
        "anthropic",
        b":\n",
        sse({"type": "content_block_start", "content_block": {"type": "text"}})[0] * 999,
    ),
}


@pytest.mark.parametrize("case", ENDLESS)
async def test_a_reply_past_a_limit_is_refused_in_bounded_memory(server, case):
    route, start, more = ENDLESS[case]
    server.script("Warm.", Raw([start, *[more] * 500]))
    await ask(model := server.model(route), "Go.")
    tracemalloc.start()
    try:
        with pytest.raises(ModelError, match="over") as error:
            await ask(model, "Go.")
        _, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert error.value.category == "too_large" and peak < 80 << 20
