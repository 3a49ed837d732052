"""Each wire format against llama-server and Ollama, with a model small enough to misbehave."""

import json
from dataclasses import dataclass
from typing import Literal
from urllib.request import urlopen

import pytest

from norma import Agent, Budget, Invalid, Model, OutOfTurns, Overflow, ask, events, tool
from norma.models.local import find_local

pytestmark = [pytest.mark.real, pytest.mark.timeout(180)]

LONG = " ".join(f"Line {number} says nothing new." for number in range(500))
"""About 4,000 tokens, for a window of 2,048."""


@pytest.fixture(params=["llamacpp", "openai-responses", "anthropic"])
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


async def test_a_reply_cut_by_the_limit_is_not_an_answer(model, llama_server):
    short = Model(model.name, base_url=f"{llama_server}/v1", max_tokens=5)
    with pytest.raises(Invalid, match="cut at the output limit"):
        await ask(short, "Tell a long story.")


async def test_both_servers_are_found_and_say_their_window(llama_server, ollama):
    names = [name for name in find_local(ollama, llama_server) if "smol" in name]
    assert names == ["ollama:smol:latest", "llamacpp:smol"]
    for name, url in zip(names, (ollama, llama_server), strict=True):
        model = Model(name, base_url=url)
        assert await ask(model, "What is the capital of France?", output=Capital) == Capital(
            "Paris"
        )
        assert model.window == 2048


@pytest.fixture(scope="module")
def narrow(ollama):
    """The model with a window of 300, which takes seconds to fill and not minutes."""
    model = {"model": "narrow", "from": "smol", "parameters": {"num_ctx": 300}}
    with urlopen(f"{ollama}/api/create", json.dumps(model).encode()) as answer:
        assert b"success" in answer.read()
    return "narrow"


@pytest.mark.parametrize(("name", "path"), [("ollama", ""), ("ollama", "/v1"), ("openai", "/v1")])
async def test_ollama_never_answers_from_part_of_a_prompt(ollama, narrow, name, path):
    with pytest.raises(Overflow) as overflow:
        await ask(Model(f"{name}:{narrow}", base_url=ollama + path, max_tokens=5), LONG)
    assert overflow.value.window == 300


async def test_ollama_takes_a_history_with_calls_and_the_window_that_it_is_given(ollama):
    call = {"id": "a", "function": {"name": "secret_word", "arguments": "{}"}}
    history = [
        {"role": "user", "content": "Fetch the secret word."},
        {"role": "assistant", "tool_calls": [call]},
        {"role": "tool", "tool_call_id": "a", "content": "The secret word is walrus."},
    ]
    model = Model("ollama:smol", base_url=ollama, window=512)
    result = await Agent(model).run("What is the secret word?", history=history)
    assert "walrus" in result.text.lower()
    assert model.served_window == 512
