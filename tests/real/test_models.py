"""Each wire format against llama-server and Ollama, with a model small enough to misbehave."""

from dataclasses import dataclass
from typing import Literal

import pytest

from norma import Agent, Budget, Model, OutOfTurns, Overflow, ask, events, tool

pytestmark = [pytest.mark.real, pytest.mark.timeout(180)]

LONG = " ".join(f"Line {number} says nothing new." for number in range(500))
"""About 4,000 tokens, for a window of 2,048."""


@pytest.fixture(params=["llamacpp", "openai-chat", "anthropic"])
def model(request, llama_server):
    return Model(f"{request.param}:smol", base_url=f"{llama_server}/v1", max_tokens=80)


async def test_the_answer_streams_and_its_tokens_are_counted(model):
    async with Agent(model).stream("What is the capital of France?") as run:
        pieces = [event.text async for event in run if isinstance(event, events.Text)]
    assert len(pieces) > 3
    assert "".join(pieces) == run.result.text
    assert "Paris" in run.result.text
    assert run.result.usage.input > 10
    assert run.result.usage.output >= len(pieces)


async def test_a_call_runs_and_its_result_goes_back(model):
    cities = []

    @tool(read_only=True)
    def get_weather(city: str) -> str:
        """Get the weather in a city."""
        cities.append(city)
        return "Sunny, 21 degrees."

    agent = Agent(model, tools=[get_weather], budget=Budget(turns=2))
    try:
        result = await agent.run("What is the weather in Paris? Use the get_weather tool.")
    except OutOfTurns as stop:  # This model tends to make the same call again.
        result = stop.result
    assert cities[0] == "Paris"
    assert len(cities) == len(result.calls)
    assert [message.role for message in result.messages[:4]] == ["user", "assistant"] * 2


@dataclass
class Capital:
    city: Literal["Berlin", "Paris", "Rome"]


async def test_a_typed_answer(model):
    # llama-server does not enforce a schema over Messages, so this model needs the form shown.
    prompt = 'Complete this JSON with the capital of France: {"city": "..."}'
    assert await ask(model, prompt, output=Capital) == Capital("Paris")


async def test_an_overflow_names_the_window(model):
    with pytest.raises(Overflow) as overflow:
        await ask(model, LONG)
    assert overflow.value.window == model.window == 2048
