"""`norma ui`."""

from __future__ import annotations

import sys
from typing import TYPE_CHECKING

import click

from .sessions import with_journal

if TYPE_CHECKING:
    from ..journal.store import Journal


@click.command()
@click.option(
    "--port", type=click.IntRange(0, 65535), default=0, metavar="N", help="[default: any]"
)
@click.option("--no-open", is_flag=True, help="Only print the address.")
@with_journal
async def ui(journal: Journal, root: str, port: int, no_open: bool) -> None:
    """Serve a page of sessions, spend, approvals and jobs, with a µNorman playground."""
    import asyncio
    import webbrowser

    from ..system.threads import in_thread
    from ..web.server import serving

    await journal.sessions(limit=1)  # A journal that cannot be read is reported here.
    async with serving(journal, root, port) as site:
        click.echo(site.url)
        click.echo("Whoever has this address can approve calls. Ctrl-C stops it.", err=True)
        if not no_open and sys.stdout.isatty():
            await in_thread(webbrowser.open, site.once)
        await asyncio.Event().wait()
