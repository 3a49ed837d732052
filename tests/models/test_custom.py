import pytest

from norma import (
    Agent,
    Budget,
    CustomModel,
    Ending,
    ModelError,
    Price,
    SetupError,
    Usage,
    complete,
    events,
    tool,
)


async def test_a_function_serves_as_a_model_with_tools_retries_and_a_bill():
    failures = [ModelError("it is busy", "server", retry_after=0)]

    async def reply(request, max_tokens):
        if failures:
            raise failures.pop()
        if request.results:
            yield "It is "
            yield request.results[0].text
        else:
            yield events.ToolCall("", request.tools[0], {})
        yield Ending(usage=Usage(1000, 10))

    model = CustomModel("mine", reply, price=Price(1, 100), max_tokens=100)
    agent = Agent(model, tools=[tool(lambda: "noon", name="clock", read_only=True)])
    result = await agent.run("What time is it?", budget=Budget(cost="$1"))
    assert result.text == "It is noon"
    assert result.unconfirmed > 0.01
    assert result.cost.micros - result.unconfirmed.micros == 4000


async def test_with_no_price_it_is_not_free():
    async def reply(request, max_tokens):
        yield "Yes."

    model = CustomModel("mine", reply)
    assert not (await complete(model, "Well?")).cost.known
    with pytest.raises(SetupError, match="the price of mine is unknown"):
        await complete(model, "Well?", budget=Budget(cost="$1"))


@pytest.mark.parametrize(
    "wrong", [{"stop": "max_tokens"}, {"usage": Usage(12.0, 3)}, {"usage": Usage(-1, 3)}]
)
async def test_an_ending_that_cannot_be_stored_fails_the_run_and_spares_the_session(
    tmp_path, wrong
):
    async def reply(request, max_tokens):
        yield "Yes."
        yield Ending(**wrong)

    session = Agent(CustomModel("mine", reply), journal=tmp_path / "j.db").session()
    with pytest.raises(SetupError, match="max_tokens|whole numbers"):
        await session.run("Well?")
    assert len(await session.messages()) == 1
