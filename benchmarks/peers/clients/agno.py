"""Agno. Its database is written when a run ends, as it is by default."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from uuid import uuid4

from agno.agent import Agent, RunEvent
from agno.models.openai import OpenAIChat

from . import KEY, MODEL, Run, Seen, Setup


@asynccontextmanager
async def connect(setup: Setup) -> AsyncIterator[Run]:
    database = None
    if setup.database:
        from agno.db.sqlite import AsyncSqliteDb

        database = AsyncSqliteDb(db_file=setup.database)
    model = OpenAIChat(id=MODEL, base_url=setup.url, api_key=KEY)
    agent = Agent(model=model, tools=[setup.echo], db=database, telemetry=False)

    async def run(prompt: str, seen: Seen) -> None:
        stream = agent.arun(prompt, session_id=uuid4().hex, stream=True, stream_events=True)
        async for event in stream:
            if event.event == RunEvent.run_content and event.content:
                seen.text.append(event.content)
            elif event.event == RunEvent.tool_call_completed:
                seen.results += 1

    try:
        yield run
    finally:
        if database:
            await database.close()
