import asyncio
import dataclasses
import enum
import json
import math
from typing import Literal, TypedDict

import msgspec
import pydantic
import pytest
from provider import WIRES, Reply, Status, history_problem

import norma
from norma import (
    Agent,
    Budget,
    Cancelled,
    Context,
    Failure,
    Invalid,
    OutOfTurns,
    SessionBusy,
    SetupError,
    Stuck,
    ToolError,
    ask,
    events,
    from_openai,
    to_openai,
    tool,
)
from norma.hooks import End
from norma.testing import Ending, Scripted, call, say, think

wires = pytest.mark.parametrize("wire", WIRES)


@tool(read_only=True)
def weather(city: str) -> str:
    """Today's weather in a city."""
    return f"Rain in {city}."


@wires
async def test_an_agent_streams_uses_a_tool_and_answers(provider, wire):
    provider.script(Reply("Looking.", [("weather", {"city": "Oslo"})]), "Take a coat.")
    agent = Agent(provider.model(wire), system="Be brief.", tools=[weather])
    async with agent.stream("Oslo?") as run:
        seen = [event async for event in run]
    kinds = [json.loads(event.to_json())["type"] for event in seen]
    assert kinds[:3] == ["text", "text", "tool_call"] and kinds[-2:] == ["usage", "done"]
    assert (run.result.text, run.result.turns) == ("Take a coat.", 2)
    assert [(c.name, c.input, c.text) for c in run.result.calls] == [
        ("weather", {"city": "Oslo"}, "Rain in Oslo.")
    ]
    assert "Rain in Oslo." in json.dumps(provider.requests[1])


async def test_the_library_adds_no_prompt_of_its_own(provider):
    provider.script("Hello.")
    await Agent(provider.model()).run("Hi.")
    assert provider.requests[0]["messages"] == [{"role": "user", "content": "Hi."}]


async def test_run_sync_works_inside_a_running_loop(provider):
    provider.script("One.", "Two.")
    agent = Agent(provider.model())
    assert [agent.run_sync("Go.").text for _ in range(2)] == ["One.", "Two."]


async def test_the_context_reaches_tools_and_the_system_prompt_but_not_the_model():
    @tool(approval=False)
    async def refund(ctx: Context[dict], amount: int) -> str:
        ctx.value["refunds"].append((ctx.call_id, amount))
        ctx.progress("paid")

    shop, model = {"name": "Acme", "refunds": []}, Scripted(call("refund", amount=5), "Done.")
    agent = Agent(model, system=lambda ctx: f"You work at {ctx.value['name']}.", tools=[refund])
    result = await agent.run("Refund.", context=shop)
    assert shop["refunds"] == [(result.calls[0].id, 5)]
    assert model.last_request.system == "You work at Acme."
    assert list(model.last_request.setup.tools[0]["schema"]["properties"]) == ["amount"]


async def test_whatever_goes_wrong_in_a_call_is_a_result_for_the_model(provider):
    @tool(read_only=True)
    def fussy(kind: Literal["a", "b"]) -> str:
        raise ToolError("try b") if kind == "a" else KeyError("gone")

    provider.script(
        Reply(
            calls=[
                ("fusy", {}),
                ("fussy", {"kind": "c"}),
                ("fussy", '{"kind": '),
                ("fussy", {}),
                ("fussy", {"kind": "a"}),
                ("fussy", {"kind": "b"}),
            ]
        ),
        "Sorry.",
    )
    result = await Agent(provider.model(), tools=[fussy]).run("Go.")
    wanted = [
        "did you mean fussy",
        "kind: Invalid enum",
        "not one JSON",
        "required",
        "try b",
        "gone",
    ]
    assert all(word in each.text for word, each in zip(wanted, result.calls, strict=True))
    assert {each.status for each in result.calls} == {"error"}


async def test_read_only_calls_overlap_and_mutating_ones_keep_their_order():
    log, together = [], asyncio.Barrier(2)

    @tool(read_only=True)
    async def look(n: int) -> int:
        await together.wait()
        log.append(f"look{n}")
        return n

    @tool(approval=False)
    async def change(n: int) -> int:
        log.append(f"change{n}")
        return n

    calls = [
        call(name, n=n)
        for n, name in enumerate(["look", "look", "change", "change", "look", "look"])
    ]
    result = await Agent(Scripted(calls, "Done."), tools=[look, change]).run("Go.")
    assert sorted(log[:2]) + log[2:4] + sorted(log[4:]) == [
        f"{c.name}{c.input['n']}" for c in calls
    ]
    assert [each.text for each in result.calls] == list("012345")


async def test_a_read_starts_while_the_reply_streams_and_a_change_never_does(provider):
    looked, changes = asyncio.Event(), []

    @tool(read_only=True)
    async def look() -> None:
        looked.set()

    @tool(approval=False)
    async def change() -> None:
        changes.append(1)

    model = Scripted([call("look"), looked, call("change")], "Done.")
    await Agent(model, tools=[look, change]).run("Go.")
    provider.script(Reply(calls=[("change", {}), ("look", {})], then="drop"), "Never mind.")
    await Agent(provider.model("anthropic"), tools=[look, change]).run("Go.")
    assert changes == [1]


@dataclasses.dataclass
class Plain:
    score: int


class Dict(TypedDict):
    score: int


class Struct(msgspec.Struct):
    score: int


class Checked(pydantic.BaseModel):
    score: int = pydantic.Field(le=10)


@dataclasses.dataclass
class Refusal:
    why: str


class Colour(enum.Enum):
    RED = "red"


@pytest.mark.parametrize(
    ("output", "said", "value"),
    [
        (Plain, '{"score": 3}', Plain(3)),
        (Dict, '```json\n{"score": 3}\n```', {"score": 3}),
        (Struct, 'Here: {"score": 3.0}', Struct(3)),
        (Checked, '{"score": 3}', Checked(score=3)),
        (Plain | Refusal, '{"answer": {"type": "Refusal", "why": "no"}}', Refusal("no")),
        (list[Plain], '{"answer": [{"score": 1}]}', [Plain(1)]),
        (Colour, '{"answer": "red"}', Colour.RED),
    ],
)
async def test_answers_come_in_the_type_asked_for(output, said, value):
    assert await ask(Scripted(said), "Rate it.", output=output) == value


async def test_an_answer_that_does_not_fit_is_repaired_a_bounded_number_of_times():
    model = Scripted('{"score": 11}', say({"score": 10}))
    assert await ask(model, "Rate it.", output=Checked) == Checked(score=10)
    assert "score: Input should be less than" in model.last_request.messages[-1].text
    with pytest.raises(Invalid) as stop:
        await ask(Scripted("a", "b", "c", "never asked"), "Rate it.", output=Plain)
    assert (stop.value.raw, stop.value.result.output) == ("c", None)


async def test_history_goes_out_and_comes_back_in_openai_format():
    first = Scripted(call("weather", city="Oslo"), [think("Hm."), "Rain."])
    stored = to_openai((await Agent(first, tools=[weather]).run("Oslo?")).messages)
    assert [each["role"] for each in stored] == ["user", "assistant", "tool", "assistant"]
    assert to_openai(from_openai(stored)) == stored
    second = Scripted(call("weather", city="Rome"), "Rain too.")
    history = [{"role": "system", "content": "Be brief."}, *json.loads(json.dumps(stored))]
    result = await Agent(second, tools=[weather]).run("Rome?", history=history)
    assert second.last_request.system == "Be brief."
    assert len({each.id for message in result.messages for each in message.calls}) == 2
    assert len(result.calls) == 1


@wires
async def test_a_broken_history_is_repaired_for_a_strict_server(provider, wire):
    function = {"name": "weather", "arguments": "{"}
    history = [
        {"role": "assistant", "content": " "},
        {"role": "tool", "tool_call_id": "stray", "content": "x"},
        {"role": "assistant", "tool_calls": [{"id": "functions.a:0", "function": function}]},
    ]
    provider.script("Fine.")
    assert (await Agent(provider.model(wire)).run("Hi.", history=history)).text == "Fine."


async def test_a_reply_cut_at_the_users_limit_is_continued_or_fails():
    cut = Ending("length")
    model = Scripted(["One, ", cut], ["two, ", cut], "three.", max_tokens=10)
    assert (await Agent(model).run("Count.")).text == "One, two, three."
    with pytest.raises(Invalid, match="max_tokens"):
        await ask(Scripted(["One, ", cut], max_tokens=10), "Count.")


ENDINGS = {
    "max_turns": ([Reply(calls=[("weather", {"city": "a"})])] * 2, {"budget": Budget(turns=2)}),
    "timeout": ([Reply(then="hang")], {"budget": Budget(time=0.05)}),
    "over_budget": ([], {"budget": Budget(cost=0.001)}),
    "model_error": ([Status(401)], {}),
    "prompt_too_long": ([Status(400, "prompt is too long")], {}),
    "image_error": ([Status(400, "image input is not supported")], {}),
    "stuck": ([Reply(calls=[("weather", {})])] * 6, {}),
    "needs_approval": ([Reply(calls=[("print", {})])], {}),
    "stop_hook_prevented": (["Hi."], {"hooks": {"Stop": lambda *_: End("no")}}),
    "hook_stopped": (
        [Reply(calls=[("weather", {"city": "a"})])],
        {"hooks": {"PreToolUse": lambda *_: End("no")}},
    ),
    "blocking_limit": ([], {"system": "word " * 40_000}),
}


@pytest.mark.parametrize("reason", ENDINGS)
async def test_a_failure_never_looks_like_success(provider, reason):
    steps, settings = ENDINGS[reason]
    provider.script(*steps)
    model, seen = provider.model(window=8000), []
    agent = Agent(model, tools=[weather, tool(lambda: 1, name="print")], **settings)
    with pytest.raises(Failure) as stop:
        async with agent.stream("Go.") as run:
            async for event in run:
                seen.append(event)
    assert isinstance(seen[-1], events.Done) and "\n" not in str(stop.value)
    assert seen[-1].reason == stop.value.reason == run.result.reason == reason
    assert getattr(norma, type(stop.value).__name__) is type(stop.value)


async def test_a_reader_that_stops_at_done_still_hears_of_the_failure():
    with pytest.raises(OutOfTurns):
        agent = Agent(Scripted(call("weather", city="a")), tools=[weather], budget=Budget(turns=1))
        async with agent.stream("Go.") as run:
            async for event in run:
                if isinstance(event, events.Done):
                    break


async def test_turns_are_limited_by_default_and_can_be_unlimited():
    def steps():
        return [*(call("weather", city=str(n)) for n in range(205)), "Done."]

    with pytest.raises(OutOfTurns, match="200 turns"):
        await Agent(Scripted(*steps()), tools=[weather]).run("Go.")
    result = await Agent(Scripted(*steps()), tools=[weather]).run(
        "Go.", budget=Budget(turns=math.inf)
    )
    assert result.turns == 206


async def test_a_failing_call_is_warned_of_but_polling_is_not_a_loop():
    polls = iter(range(99))

    @tool(read_only=True)
    def poll() -> str:
        raise ToolError(f"{next(polls)}% done")

    await Agent(Scripted(*[call("poll")] * 10, "Done."), tools=[poll]).run("Go.")
    model = Scripted(*[[call("weather", city="a"), call("nope")]] * 9)
    with pytest.raises(Stuck):
        await Agent(model, tools=[weather]).run("Go.")
    assert "failed 3 times" in model.requests[3].messages[-1].text


async def test_a_cancel_keeps_what_was_said_and_the_session_goes_on():
    model = Scripted(["So far", asyncio.Event()], "Next.")
    session = Agent(model).session()
    with pytest.raises(Cancelled) as stop:
        async with session.stream("Go.") as run:
            async for _ in run:
                run.cancel()
    assert (stop.value.reason, stop.value.result.text) == ("aborted_streaming", "So far")
    messages = (await session.run("And?")).messages
    assert "withdrawn" in messages.pop(2).text
    assert [m.text for m in messages] == [
        "Go.",
        "So far",
        "And?",
        "Next.",
    ]


async def test_walking_away_lets_a_started_change_finish_and_runs_no_other():
    done = []

    @tool(approval=False)
    async def change(ctx: Context, n: int) -> str:
        ctx.progress("begun")
        await asyncio.sleep(0.05)
        done.append(n)
        return "changed"

    agent = Agent(Scripted([call("change", n=1), call("change", n=2)]), tools=[change])
    async with agent.stream("Go.") as run:
        async for event in run:
            if isinstance(event, events.Progress):
                break
    assert done == [1] and run.result.reason == "aborted_tools"
    assert [each.status for each in run.result.calls] == ["ok", "not_run"]
    assert history_problem(to_openai(run.result.messages), claude=False) is None
    assert len(asyncio.all_tasks()) <= 2


async def test_cancelling_the_callers_task_leaves_a_run_that_resumes():
    session = Agent(Scripted(["Hal", asyncio.Event()], "Whole.")).session()
    with pytest.raises(TimeoutError):
        await asyncio.wait_for(session.run("Go."), 0.02)
    assert (await session.resume()).text == "Whole."
    assert (await session.resume()).text == "Whole."


async def test_steering_comes_before_the_next_turn_and_a_follow_up_after_the_last():
    model = Scripted(call("weather", city="Oslo"), "Rain.", "Bye.")
    async with Agent(model, tools=[weather]).stream("Go.") as run:
        run.follow_up("Thanks.")
        async for event in run:
            if isinstance(event, events.ToolResult):
                run.steer("In Celsius.")
    assert [request.messages[-1].text for request in model.requests] == [
        "Go.",
        "In Celsius.",
        "Thanks.",
    ]


async def test_another_handle_can_steer_and_cancel_but_not_run(tmp_path):
    asked = asyncio.Event()

    async def hang(request):
        asked.set()
        await asyncio.Event().wait()

    model = Scripted(hang, "Steered.")
    first, second = (Agent(model, journal=tmp_path / "j.db").session("s") for _ in range(2))
    running = asyncio.create_task(first.run("Go."))
    await asked.wait()
    with pytest.raises(SessionBusy):
        await second.run("Me too.")
    await second.steer("Left.")
    await second.cancel()
    with pytest.raises(Cancelled):
        await running
    assert (await second.resume()).messages[1].text == "Left."


@pytest.mark.parametrize(
    ("make", "fix"),
    [
        (lambda: Agent("gpt-5"), "provider:model"),
        (lambda: Agent("opnai:gpt-5"), "did you mean openai"),
        (lambda: Agent("openai:gpt-5").run_sync("Hi."), "set OPENAI_API_KEY"),
        (lambda: Agent(Scripted(), root="/no/such"), "not a folder"),
        (lambda: Agent(Scripted(), budget=5), "Budget"),
        (lambda: Agent(Scripted(), tools=weather), "a list"),
        (lambda: Agent(Scripted(), tools=[weather, tool(len, name="weather", schema={})]), "name"),
        (lambda: Agent(Scripted(), hooks={"PreTool": print}), "PreToolUse"),
        (lambda: Agent(Scripted()).run_sync(" "), "empty"),
        (lambda: Budget(cost="cheap"), "0.50"),
        (lambda: Budget(time="soon"), "min"),
        (lambda: norma.Model("openai:x", temprature=0), "did you mean temperature"),
        (lambda: asyncio.run(Agent(Scripted()).session("new").resume()), "no run to resume"),
    ],
)
def test_a_mistake_in_the_setup_names_its_fix(make, fix):
    with pytest.raises(SetupError, match=fix):
        make()
