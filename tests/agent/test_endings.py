"""Cancels, deadlines and limits that arrive at an awkward moment."""

import asyncio
import contextlib
import time
from dataclasses import dataclass

import pytest

from norma import (
    Agent,
    Budget,
    Cancelled,
    ModelError,
    OutOfTurns,
    PastDeadline,
    Permissions,
    SetupError,
    Stopped,
    ask,
    events,
    tool,
)
from norma.hooks import Block, End, Note
from norma.testing import Scripted, call


@tool(read_only=True)
async def look() -> str:
    return "Seen."


@pytest.fixture
def pay():
    @tool(approval=False)
    async def pay() -> None:
        paid.append(1)

    paid = pay.function.paid = []
    return pay


@pytest.mark.parametrize("last_word", ["Half done.", ModelError("no", "bad_request")])
async def test_a_last_word_is_not_taken_for_the_answer_on_resume(last_word):
    model = Scripted(call("look"), last_word, "All done.")
    session = Agent(model, tools=[look], wrap_up="Sum up.", budget=Budget(turns=2)).session()
    with pytest.raises((OutOfTurns, ModelError)):
        await session.run("Go.")
    result = await session.resume(budget=Budget(turns=9))
    assert result.text == "All done." and "arry on" in model.last_request.messages[-1].text


async def test_a_last_word_does_not_complete_a_run_whose_limit_was_not_raised():
    model = Scripted(call("look"), "Half done.")
    session = Agent(model, tools=[look], wrap_up="Sum up.", budget=Budget(turns=2)).session()
    for attempt in (lambda: session.run("Go."), session.resume, session.resume):
        with pytest.raises(OutOfTurns):
            await attempt()


@pytest.mark.parametrize("then", [[], [call("pay")]])
async def test_a_tool_that_swallows_a_cancel_does_not_keep_the_run_going(pay, then):
    @tool(read_only=True, exclusive=True)
    async def stubborn() -> None:
        run.cancel()
        with contextlib.suppress(asyncio.CancelledError):
            await asyncio.Future()

    model = Scripted([call("stubborn"), *then], "Done.")
    with pytest.raises(Cancelled):
        async with Agent(model, tools=[stubborn, pay]).stream("Go.") as run:
            [event async for event in run]
    assert not pay.function.paid and len(model.requests) == 1


async def test_no_change_starts_once_the_run_is_cancelled_or_late(pay):
    async def cancel(context, call):
        run.cancel()

    async def dawdle(context, call):
        time.sleep(0.25)

    for hook, failure in ((cancel, Cancelled), (dawdle, PastDeadline)):
        agent = Agent(Scripted(call("pay")), tools=[pay], hooks={"PreToolUse": hook})
        with pytest.raises(failure):
            async with agent.stream("Go.", budget=Budget(time=0.25)) as run:
                [event async for event in run]
        assert not pay.function.paid and run.result.calls[0].status == "not_run"


async def test_a_deadline_is_still_a_failure_after_a_tool_whose_task_group_failed():
    async def fail():
        raise OSError("down")

    @tool(read_only=True, exclusive=True)
    async def fetch() -> None:
        async with asyncio.TaskGroup() as group:
            group.create_task(fail())

    agent = Agent(Scripted(call("fetch"), asyncio.Event()), tools=[fetch])
    with pytest.raises(PastDeadline):
        await asyncio.create_task(agent.run("Go.", budget=Budget(time=0.2)))


async def test_a_session_can_be_cancelled_as_soon_as_its_stream_is_open():
    session = Agent(Scripted("Done.")).session()
    with pytest.raises(Cancelled):
        async with session.stream("Go.") as run:
            await session.cancel()
            [event async for event in run]


async def test_more_streams_may_open_at_once_than_memory_keeps_idle_sessions():
    agent = Agent(Scripted(*["Done."] * 1010))

    async def watch():
        async with agent.stream("Go.") as run:
            return [event async for event in run][-1].reason

    assert set(await asyncio.gather(*[watch() for _ in range(1010)])) == {"completed"}


async def test_steering_that_comes_too_late_is_refused_and_not_dropped():
    async def at_end(context):
        try:
            run.steer("One more thing.")
        except SetupError as error:
            refused.append(error)

    refused = []
    async with Agent(Scripted("Done."), hooks={"SessionEnd": at_end}).stream("Go.") as run:
        [event async for event in run]
    assert refused


async def test_a_failing_hook_at_the_end_of_a_session_loses_no_result():
    agent, seen = Agent(Scripted("Done."), hooks={"SessionEnd": lambda context: 1 / 0}), []
    with pytest.raises(Stopped, match="SessionEnd") as stop:
        async with agent.stream("Go.") as run:
            async for event in run:
                seen.append(event)
    assert stop.value.result.text == "Done." and isinstance(seen[-1], events.Done)


async def test_a_refused_history_leaves_a_paused_call_waiting():
    session = Agent(Scripted(call("look")), tools=[look], permissions=Permissions(ask=["look"]))
    session = session.session()
    for options in ({}, {"history": [{"role": "user", "content": "Hi."}]}):
        with pytest.raises(Exception, match=r"approv|history"):
            await session.run("Go.", **options)
    assert len(await session.pending()) == 1


@dataclass
class Score:
    value: int

    def __post_init__(self):
        assert self.value < 10, "under ten"
        {1: "one"}[self.value]


async def test_a_type_that_objects_in_its_own_way_sends_the_model_back():
    model = Scripted('{"value": 11}', '{"value": 1}')
    assert await ask(model, "Rate.", output=Score) == Score(1)
    assert "under ten" in model.last_request.messages[-1].text

    @tool(read_only=True)
    def rate(score: Score) -> None: ...

    result = await Agent(Scripted(call("rate", score={"value": 2}), "Oh."), tools=[rate]).run("Go.")
    assert result.calls[0].status == "error"


async def test_a_hook_may_give_its_reason_as_any_value():
    hooks = {"PostToolUse": lambda *_: Note(7)}
    result = await Agent(Scripted(call("look"), "Done."), tools=[look], hooks=hooks).run("Go.")
    assert result.calls[0].text == "Seen.\n\n7"
    for verdict in (Block(ValueError("rude")), End(None)):
        agent = Agent(Scripted("Done."), hooks={"UserPromptSubmit": lambda *_, v=verdict: v})
        with pytest.raises(Stopped):
            await agent.run("Go.")


def test_a_generator_is_no_tool_because_calling_it_does_nothing():
    def plain():
        yield

    async def streaming():
        yield

    for function in (plain, streaming):
        with pytest.raises(SetupError, match="yield"):
            tool(function)
