"""Store a cluster's jobs, with the installed release, for later releases to open.

    python tests/stored/make_cluster.py tests/stored/VERSION postgresql://... TEMPORAL_ADDRESS

As for `make.py`, it works in /srv/shop, which must not exist yet, and the database must be empty.
"""

import asyncio
import sys
from pathlib import Path

from make import PRICE, ROOT, dump

from norma.host.cluster import Cluster
from norma.testing import Scripted, call


async def jobs(url, temporal):
    model = Scripted("Hello.", call("Write", file_path="a.txt", content="a"), price=PRICE)
    async with Cluster(model, root=ROOT, journal=url, temporal=temporal) as host:
        await host.jobs.wait((await host.submit("Greet.")).id)
        await host.jobs.wait((await host.submit("Write.", session="s")).id)
        await host.submit("Then this.", session="s")
    host.journal.close()


if __name__ == "__main__":
    out, url, temporal = sys.argv[1:]
    ROOT.mkdir(parents=True)
    asyncio.run(jobs(url, temporal))
    dump(url, Path(out, "cluster.sql"))
