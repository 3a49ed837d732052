"""Pydantic AI."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from pydantic_ai import (
    Agent,
    FunctionToolResultEvent,
    PartDeltaEvent,
    PartStartEvent,
    TextPart,
    TextPartDelta,
    UsageLimits,
)
from pydantic_ai.models.openai import OpenAIChatModel
from pydantic_ai.providers.openai import OpenAIProvider

from . import KEY, MAX_TURNS, MODEL, Run, Seen, Setup


@asynccontextmanager
async def connect(setup: Setup) -> AsyncIterator[Run]:
    provider = OpenAIProvider(base_url=setup.url, api_key=KEY)
    agent = Agent(OpenAIChatModel(MODEL, provider=provider), tools=[setup.echo])
    limits = UsageLimits(request_limit=MAX_TURNS)

    async def run(prompt: str, seen: Seen) -> None:
        async with agent.run_stream_events(prompt, usage_limits=limits) as stream:
            async for event in stream:
                if isinstance(event, PartDeltaEvent) and isinstance(event.delta, TextPartDelta):
                    seen.text.append(event.delta.content_delta)
                elif isinstance(event, PartStartEvent) and isinstance(event.part, TextPart):
                    seen.text.append(event.part.content)
                elif isinstance(event, FunctionToolResultEvent):
                    seen.results += 1

    async with agent:
        yield run
