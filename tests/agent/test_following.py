"""A started run goes on by itself, and can be followed from any event, in any process."""

import asyncio
import subprocess
import sys

import pytest

from norma import Agent, ModelError, SessionBusy, SetupError, events, tool
from norma.testing import Scripted, call, think


@tool(read_only=True)
def search() -> str:
    return "Found."


@tool
def refund() -> str:
    return "Refunded."


@pytest.fixture(params=["memory", "sqlite", pytest.param("postgres", marks=pytest.mark.real)])
def journal(request, tmp_path):
    if request.param == "postgres":
        return request.getfixturevalue("postgres")
    return tmp_path / "runs.db" if request.param == "sqlite" else None


def shown(found):
    """What a page shows, whatever pieces it came in."""
    kept, text = [], {events.Text: "", events.Thinking: ""}
    for event in found:
        if type(event) in text:
            text[type(event)] += event.text
        elif isinstance(event, events.Retry):
            text = dict.fromkeys(text, "")
        elif isinstance(event, events.ToolCall | events.ToolResult | events.Done):
            kept += [*filter(None, text.values()), type(event).__name__]
            text = dict.fromkeys(text, "")
    return kept


def in_another_loop(session, after=None):
    """It sees only the journal, as another process does."""

    async def follow():
        return [event async for event in session.follow(after)]

    return asyncio.to_thread(asyncio.run, follow())


def script():
    return Scripted(
        ["Lost ", "words", ModelError("cut", "cut", retry_after=0)],
        [think("Hm, "), think("well."), "Let me ", "look.", call("search")],
        ["Not ", "JSON."],
        ['{"answer": ', '["a", ', '"b"]}'],
    )


WHOLE = ["Let me look.", "Hm, well.", "ToolCall", "ToolResult", '{"answer": ["a", "b"]}', "Done"]


async def test_a_follower_can_go_on_from_every_event(journal):
    session = Agent(script(), tools=[search], journal=journal).session()
    await session.start("Look.", output=list[str])
    following = session.follow()
    found = [(event, following.last_id) async for event in following]
    assert found[-1][0].output == ["a", "b"]
    for count, (_, id) in enumerate(found, 1):
        rest = [event async for event in session.follow(after=id)]
        assert shown([event for event, _ in found[:count]] + rest) == WHOLE


async def test_a_reply_comes_in_pieces_here_and_whole_elsewhere(journal):
    gate = asyncio.Event()
    session = Agent(Scripted(["One, ", "two, ", gate, "three."]), journal=journal).session()
    await session.start("Count.")
    elsewhere = asyncio.create_task(in_another_loop(session))
    dropped = session.follow()
    assert await anext(dropped) == events.Text("One, ")
    await dropped.aclose()
    again = session.follow(after=dropped.last_id)
    assert await anext(again) == events.Text("two, ")
    with pytest.raises(SessionBusy):
        await session.start("Hurry.")
    moved = asyncio.create_task(in_another_loop(session, again.last_id))
    gate.set()
    assert shown([event async for event in again]) == ["three.", "Done"]
    assert shown(await moved) == ["three.", "Done"]
    assert (await elsewhere)[0] == events.Text("One, two, three.")


async def test_a_pause_ends_the_following_and_a_start_with_no_prompt_resumes(journal):
    model = Scripted("Hello.", call("refund"), "Paid.")
    session = Agent(model, tools=[refund], journal=journal).session()
    await session.run("Hi.")
    await session.start("Refund.")
    first = session.follow()
    assert [event async for event in first][-1].reason == "needs_approval"
    await session.approve((await session.pending())[0].id)
    await session.start()
    rest = [event async for event in session.follow(first.last_id)]
    assert shown(rest) == ["ToolResult", "Paid.", "Done"]
    assert shown(await in_another_loop(session)) == ["ToolCall", "ToolResult", "Paid.", "Done"]


async def test_an_id_that_is_not_of_the_session_is_refused(journal):
    agent = Agent(Scripted("Mine.", "Yours."), journal=journal)
    mine, yours = agent.session(), agent.session()
    with pytest.raises(SetupError, match="no run to follow"):
        await anext(mine.follow())
    await mine.run("Hi.")
    await yours.run("Hi.")
    following = mine.follow()
    await anext(following)
    for id in (following.last_id, "junk", "9" * 30 + "-0-0-0-0", "²-0-0-0-0"):
        with pytest.raises(SetupError, match="after="):
            await anext(yours.follow(id))


DIES = """
import os, sys
from norma import Agent
from norma.testing import Scripted
Agent(Scripted(lambda request: os._exit(1)), journal=sys.argv[1]).session("a").run_sync("Hi.")
"""


@pytest.mark.slow
async def test_a_follower_is_told_when_the_process_has_died(tmp_path):
    subprocess.run([sys.executable, "-c", DIES, tmp_path / "runs.db"])
    session = Agent(Scripted("Back."), journal=tmp_path / "runs.db").session("a")
    following = session.follow()
    assert [event async for event in following][-1].reason == "crashed"
    await session.start()
    assert shown([event async for event in session.follow(following.last_id)]) == ["Back.", "Done"]
