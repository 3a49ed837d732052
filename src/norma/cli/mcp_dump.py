"""`norma mcp-dump`."""

from typing import Any

import click

from .peers import ProgramCommand, program_options, show


@click.command("mcp-dump", cls=ProgramCommand)
@click.option("--json", "as_json", is_flag=True, help="Print it all as JSON.")
@program_options
def mcp_dump(as_json: bool, command: tuple[str, ...]) -> None:
    """Start an MCP server, or reach one by its URL, and show what it offers.

    A program gets all of your variables.
    """
    import asyncio
    import os

    from ..core.failures import Failure, ToolError
    from ..protocols.mcp import Servers
    from ..protocols.mcp.config import ServerEntry

    entry = ServerEntry("stdio", command[0], [*command[1:]], dict(os.environ), literal=True)
    if command[0].startswith(("http://", "https://")):
        entry = ServerEntry("http", url=command[0])

    async def look() -> dict[str, Any]:
        async with Servers({command[0]: entry}, login=os.isatty(0)) as servers:
            return await servers.describe(command[0])

    try:
        show(asyncio.run(look()), as_json)
    except ToolError as error:
        raise Failure(str(error)) from None
