"""`norma mcp`."""

import click


@click.group()
def mcp() -> None:
    """Serve Norma's tools to MCP clients."""


@mcp.command()
@click.option("--http", is_flag=True, help="Serve over HTTP, and not standard input and output.")
@click.option("--addr", default="localhost:8080", metavar="HOST:PORT", show_default=True)
@click.option("--working-dir", metavar="FOLDER", help="The repository. [default: .]")
@click.option("--read-only", is_flag=True, help="Leave out the tools that change tasks.")
def tasks(http: bool, addr: str, working_dir: str | None, read_only: bool) -> None:
    """Serve the backlog as the norma.tasks.* tools.

    Over HTTP a client needs a bearer token: NORMA_MCP_TOKEN, or else a new one. The entry for the
    client's config is printed.
    """
    import asyncio
    import json
    import os

    from ..orchestrator.task_server import TaskServer
    from ..orchestrator.task_tools import TaskTools
    from .tasks import open_tasks
    from .working import until_stopped

    tools = TaskTools(open_tasks(working_dir))
    server = TaskServer(tools.reading() if read_only else tools.all(), journal=None)

    async def listen() -> None:
        token = os.environ.get("NORMA_MCP_TOKEN")
        async with server.listening(addr, token) as entry:
            click.echo(json.dumps({"mcpServers": {"norma_tasks": entry}}))
            await asyncio.Future()

    if http:
        until_stopped(listen())
    else:
        asyncio.run(server.serve_stdio())
