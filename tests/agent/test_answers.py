"""Settings for one run, checks on its answer, and what a stream says of rejected text."""

from contextlib import suppress
from dataclasses import dataclass
from itertools import pairwise

import pytest

from norma import Agent, Failure, Invalid, Model, NeedsApproval, SetupError, events, tool
from norma.hooks import Block
from norma.testing import Scripted, call, say


@dataclass
class Cited:
    text: str
    sources: list[int]


def cites_what_was_found(ctx, answer):
    if unknown := set(answer.sources) - ctx.value:
        raise ValueError(f"there is no source {unknown.pop()}")


@tool(read_only=True)
def search(query: str = "") -> str:
    return "Found."


@tool
def refund(amount: int) -> str:
    return f"Refunded {amount}."


def cited(*sources):
    return say({"text": "Yes.", "sources": sources})


async def seen(stream):
    found = []
    with suppress(Failure, KeyError):
        async with stream as run:
            async for event in run:
                found.append(event)
    return found


def page(found):
    text = ""
    for event in found:
        if isinstance(event, events.Text):
            text += event.text
        elif isinstance(event, events.Retry):
            text = ""
    return text


async def test_a_check_sees_the_context_and_sends_the_answer_back():
    model = Scripted(cited(9), call("search"), cited(1))
    agent = Agent(model, tools=[search], output=Cited, check=cites_what_was_found)
    result = await agent.run("Is it so?", context={1})
    assert result.output == Cited("Yes.", [1])
    assert "there is no source 9" in model.requests[1].messages[-1].text
    assert [each.void for each in result.messages if each.role == "assistant"] == [1, 0, 0]


@pytest.mark.parametrize("tries", [1, 5])
async def test_misfits_and_checks_share_the_tries(tries):
    model = Scripted(cited(9), "No JSON.", *[cited(9)] * 9)
    with pytest.raises(Invalid, match=f"did not pass its check in {tries} tr.*no source 9"):
        await Agent(model).run(
            "So?", output=Cited, check=cites_what_was_found, tries=tries, context={1}
        )
    assert len(model.requests) == tries


async def test_a_check_that_says_false_rejects_and_one_that_is_broken_ends_the_run():
    async def is_short(ctx, answer):
        return len(answer) < 5

    assert (await Agent(Scripted("Too long.", "Ok."), check=is_short).run("Hi.")).text == "Ok."
    with pytest.raises(KeyError):
        await Agent(Scripted("Ok."), check=lambda ctx, answer: {}[answer]).run("Hi.")


async def test_a_default_output_serves_every_way_to_run_and_gives_way_to_another():
    model = Scripted(cited(1), cited(1), "Plain.", "7", "Plain.")
    agent = Agent(model, output=Cited, check=cites_what_was_found)
    assert (await agent.session().run("So?", context={1})).output.sources == [1]
    assert [item.output.text async for item in agent.map(["So?"], context={1})] == ["Yes."]
    assert (await agent.run("So?", output=str)).output == "Plain."
    assert (await agent.run("So?", output=int)).output == 7
    assert [item.output async for item in agent.map(["So?"], output=str)] == ["Plain."]


@pytest.mark.parametrize("name", ["model", "check"])
async def test_a_resume_cannot_lose_what_the_run_was_given(name):
    steps = call("refund", amount=1), "Done."
    given = {"model": Scripted(*steps), "check": lambda ctx, answer: None}
    agent = Agent(Scripted(*steps), tools=[refund])
    with pytest.raises(NeedsApproval) as paused:
        await agent.session("a").run("Refund.", **{name: given[name]})
    await agent.session("a").approve(paused.value.calls[0].id)
    with pytest.raises(SetupError, match=f"pass {name}= again"):
        await agent.session("a").resume()
    assert (await agent.session("a").resume(**{name: given[name]})).text == "Done."


async def test_a_model_and_its_settings_are_for_one_run(provider):
    provider.answer = lambda body: "Hello."
    usual = Model("openai-chat:small", base_url=f"{provider.url}/v1", api_key="k")
    session = Agent(usual).session()
    await session.run("One.", model=usual.replace(temperature=0.5))
    await session.run("Two.")
    assert [body.get("temperature") for body in provider.requests] == [0.5, None]
    with pytest.raises(SetupError, match="no setting efort.*effort"):
        usual.replace(efort="high")


@pytest.mark.parametrize("choice", ["search", "required"])
async def test_tool_choice_lets_go_after_its_call(choice):
    model = Scripted(call("search"), "Done.", "Again.")
    session = Agent(model, tools=[search, refund]).session()
    await session.run("Look.", tool_choice=choice)
    await session.run("More.")
    assert [each.must_call for each in model.requests] == [choice, None, None]


async def test_a_server_that_ignores_tool_choice_does_not_get_its_way():
    model = Scripted("I know it.", call("search"), "Found it.")
    found = await seen(Agent(model, tools=[search]).stream("Look.", tool_choice="search"))
    assert (page(found), found[-1].reason) == ("Found it.", "completed")
    model = Scripted(call("refund", amount=1), "No tools, then.")
    result = await Agent(model, tools=[refund]).run("Talk.", tool_choice="none")
    assert [each.status for each in result.calls] == ["error"]
    assert not any(each.may_call for each in model.requests)


async def test_tool_choice_must_name_a_tool():
    with pytest.raises(SetupError, match="tool_choice='serch'.*search"):
        await Agent(Scripted(), tools=[search]).run("Look.", tool_choice="serch")


async def test_rejected_text_is_voided_even_at_the_last_try():
    def no_promises(ctx, messages):
        return Block("Never promise.") if "refund" in messages[-1].text else None

    hooked = Agent(Scripted("A refund!", "I will check."), hooks={"Stop": no_promises})
    assert page(await seen(hooked.stream("Broken."))) == "I will check."
    typed = Agent(Scripted("Lots.", "7")).stream("How many?", output=int)
    assert page(await seen(typed)) == "7"
    stubborn = Agent(Scripted(*["A refund!"] * 4), hooks={"Stop": no_promises})
    found = await seen(stubborn.stream("Broken."))
    assert (page(found), found[-2].gives_up) == ("", True)
    assert found[-1].reason == "stop_hook_prevented"


async def test_partial_answers_grow_and_their_sum_is_linear():
    async def partials(count):
        text = say({"answer": [f"item {n}" for n in range(count)]}).text
        pieces = [text[at : at + 8] for at in range(0, len(text), 8)]
        found = await seen(Agent(Scripted(pieces)).stream("List.", output=list[str]))
        values = [each.value for each in found if isinstance(each, events.Partial)]
        assert all(a[:-1] == b[: len(a) - 1] for a, b in pairwise(values))
        assert len(values[-1]) > count * 0.9
        return sum(map(len, values))

    assert await partials(1000) < 13 * await partials(100)


@pytest.mark.parametrize(
    ("options", "prompt", "reason"),
    [
        ({}, " ", "bad_setup"),
        ({"tries": 0}, "Hi.", "bad_setup"),
        ({"check": lambda ctx, answer: {}[answer]}, "Hi.", "failed"),
    ],
)
async def test_a_stream_ends_with_done_whatever_goes_wrong(options, prompt, reason):
    found = await seen(Agent(Scripted("Hello.")).stream(prompt, **options))
    assert [each.reason for each in found if isinstance(each, events.Done)] == [reason]
    assert isinstance(found[-1], events.Done)


async def test_a_busy_session_and_a_bad_resume_end_with_done():
    session = Agent(Scripted(call("refund", amount=1)), tools=[refund]).session("a")
    async with session.stream("One.", context=1) as first:
        assert [each.reason for each in await seen(session.stream("Two."))] == ["session_busy"]
        with pytest.raises(NeedsApproval):
            [_ async for _ in first]
    (done,) = await seen(session.agent.session("a").stream_resume())
    assert "pass context= again" in done.error


async def test_an_approval_says_who_gave_it_and_may_change_the_arguments(tmp_path):
    def at_most_100(ctx, call):
        return Block("Too much.") if call.input["amount"] > 100 else None

    async def approved(id, amount):
        session = agent.session(id)
        with pytest.raises(NeedsApproval) as paused:
            await session.run("Refund.")
        waiting = paused.value.calls[0].id
        with pytest.raises(SetupError, match="still waits.*amount"):
            await session.approve(waiting, input={"amount": "all"})
        await session.approve(waiting, by="ana", input={"amount": amount})
        return (await agent.session(id).resume()).calls[0]

    model = Scripted(*[call("refund", amount=80), "Done."] * 2)
    hooks = {"PreToolUse": at_most_100}
    agent = Agent(model, tools=[refund], hooks=hooks, journal=tmp_path / "runs.db")
    ran = await approved("a", 30)
    assert (ran.input, ran.text.split("\n")[0]) == ({"amount": 30}, "Refunded 30.")
    assert (await approved("b", 3000)).status == "denied"
    answers = [each.entry.fact async for each in agent.journal.scan(["answered"])]
    assert [each.by for each in answers] == ["ana", "ana"]
