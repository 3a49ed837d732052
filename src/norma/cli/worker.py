"""`norma worker`."""

from __future__ import annotations

from typing import Any

import click

from .options import agent_options, grace_option


@click.command()
@click.option("--workspace", metavar="URL|PATH", help="The queue's URL or path. [default: .]")
@click.option("--temporal", metavar="HOST:PORT", help="[default: TEMPORAL_ADDRESS]")
@click.option(
    "-j",
    "--jobs",
    type=click.IntRange(0),
    default=2,
    help="Jobs at once; 0 only takes commands. [default: 2]",
)
@grace_option
@click.option("--health", metavar="[HOST:]PORT", help="Answer GET /health and /live there.")
@click.option("--replace-terms", is_flag=True, help="Make its budget and rules the queue's.")
@agent_options
def worker(jobs: int, health: str | None, **given: Any) -> None:
    """Work a workspace's jobs, together with the workers on other machines.

    --journal names their PostgreSQL. The first worker's budget and rules become the queue's, and
    bind all the others. Unless a mode is set, files in the workspace may be changed, and all else
    waits for approval or needs an allow rule.

    It exits at once if a server, the namespace, a named budget or its git workspace cannot be used.
    After SIGTERM it drains, and exits with 0. --health listens on loopback unless you name a host,
    and takes no token. Its log goes to standard error, with tracebacks under `norma --debug`.
    """
    import asyncio
    import logging
    from contextlib import AsyncExitStack

    from ..host.cluster import Cluster
    from ..host.cluster.health import listening_socket, serving_health
    from .assembly import Flags
    from .serving import log_jobs, start_log, until_drained

    own = {name: given.pop(name) for name in ("workspace", "temporal", "grace", "replace_terms")}
    flags = Flags.of(**given)
    host = Cluster(flags.make_model(), concurrency=jobs, **own, **flags.host_settings())
    # Before it opens, as it then takes jobs and sets the queue's terms.
    listener = listening_socket(health) if health else None
    start_log(host.id)
    log_jobs(host)
    log = logging.getLogger("norma")

    async def work() -> None:
        async with AsyncExitStack() as stack:
            if listener:
                await stack.enter_async_context(serving_health(host, listener))
                log.info("Its health is on port %d.", listener.getsockname()[1])
            log.info("Working on %s.", own["workspace"] or host.root)
            await asyncio.Future()

    until_drained(host, work)
