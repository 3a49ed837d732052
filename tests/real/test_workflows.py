"""examples/workflow as a job on real PostgreSQL and Temporal, with another worker for each part."""

import asyncio
import importlib
from pathlib import Path

import pytest

from norma.host.cluster import Cluster
from norma.testing import Scripted

pytestmark = pytest.mark.real


async def test_it_moves_between_workers(postgres, temporal, tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(Path(__file__).parents[2] / "examples/workflow")
    invoices = importlib.import_module("invoices")
    model = Scripted(*["Fine."] * 3)
    office = invoices.Office(model, tmp_path / "bank", "2s")
    where = {"journal": postgres, "temporal": temporal, "root": tmp_path}

    async def worked_until(said):
        async with Cluster(workflows=[invoices.settle], **where) as worker:
            worker.lifecycle.on("before", "run_guest", give_the_office)
            while said not in (now := await front.jobs.get(job.id)).error + now.text:
                assert now.status != "failed", now.error
                await asyncio.sleep(0.05)
            return now

    def give_the_office(boundary):
        boundary.state.context = office

    async with Cluster(concurrency=0, **where) as front:
        job = await front.start(invoices.settle, invoices.Invoice(7, "Two chairs.", 90))
        await worked_until("waits for the event 'decision'")
        assert await front.send_event(job, "decision", invoices.Decision(True, "ana"))
        await worked_until("sleeps until")
        assert (await worked_until("Paid $90")).starts == 3
    assert (len(model.requests), len(office.bank.read_text().splitlines())) == (3, 1)
