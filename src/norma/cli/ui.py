"""`norma ui`."""

from __future__ import annotations

import sys
from typing import TYPE_CHECKING

import click

from .journal_options import with_journal

if TYPE_CHECKING:
    from ..journal.store import Journal


@click.command()
@click.option(
    "--port", type=click.IntRange(0, 65535), default=0, metavar="N", help="[default: any]"
)
@click.option("--no-open", is_flag=True, help="Only print the address.")
@with_journal
async def ui(journal: Journal, root: str, port: int, no_open: bool) -> None:
    """Serve a page of sessions, spend, approvals and jobs, with a µNorman playground.

    A session opens at its last 150 steps and a subagent at its last 30, and each grows to 1,000
    while you watch. A reply appears once it is recorded. "Spent" is what `norma cost --by session`
    gives: rewound turns count, and those that a fork took from its source do not. Spend lists the
    first 50 named budgets, and shows no totals while an ask cannot be read. Jobs lists 100 of each
    state, and Cycles the last 200. Both look for the project as far as the top of the repository.

    On an approval, Enter in the reason field denies, and a click in the first half second is not
    sent. A file that is binary, over 4 MB or on another machine is shown without a diff. The model
    gets the answers to several questions as a JSON list. A question that the chat is asking in a
    terminal is answered there.

    Replies are drawn as Markdown without HTML or images, and link only to http and https. One with
    over 50,000 characters, 1,000 brackets or 50 table columns is plain text. Only PNG, JPEG, GIF
    and WebP images that the journal holds are drawn. Requests from other sites are refused.

    A playground program has 256 KiB of text, 10 seconds, 2 million steps and, on Linux, 512 MiB of
    memory. It cannot have `use`, and shows 100 requests and 100 lines of output. The editor is
    CodeMirror, by Marijn Haverbeke and others, under the MIT licence.
    """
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
