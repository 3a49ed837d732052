"""Old results are cleared where that pays, and none is lost."""

import json
import re
import signal
import subprocess
import sys

import pytest
from provider import Reply

from norma import Agent, Budget, OutOfTurns, Price, tool
from norma.host import Host

CLAUDE = ("anthropic", "claude-sonnet-5-6")
TURNS = 34


def page(n):
    return f"The code on page {n} is é{n * 7919}.\n" + "Filler text. " * 1200


@tool(read_only=True)
async def read(n: int) -> str:
    return page(n)


@tool(approval=False)
async def build(n: int) -> str:
    return page(n)


@tool(read_only=True, keep=True)
async def guide(n: int) -> str:
    return page(n)


def reading(provider, first=(), turns=TURNS):
    names = [*first, *["read"] * (turns - len(first))]
    provider.script(*[Reply(calls=[(name, {"n": n})]) for n, name in enumerate(names)], "Done.")


def results(body):
    blocks = (block for message in body["messages"] for block in message["content"])
    return [block["content"] for block in blocks if block["type"] == "tool_result"]


def agent(provider, price=None, **options):
    model = provider.model(*CLAUDE, price=price or Price(3, 15, cache_read=0.3), window=1_000_000)
    return Agent(model, tools=[read, build, guide], **options)


def recalling(provider, n):
    def recall(body):
        return Reply(calls=[("RecallResult", {"id": re.search(r'id "(.*)"', results(body)[n])[1]})])

    provider.script(recall, "Found.")


async def test_old_reads_go_in_one_step_and_the_rest_stays(provider):
    reading(provider, ["build", "guide"])
    result = await agent(provider).run("Go.")
    sizes = [provider.tokens(each) for each in provider.requests]
    [drop] = [n for n in range(1, len(sizes)) if sizes[n] < sizes[n - 1]]
    assert 100_000 <= sizes[drop - 1] < 120_000
    sent = results(provider.requests[drop])
    whole = [n for n, text in enumerate(sent) if text == page(n)]
    assert whole == [0, 1, *range(drop - 10, drop)]
    assert sent[2].startswith('[Cleared: read {"n":2}, 15,6')
    offered = ["RecallResult" in json.dumps(each["tools"]) for each in provider.requests]
    assert offered.index(True) == drop and all(offered[drop:])
    assert [r.text for m in result.messages for r in m.results] == list(map(page, range(TURNS)))


async def test_a_cleared_result_is_recalled_exactly_in_a_resume_and_a_fork(provider, tmp_path):
    reading(provider)
    provider.steps.pop()
    journal = tmp_path / "runs.db"
    with pytest.raises(OutOfTurns):
        await agent(provider, journal=journal).session("s").run("Go.", budget=Budget(turns=TURNS))
    session = agent(provider, journal=journal).session("s")
    recalling(provider, 3)
    await session.resume(budget=Budget(turns=100))
    assert results(provider.requests[-1])[-1] == page(3)
    fork = await session.fork()
    recalling(provider, 5)
    await fork.run("And page 5?")
    assert results(provider.requests[-1])[-1] == page(5)
    provider.script(Reply(calls=[("RecallResult", {"id": "nothing"})]), "Lost.")
    [wrong] = (await fork.run("And this?")).calls
    assert wrong.status == "error" and "no result has the id" in wrong.text


@pytest.mark.parametrize(
    ("options", "given", "first"),
    [
        ({"clearing": False}, {}, []),
        ({"price": Price(0, 0)}, {}, []),
        ({}, {"budget": Budget(turns=29)}, []),
        ({}, {}, ["build"] * 9),
    ],
    ids=["off", "free", "too few turns left", "too much stays"],
)
async def test_nothing_is_cleared_where_it_would_not_pay(provider, options, given, first):
    reading(provider, first, turns=28)
    await agent(provider, **options).run("Go.", **given)
    assert provider.tokens(provider.requests[-2]) > 100_000
    assert results(provider.requests[-1]) == list(map(page, range(28)))


@pytest.mark.slow
async def test_later_clearings_do_not_wait_for_the_first_ones_size(provider):
    reading(provider, turns=50)
    await agent(provider).run("Go.")
    sizes = [provider.tokens(each) for each in provider.requests]
    first, second = [n for n in range(1, len(sizes)) if sizes[n] < sizes[n - 1]]
    assert second - first >= 10 and sizes[first - 1] - sizes[first] >= 20_000
    assert sizes[second - 1] - sizes[second] >= 20_000


@pytest.mark.slow
async def test_a_history_is_cleared_the_same_way_in_each_run(provider):
    reading(provider)
    first = await agent(provider).run("Go.", history=[{"role": "user", "content": "Hello."}])
    before = provider.requests[-1]
    assert results(before)[0].startswith("[Cleared")
    assert [r.text for m in first.messages for r in m.results] == list(map(page, range(TURNS)))
    recalling(provider, 3)
    await agent(provider).run("And page 3?", history=first.messages)
    opening, last = provider.requests[-2:]
    assert (results(opening), opening["tools"]) == (results(before), before["tools"])
    assert results(last)[-1] == page(3)


async def test_results_that_share_an_id_stay(provider):
    history = [{"role": "user", "content": "Go."}]
    for n in range(TURNS):
        call = {"id": f"call{max(n, 1)}", "function": {"name": "read", "arguments": "{}"}}
        history.append({"role": "assistant", "tool_calls": [call | {"type": "function"}]})
        history.append({"role": "tool", "tool_call_id": call["id"], "content": page(n)})
    provider.script("Done.")
    await agent(provider).run("And?", history=history)
    first, second, third, *_ = results(provider.requests[0])
    assert (first, second) == (page(0), page(1)) and third.startswith("[Cleared")


KILLED = """
import asyncio, sys
from norma import Agent, Model, Price, tool

@tool(read_only=True)
def read(n: int) -> str:
    return f"Known only to this process: {n}." + "Filler text. " * 1200

price = Price(3, 15, cache_read=0.3)
model = Model("anthropic:claude-sonnet-5-6", base_url=sys.argv[1], api_key="dummy", price=price)
asyncio.run(Agent(model, tools=[read], journal=sys.argv[2]).session("s").run("Go."))
"""


@pytest.mark.slow
async def test_a_cleared_result_is_recalled_after_a_kill(provider, tmp_path):
    def answer(body):
        if "[Cleared" in json.dumps(body):
            process.kill()
            return Reply(then="hang")
        return Reply(calls=[("read", {"n": len(results(body))})])

    provider.answer, journal = answer, tmp_path / "runs.db"
    with subprocess.Popen([sys.executable, "-c", KILLED, f"{provider.url}/v1", journal]) as process:
        assert process.wait() == -signal.SIGKILL
    original = results(provider.requests[4])[3]
    recalling(provider, 3)
    await agent(provider, journal=journal).session("s").resume()
    assert results(provider.requests[-1])[-1] == original != page(3)


@pytest.mark.slow
@pytest.mark.parametrize("clearing", [True, False])
async def test_a_host_passes_its_setting_on(provider, tmp_path, clearing):
    reading(provider)
    model = agent(provider).model
    async with Host(model, root=tmp_path, tools=[read], clearing=clearing) as host:
        await host.run("Go.")
    assert results(provider.requests[-1])[0].startswith("[Cleared") == clearing
