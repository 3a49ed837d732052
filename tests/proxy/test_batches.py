"""Files and batches, sent through the proxy by the providers' own clients."""

import io
import json

import pytest
from batch_provider import BatchProvider
from proxy.biller import KEYS
from proxy.capping import LISTED, RESPONSES, capped

pytestmark = pytest.mark.slow


@pytest.fixture
def server():
    with BatchProvider() as started:
        urls = {"OPENAI_BASE_URL": f"{started.url}/v1", "ANTHROPIC_BASE_URL": started.url}
        started.env = KEYS | urls
        yield started


def openai_client(cap):
    from openai import AsyncOpenAI

    return AsyncOpenAI(api_key=cap.env["OPENAI_API_KEY"], base_url=cap.env["OPENAI_BASE_URL"])


def anthropic_client(cap):
    from anthropic import AsyncAnthropic

    env = cap.env
    return AsyncAnthropic(api_key=env["ANTHROPIC_API_KEY"], base_url=env["ANTHROPIC_BASE_URL"])


def claude_rows(count, **more):
    usual = {"model": "claude-sonnet-5-6", "max_tokens": 1000} | more
    said = ([{"role": "user", "content": f"row {n}"}] for n in range(count))
    return [{"custom_id": str(n), "params": usual | {"messages": m}} for n, m in enumerate(said)]


async def test_anthropics_batch_is_held_until_it_ends_and_costs_half(server):
    from anthropic import APIStatusError

    server.fate = lambda row, turn, tries: "expired" if row == 0 else "ok"
    async with capped(server, 0.1, LISTED) as cap, anthropic_client(cap) as client:
        batches = client.messages.batches
        for rows, words in (
            (claude_rows(50), "could cost"),
            (claude_rows(1, speed="fast"), "speed"),
            (claude_rows(1) * 2, "custom_id"),
        ):
            with pytest.raises(APIStatusError, match=words):
                await batches.create(requests=rows)
        batch = await batches.create(requests=claude_rows(5))
        assert cap.scope.held.micros > 25_000 and len(server.jobs) == 1
        while (await batches.retrieve(batch.id)).processing_status != "ended":
            pass
        assert cap.spend.counted == server.bill(1, 5) == 1200 and not cap.scope.held
        assert len([row async for row in await batches.results(batch.id)]) == 5


async def test_openais_batch_gets_output_limits_that_fit(server):
    bodies = [{"model": "gpt-6.2-sol", "input": f"row {n}"} for n in range(4)]
    bodies[0]["max_output_tokens"] = 100
    lines = [
        json.dumps({"custom_id": str(n), "method": "POST", "url": "/v1/responses", "body": body})
        for n, body in enumerate(bodies)
    ]
    async with capped(server, 0.1, LISTED) as cap, openai_client(cap) as client:
        file = ("rows.jsonl", "\r\n".join([*lines, ""]).encode())
        made = await client.files.create(file=file, purpose="batch")
        options = {
            "endpoint": "/v1/responses",
            "completion_window": "24h",
            "metadata": {"norma": "a"},
        }
        batch = await client.batches.create(input_file_id=made.id, **options)
        limits = [row["max_output_tokens"] for row in server.jobs[batch.id].rows.values()]
        assert limits[0] == 100 and 10_000 < sum(limits) < 20_000
        while (await client.batches.retrieve(batch.id)).status != "completed":
            pass
        assert cap.spend.counted == server.bill(1, 5) and not cap.spend.up_to


async def test_a_batch_that_outlives_its_program_counts_in_full(server):
    server.is_stalled = True
    async with capped(server, 0.1, LISTED) as cap, anthropic_client(cap) as client:
        await client.messages.batches.create(requests=claude_rows(5))
        held = cap.scope.held
    assert cap.spend.up_to == cap.scope.spent == held and not cap.spend.open


async def test_an_uploaded_image_is_held_by_its_pixels(server):
    from PIL import Image

    Image.new("1", (64, 64)).save(image := io.BytesIO(), "PNG")
    async with capped(server, 0.5, LISTED) as cap, openai_client(cap) as client:
        for name, status in (("a.png", 401), ("a.docx", 402)):
            made = await client.files.create(file=(name, image.getvalue()), purpose="vision")
            said = [{"role": "user", "content": [{"type": "input_image", "file_id": made.id}]}]
            # It carries no key, so a 401 shows that the ask was sent.
            assert (await cap.post(RESPONSES, {"model": "gpt-6.2-sol", "input": said}))[0] == status
