"""Strands. Its agent is one conversation, so each run makes its own."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from openai import AsyncOpenAI
from strands import Agent, tool
from strands.models.openai import OpenAIModel

from . import KEY, MODEL, Run, Seen, Setup


@asynccontextmanager
async def connect(setup: Setup) -> AsyncIterator[Run]:
    client = AsyncOpenAI(base_url=setup.url, api_key=KEY)  # Or it would connect anew each turn.
    model, echo = OpenAIModel(client=client, model_id=MODEL), tool(setup.echo)

    async def run(prompt: str, seen: Seen) -> None:
        agent = Agent(model=model, tools=[echo], callback_handler=None)
        async for event in agent.stream_async(prompt):
            if "data" in event:
                seen.text.append(event["data"])
            elif "message" in event:
                seen.results += sum("toolResult" in part for part in event["message"]["content"])

    async with client:
        yield run
