"""LangChain's agent, which runs on LangGraph and is stored by its checkpointer."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, nullcontext
from uuid import uuid4

from langchain.agents import create_agent
from langchain_openai import ChatOpenAI

from . import KEY, MAX_TURNS, MODEL, Run, Seen, Setup


@asynccontextmanager
async def connect(setup: Setup) -> AsyncIterator[Run]:
    storage = nullcontext()
    if setup.database:
        from langgraph.checkpoint.sqlite.aio import AsyncSqliteSaver

        storage = AsyncSqliteSaver.from_conn_string(setup.database)
    model = ChatOpenAI(model=MODEL, base_url=setup.url, api_key=KEY, stream_usage=True)

    async def run(prompt: str, seen: Seen) -> None:
        state = {"messages": [{"role": "user", "content": prompt}]}
        config = {"recursion_limit": MAX_TURNS, "configurable": {"thread_id": uuid4().hex}}
        async for message, _ in agent.astream(state, config, stream_mode="messages"):
            if message.type == "tool":
                seen.results += 1
            elif message.content:
                seen.text.append(message.content)

    async with storage as checkpointer:
        agent = create_agent(model, tools=[setup.echo], checkpointer=checkpointer)
        yield run
