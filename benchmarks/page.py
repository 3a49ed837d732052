"""The inspector at size, in headless Chromium: `python benchmarks/page.py`."""

import asyncio
import statistics
import sys
import tempfile
import time
from pathlib import Path

import aiohttp

from norma.journal.store import open_journal
from norma.web.server import serving

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))
from web import browser, samples

PAINTED = "new Promise(done => requestAnimationFrame(() => setTimeout(done)))"


async def timed(label, work, tries=3):
    """The server runs in this process, so the CPU time is mostly its own."""
    times = []
    for _ in range(tries):
        start, cpu = time.perf_counter(), time.process_time()
        await work()
        times.append((time.perf_counter() - start, time.process_time() - cpu))
    elapsed, cpu = (1000 * statistics.median(each) for each in zip(*times, strict=True))
    print(f"{label:44}{elapsed:8,.0f} ms{cpu:8,.0f} ms of server CPU")


async def measure(site, page, http):
    def opening(path):
        async def work():
            assert (await page.goto(site.url + path)).ok
            await page.evaluate(PAINTED)

        return work

    def getting(path, status=200, **headers):
        async def work():
            async with http.get(site.url + path, headers=headers) as got:
                assert got.status == status
                await got.read()

        return work

    await timed("open a 50-turn session", opening("session?id=50"))
    await timed("open a 5,000-turn session", opening("session?id=5000"))
    version = await page.get_attribute("main", "data-version")
    await timed("open what its last ask sent", opening("step?id=5000&n=9999"))
    await timed("open the spend of 5,050 asks", opening("spend"))
    await page.goto("about:blank")
    unchanged = getting("session?id=5000", 204, **{"Norma-Version": version})
    await timed("ask whether it has changed", unchanged)
    await timed("export it", getting("export?id=5000"), tries=1)


async def main(folder):
    file = folder / "journal.db"
    for turns in (50, 5000):
        await samples.long(file, folder, turns, str(turns))
    async with (
        serving(open_journal(file), str(folder)) as site,
        browser.tab() as page,
        aiohttp.ClientSession() as http,
    ):
        await measure(site, page, http)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        asyncio.run(main(Path(folder)))
