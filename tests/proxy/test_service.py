"""The proxy as a team's service: its keys, its reports, its webhook and its end."""

import asyncio
import json
import signal

import aiohttp
import pytest
from provider import Provider, Raw, Reply, Status
from proxy.biller import KEYS
from proxy.capping import CHAT, GEMINI, RESPONSES
from proxy.team import ask, key_with_budget, norma, service, until

pytestmark = pytest.mark.slow


@pytest.fixture
def journal(tmp_path):
    return str(tmp_path / "team.db")


@pytest.fixture
async def http():
    async with aiohttp.ClientSession() as session:
        yield session


async def test_a_key_gets_its_own_budget_models_and_things_only(biller, journal, http, tmp_path):
    ben = await key_with_budget(journal, "ben", 5)
    assert "no budget ana" in norma(journal, "keys", "add", "ana", "--budget", "ana").stderr
    norma(journal, "budget", "set", "ana", "--cost", "1")
    ana = norma(journal, "keys", "add", "ana", "--budget", "ana", "--model", "gpt-*").stdout.strip()
    with service(journal, biller, tmp_path / "log") as copy:
        assert copy.url.startswith("http://127.0.0.1:")
        for wrong in ("", ana[:-1], KEYS["OPENAI_API_KEY"]):
            assert (await ask(http, copy, wrong, CHAT))[0] == 401
        assert (await ask(http, copy, ana))[0] == (await ask(http, copy, ana, GEMINI))[0] == 403
        assert not biller.requests

        headers = {"User-Agent": "codex_exec/1.0", "OpenAI-Project": "a-richer-one"}
        assert (await ask(http, copy, ana, RESPONSES, headers))[0] == 200
        [sent] = biller.headers
        assert sent["Authorization"] == f"Bearer {KEYS['OPENAI_API_KEY']}"
        assert "richer" not in str(sent) and ana not in str(sent)
        stored = {"previous_response_id": "resp_1", "headers": headers}
        assert (await ask(http, copy, ben, RESPONSES, **stored))[0] == 404
        count = {"url": f"{copy.url}{RESPONSES}/input_tokens", "headers": {"api-key": ben}}
        counted = {"model": "gpt-5", "previous_response_id": "resp_1"}
        async with http.post(**count, json=counted) as reply:
            assert reply.status == 404 and "this key has made nothing" in await reply.text()
        assert (await ask(http, copy, ana, CHAT, model="m\nnorma: a line of the log"))[0] == 400
        for path, status in (("responses/resp_1", 404), ("files", 403), ("files/f/content", 404)):
            async with http.get(f"{copy.url}/openai/v1/{path}", headers={"api-key": ben}) as reply:
                assert reply.status == status and "norma:" in await reply.text()
        assert (await ask(http, copy, ana, RESPONSES, **stored))[0] == 200
        anas_bill = biller.bill
        assert (await ask(http, copy, ben, headers={"X-Norma-Program": "nightly"}))[0] == 200

        assert norma(journal, "keys", "revoke", "ana").returncode == 0
        assert (await ask(http, copy, ana, CHAT))[0] == 401 and len(biller.requests) == 3
    report = norma(journal, "cost", "--by", "budget", "--by", "key", "--by", "program", "--json")
    rows = json.loads(report.stdout)["rows"]
    assert {(row["budget"], row["key"], row["program"]): row["cost"] for row in rows} == {
        ("ana", "ana", "codex_exec"): anas_bill / 1e6,
        ("ben", "ben", "nightly"): (biller.bill - anas_bill) / 1e6,
    }
    assert "it was revoked" in norma(journal, "keys", "list").stdout
    written = b"".join(each.read_bytes() for each in tmp_path.iterdir() if each.is_file())
    assert ana.encode() not in written and b"dummy-real" not in written


def test_a_setting_that_cannot_work_is_named(biller, journal, monkeypatch):
    monkeypatch.setenv("OPENAI_BASE_URL", biller.url)
    taken = biller.url.rpartition(":")[2]
    for flags, why in (
        (["--port", taken], f"cannot listen on port {taken}"),
        (["--host", "no..such"], "cannot listen on port 8788 of 'no..such'"),
        (["--host", ""], "--host is empty"),
        (["--drain", "nan"], "take a number"),
        (["--webhook", "hooks.invalid/its-secret"], "the webhook is no URL"),
    ):
        done = norma(journal, "proxy", *flags)
        assert done.returncode == 2 and why in done.stderr and "its-secret" not in done.stderr


async def test_a_reply_that_bills_more_than_was_held_suspends_its_key(
    biller, journal, http, tmp_path
):
    key = await key_with_budget(journal, "ana", 5)
    with service(journal, biller, log := tmp_path / "log") as copy:
        biller.hidden_input = 50_000
        assert (await ask(http, copy, key, max_tokens=5))[0] == 200
        status, text = await ask(http, copy, key, headers={"User-Agent": "another"})
        assert status == 403 and "suspended" in text and "suspended" in log.read_text()
        assert norma(journal, "keys", "resume", "ana").returncode == 0
        assert (await ask(http, copy, key))[0] == 200


async def test_a_webhook_is_told_once_of_each_share(biller, journal, http, tmp_path):
    await key_with_budget(journal, "team", 0.2)
    key = await key_with_budget(journal, "team/ana", 0.1)
    biller.answer = Reply("Hello.", tokens=500)
    with Provider() as hook:
        hook.script(Status(503))
        hook.answer = Raw([b"ok"])
        flags = ["--webhook", f"{hook.url}/secret", "--alert-at", "40", "--alert-at", "100"]
        with service(journal, biller, tmp_path / "log", *flags) as copy:
            replies = await asyncio.gather(
                *(ask(http, copy, key, max_tokens=500) for _ in range(30))
            )
            assert {status for status, _ in replies} == {200, 402}
            await until(lambda: len(hook.requests) == 4)
            copy.terminate()
            await until(lambda: copy.poll() is not None)
    told = sorted((each["budget"], each["share"]) for each in hook.requests[1:])
    assert told == [("team", 0.4), ("team/ana", 0.4), ("team/ana", 1)]
    assert 80_000 < biller.bill <= 100_000


async def test_sigterm_lets_requests_in_flight_finish(biller, journal, http, tmp_path):
    key = await key_with_budget(journal, "ana", 5)
    with service(journal, biller, log := tmp_path / "log") as copy:
        async with http.get(f"{copy.url}/health") as reply:
            assert reply.status == 200
        biller.script(Reply("Hello.", then="hang"), Reply("Hello.", delay=0.5))
        endless = asyncio.create_task(ask(http, copy, key, stream=True))
        await until(biller.seen.is_set)
        brief = asyncio.create_task(ask(http, copy, key, stream=True))
        await until(lambda: len(biller.requests) == 2)
        copy.send_signal(signal.SIGTERM)
        await until(lambda: "stopping" in log.read_text())
        async with http.get(f"{copy.url}/health") as reply:
            assert reply.status == 503
        assert (await ask(http, copy, key))[0] == 503 and "message_stop" in (await brief)[1]
        copy.send_signal(signal.SIGTERM)
        with pytest.raises(aiohttp.ClientPayloadError):
            await endless
        assert await asyncio.to_thread(copy.wait) == 0
    [budget] = json.loads(norma(journal, "budget", "list", "--json").stdout)
    assert budget["held"] == 0 < budget["up_to"] < budget["spent"]
