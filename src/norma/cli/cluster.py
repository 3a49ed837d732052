"""`norma cluster`."""

from __future__ import annotations

import time
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from ..core.durations import show_duration
from ..core.failures import Failure
from ..core.text import printable
from .listing import as_json_option, print_json, print_table
from .options import project_options

if TYPE_CHECKING:
    from ..host.cluster.status import QueueStatus

_PORT = click.IntRange(1, 65535)


@click.group()
def cluster() -> None:
    """The servers that `norma worker` needs, and what is on them."""


@cluster.command()
@click.option("--data", type=click.Path(file_okay=False, path_type=Path), help="For their files.")
@click.option("--postgres-port", type=_PORT, default=54320, show_default=True)
@click.option("--temporal-port", type=_PORT, default=7233, show_default=True)
def up(data: Path | None, postgres_port: int, temporal_port: int) -> None:
    """Run PostgreSQL and Temporal on loopback until Ctrl-C, and print the variables for workers.

    It is for development, and ends if either server does. As root it runs PostgreSQL as nobody, so
    give a --data folder that this user can reach.
    """
    import signal
    from urllib.parse import urlsplit

    from ..host.cluster import local
    from ..system.paths import Paths

    folder = (data or Paths("norma").data / "cluster").expanduser().resolve()
    for number in (signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, signal.default_int_handler)
    servers: list[local.LocalServer] = []
    with (
        local.postgres(folder / "postgres", postgres_port, servers) as url,
        local.temporal(folder / "temporal", temporal_port, servers) as address,
    ):
        # Apart from the URL, because an agent's commands are not given a variable so named.
        password = urlsplit(url).password
        journal = url.replace(f":{password}@", "@")
        click.echo(f"export NORMA_JOURNAL={journal} PGPASSWORD={password}", nl=False)
        click.echo(f" TEMPORAL_ADDRESS={address}")
        click.echo("Both are running. Paste that line where you run `norma worker`.", err=True)
        local.watch(servers)


@cluster.command()
@as_json_option
@project_options
def status(as_json: bool, **given: Any) -> None:
    """Each queue's jobs, terms and workers.

    The exit code is 1 if a queue has jobs to run and no worker.
    """
    import asyncio

    from ..host.cluster.host import shared_journal
    from ..host.cluster.status import cluster_status
    from .assembly import Flags

    journal = shared_journal(Flags.of(**given, settings_only=True).journal_place())
    queues = asyncio.run(cluster_status(journal))
    if as_json:
        print_json([_plain(queue) for queue in queues])
    elif not queues:
        click.echo("This journal has no queue yet: `norma worker` makes one.")
    else:
        for queue in queues:
            _print_queue(queue)
    for queue in queues:
        if not queue.workers and (queue.jobs["queued"] or queue.jobs["running"]):
            raise Failure(f"the queue {queue.name} has jobs and no worker: start `norma worker`")


def _plain(queue: QueueStatus) -> dict[str, Any]:
    return queue._asdict() | {"terms": queue.terms and str(queue.terms)}


def _print_queue(queue: QueueStatus) -> None:
    counts = ", ".join(f"{count:,} {status}" for status, count in queue.jobs.items())
    lines = [queue.name, f"Jobs: {counts}."]
    if queue.age:
        lines.append(f"The oldest queued job has been due for {show_duration(queue.age)}.")
    if queue.pause:
        lines.append(f"Paused: {queue.pause.why or f'by a {queue.pause.by}'}")
    if queue.terms:
        lines.append(f"Terms: {queue.terms}")
    click.echo("\n".join(map(printable, lines)))
    rows = [
        [
            *(worker.id, worker.machine, str(worker.pid), worker.release, worker.state),
            show_duration(max(0, round(time.time() - worker.started))),
            f"{worker.running}/{worker.concurrency}",
        ]
        for worker in queue.workers
    ]
    if rows:
        print_table([["Worker", "Machine", "PID", "Release", "State", "Up", "Jobs"], *rows], 2)
    click.echo("")


@cluster.command()
@click.argument("file", required=False, type=click.Path(dir_okay=False, path_type=Path))
@project_options
def move(file: Path | None, **given: Any) -> None:
    """Move a SQLite journal's sessions, named budgets and jobs into an empty one in PostgreSQL.

    FILE is the usual journal unless you name another. --journal or NORMA_JOURNAL is the database,
    and schema=NAME in its URL gives you an empty one. It refuses while the file is in use.

    The jobs are those of this project, and of each that has a session in the file. Each queue's
    file is renamed to end in .moved, so that no job runs twice. Sessions are named after their
    project's folder, so its workers need it at the same path.
    """
    import asyncio

    from ..host.cluster import moving
    from ..host.cluster.host import shared_journal
    from ..journal.opening import usual_place
    from .assembly import Flags

    flags = Flags.of(**given, settings_only=True)
    journal = shared_journal(flags.journal_place())
    source = (file or Path(usual_place())).expanduser()
    moved = asyncio.run(moving.move(source, journal, [flags.config.root]))
    lines = [f"Moved to {journal.name}:"]
    lines += [f"  {table}: {count:,}" for table, count in moved.rows.items() if count]
    for name, count in moved.jobs.items():
        lines.append(f"  jobs: {count:,}, for `norma worker --workspace {name}`")
    lines.append(f"{source} still has a copy. Point every program at the database from now on.")
    click.echo("\n".join(map(printable, lines)))
