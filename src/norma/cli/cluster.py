"""`norma cluster`."""

from pathlib import Path

import click

_PORT = click.IntRange(1, 65535)


@click.group()
def cluster() -> None:
    """The servers that `norma worker` needs."""


@cluster.command()
@click.option("--data", type=click.Path(file_okay=False, path_type=Path), help="For their files.")
@click.option("--postgres-port", type=_PORT, default=54320, show_default=True)
@click.option("--temporal-port", type=_PORT, default=7233, show_default=True)
def up(data: Path | None, postgres_port: int, temporal_port: int) -> None:
    """Run PostgreSQL and Temporal on loopback until Ctrl-C, and print the variables for workers."""
    import signal
    from urllib.parse import urlsplit

    from ..host.cluster import local
    from ..system.paths import Paths

    folder = (data or Paths("norma").data / "cluster").expanduser().resolve()
    for number in (signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, signal.default_int_handler)
    with (
        local.postgres(folder / "postgres", postgres_port) as url,
        local.temporal(folder / "temporal", temporal_port) as address,
    ):
        # Apart from the URL, because an agent's commands are not given a variable so named.
        password = urlsplit(url).password
        journal = url.replace(f":{password}@", "@")
        click.echo(f"export NORMA_JOURNAL={journal} PGPASSWORD={password}", nl=False)
        click.echo(f" TEMPORAL_ADDRESS={address}")
        click.echo("Both are running. Paste that line where you run `norma worker`.", err=True)
        signal.pause()
