"""`norma serve`."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import click

from .options import agent_options, grace_option

if TYPE_CHECKING:
    from ..host import Host
    from .assembly import Flags


@click.command()
@click.option("--stdio", is_flag=True, help="Serve on standard input and output, and not HTTP.")
@click.option(
    "--addr",
    envvar="NORMA_MCP_ADDR",
    metavar="HOST:PORT",
    help="On loopback, or off for jobs alone. [default: 127.0.0.1:51020]",
)
@click.option("--no-token", is_flag=True, help="Let any program on this machine use the tools.")
@click.option("-j", "--jobs", type=click.IntRange(1), default=2, help="Jobs at once. [default: 2]")
@grace_option
@agent_options
def serve(
    stdio: bool, addr: str | None, no_token: bool, jobs: int, grace: str, **given: Any
) -> None:
    """Serve the project's tools over MCP, and work its jobs.

    It prints the entry for an editor's MCP settings. The token in it is made once for each project,
    unless NORMA_MCP_TOKEN gives one. Only jobs need a model. Unless a mode is set, files in the
    project may be changed, and all else needs an allow rule.
    """
    import asyncio
    import json
    import os

    from ..host.http import is_off
    from ..protocols.extras import require
    from .assembly import Flags
    from .serving import log_jobs, start_log, until_drained

    http = not stdio and not is_off(addr or "")
    if stdio or http:
        require("mcp")
    host = _make_host(Flags.of(**given), jobs, grace)
    start_log()
    log_jobs(host)

    async def work() -> None:
        if stdio:
            return await host.mcp.serve_stdio()
        if http:
            token = not no_token and (os.environ.get("NORMA_MCP_TOKEN") or True)
            click.echo(json.dumps(await host.listen(addr, token)))
        _say(f"Serving {host.root}." + " Paste that entry into your editor's MCP settings." * http)
        return await asyncio.Future()

    until_drained(host, work)


def _make_host(flags: Flags, jobs: int, grace: str) -> Host:
    from ..core.failures import SetupError
    from ..host import Host

    try:
        model = flags.make_model()
    except SetupError as error:
        if flags.model:
            raise
        model = None
        _say(f"This host runs no jobs, as {error}")
    settings = flags.host_settings(has_guest=model is not None)
    return Host(model, concurrency=jobs, grace=grace, **settings)


def _say(text: str) -> None:
    from ..core.text import printable

    click.echo(printable(text), err=True)
