"""The OpenAI Agents SDK."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from uuid import uuid4

from agents import (
    Agent,
    ModelSettings,
    OpenAIChatCompletionsModel,
    Runner,
    SQLiteSession,
    function_tool,
    set_tracing_disabled,
)
from openai import AsyncOpenAI

from . import KEY, MAX_TURNS, MODEL, Run, Seen, Setup


@asynccontextmanager
async def connect(setup: Setup) -> AsyncIterator[Run]:
    set_tracing_disabled(True)
    client = AsyncOpenAI(base_url=setup.url, api_key=KEY)
    agent = Agent(
        name="agent",
        model=OpenAIChatCompletionsModel(MODEL, client),
        model_settings=ModelSettings(include_usage=True),
        tools=[function_tool(setup.echo)],
    )

    async def run(prompt: str, seen: Seen) -> None:
        session = SQLiteSession(uuid4().hex, setup.database) if setup.database else None
        stream = Runner.run_streamed(agent, prompt, max_turns=MAX_TURNS, session=session)
        async for event in stream.stream_events():
            if event.type == "raw_response_event":
                if event.data.type == "response.output_text.delta":
                    seen.text.append(event.data.delta)
            elif event.type == "run_item_stream_event" and event.name == "tool_output":
                seen.results += 1
        if session:
            session.close()

    async with client:
        yield run
