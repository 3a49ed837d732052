"""`map(batch=True)`, against a loopback server with each vendor's batch API."""

import asyncio
import json
import re
import subprocess
import sys

import batch_job
import pytest
from batch_job import hurry, mapped
from batch_provider import BatchProvider
from models.test_sdks import fits

from norma import Agent, Budget, Model, OverBudget, Price, SetupError
from norma.budgets.named import states
from norma.gateway import batched
from norma.journal.facts import Asked
from norma.journal.opening import open_journal
from norma.journal.spending import spending
from norma.models.batching.vendors import AnthropicBatches

pytestmark = pytest.mark.slow

CLAUDE, GPT, CHAT, GEMINI = MODELS = (
    "anthropic:claude-sonnet-5-6",
    "openai-responses:gpt-6.2-sol",
    "openai-chat:gpt-6.2-sol",
    "gemini:gemini-3.8-flash",
)
each_vendor = pytest.mark.parametrize("name", [CLAUDE, GPT, GEMINI])


@pytest.fixture
def server(monkeypatch):
    hurry(monkeypatch.setattr, 0.02)
    with BatchProvider() as started:
        yield started


@pytest.fixture
def journal(tmp_path):
    return str(tmp_path / "journal.db")


def model_at(server, name=CLAUDE, **options):
    url = f"{server.url}/v1" if name.startswith("openai") else server.url
    return Model(name, base_url=url, api_key="dummy", **options)


def half_price_bill(server, model):
    return server.bill(model.price.input / 2, model.price.output / 2)


async def found(model, journal, rows, cap=1, **options):
    items = [item async for item in mapped(model, journal, rows, cap, **options)]
    assert sorted(item.input for item in items) == sorted(rows)
    return {item.input: item.error or item.output.found for item in items}


def seen(rows):
    return {row: f"seen-{row}" for row in rows}


async def total(journal):
    return (await spending(open_journal(journal), []))[1]


async def interrupted(server, model, journal, rows, cap=1):
    """Start, and cancel once the first batch is being waited for."""
    server.is_stalled = True
    task = asyncio.create_task(found(model, journal, rows, cap))
    while not (task.done() or any(job.polls for job in list(server.jobs.values()))):
        await asyncio.sleep(0.01)
    task.cancel()
    with pytest.raises(asyncio.CancelledError):
        await task
    server.is_stalled = False


@pytest.mark.parametrize("name", MODELS)
async def test_each_turn_is_one_batch_at_half_price(server, journal, name):
    model = model_at(server, name)
    assert await found(model, journal, range(12)) == seen(range(12))
    sizes = [len(job.rows) for job in server.jobs.values()]
    assert (sizes[0], sum(sizes)) == (12, 24)
    spent = await total(journal)
    assert (spent.cost, spent.up_to) == (half_price_bill(server, model), 0)
    assert spent.saved_on_rates == spent.cost
    asks = [each.entry.fact async for each in open_journal(journal).scan(["asked"])]
    assert {(type(ask), ask.batched) for ask in asks} == {(Asked, True)}


async def test_anthropics_types_take_the_requests(server):
    from anthropic.types.messages import BatchCreateParams, MessageBatchIndividualResponse
    from anthropic.types.messages.batch_create_params import Request

    await found(model_at(server), None, range(2))
    assert all(fits(body, BatchCreateParams) for body in server.bodies)
    request = server.bodies[-1]["requests"][0]
    assert "cache_control" in request["params"]["tools"][-1]
    assert "cache_control" not in json.dumps(request["params"]["messages"])
    assert re.fullmatch(r"[\w-]{1,64}", request["custom_id"], re.ASCII)
    assert not fits(request | {"params": request["params"] | {"stream": True}}, Request)
    api = AnthropicBatches(model_at(server).route)
    for line in await api.get_lines("/v1/messages/batches/batch0/results"):
        MessageBatchIndividualResponse.model_validate(line)


@pytest.mark.parametrize("name", [GPT, CHAT])
async def test_openais_types_take_the_requests(server, name):
    from openai.types import BatchCreateParams
    from openai.types.chat.completion_create_params import CompletionCreateParamsNonStreaming
    from openai.types.responses.response_create_params import ResponseCreateParamsNonStreaming

    kind = ResponseCreateParamsNonStreaming if name == GPT else CompletionCreateParamsNonStreaming
    await found(model_at(server, name), None, range(2))
    assert all(fits(body, BatchCreateParams) for body in server.bodies)
    bodies = [line["body"] for lines in server.files.values() for line in lines]
    assert [fits(body, kind) for body in bodies] == [True] * 4
    assert not fits(bodies[0] | {"stream": True}, kind)


async def test_geminis_sdk_sends_the_same_and_reads_the_same(server):
    from google import genai

    await found(model_at(server, GEMINI), None, [7])
    ours = server.bodies[0]["batch"]
    (row,) = ours["inputConfig"]["requests"]["requests"]
    request = row["request"]
    config = request["generationConfig"] | {
        name: request[name] for name in request.keys() - {"generationConfig", "contents"}
    }
    options = {"base_url": server.url, "api_version": "v1beta"}
    with genai.Client(api_key="dummy", http_options=options) as client:
        client.batches.create(
            model="gemini-3.8-flash",
            src=[{"contents": request["contents"], "metadata": row["metadata"], "config": config}],
            config={"display_name": ours["displayName"]},
        )
        (reply,) = client.batches.get(name="batches/batch0").dest.inlined_responses
    theirs = json.dumps(server.bodies[-1]["batch"])
    assert json.loads(theirs.replace("parameters_json_schema", "parametersJsonSchema")) == ours
    assert (reply.metadata, reply.response.function_calls[0].args) == (row["metadata"], {"n": 7})


@each_vendor
async def test_expired_and_failed_rows_are_free_and_go_again(server, journal, name):
    first = {(1, 1): "expired", (2, 2): "failed", (3, 1): "invalid"}
    server.fate = lambda row, turn, tries: first.get((row, turn), "ok") if tries == 1 else "ok"
    model = model_at(server, name)
    results = await found(model, journal, range(5))
    assert "it invalid" in str(results.pop(3))
    assert results == seen([0, 1, 2, 4])
    assert [key for key, tries in sorted(server.tries.items()) if tries > 1] == [(1, 1), (2, 2)]
    spent = await total(journal)
    assert (spent.cost, spent.up_to) == (half_price_bill(server, model), 0)


@each_vendor
async def test_a_batch_whose_acceptance_was_lost_is_found(server, journal, name):
    def lose_among_others(job):
        if job.id != "batch0":
            return None
        for other in range(3):
            server.add("other", {f"{other}-{n}": {"messages": "row 99"} for n in range(4)})
        server.jobs = {"batch1": server.jobs["batch1"]} | server.jobs  # One of them is older.
        return 502

    server.on_create = lose_among_others
    assert await found(model_at(server, name), journal, range(4)) == seen(range(4))
    assert {tries for (row, _), tries in server.tries.items() if row != 99} == {1}


@each_vendor
async def test_a_restart_collects_under_a_cap_that_its_holds_had_filled(server, journal, name):
    model = model_at(server, name)
    cap = model.price.output * 0.004
    await interrupted(server, model, journal, range(12), cap)
    assert len(server.jobs["batch0"].rows) < 12
    assert (await total(journal)).up_to > cap * 0.7e6
    assert await found(model, journal, range(12), cap) == seen(range(12))
    assert set(server.tries.values()) == {1}
    spent = await total(journal)
    assert (spent.cost, spent.up_to) == (half_price_bill(server, model), 0)


async def test_new_asks_wait_for_the_holds_of_an_earlier_start(server, journal):
    model = model_at(server, max_tokens=20_000)
    cap = model.price.output / 2 * 0.02 * 3.5  # It holds three asks, and not four.
    await interrupted(server, model, journal, range(3), cap)

    async def rows():
        yield 0
        await asyncio.sleep(0.3)
        yield 1
        yield 2

    items = mapped(model, journal, rows(), cap * 0.7)  # Now only two fit.
    assert {item.input: item.output.found async for item in items} == seen(range(3))


async def test_the_hold_of_a_row_that_is_left_out_counts_in_full(server, journal, monkeypatch):
    monkeypatch.setattr(batched, "CLAIMED_WITHIN", 0.05)
    await interrupted(server, model_at(server), journal, range(3))
    assert await found(model_at(server), journal, range(2)) == seen(range(2))
    assert (await total(journal)).up_to > 0


async def test_a_named_budget_is_held_sparingly_and_survives_a_restart(server, journal):
    team = Budget(name="team", cost=100)
    await interrupted(server, model_at(server), journal, range(3), team)
    assert all(4096 <= body["max_tokens"] < 8192 for body in server.jobs["batch0"].rows.values())
    [stopped] = await states(open_journal(journal))
    assert stopped.spent == stopped.unconfirmed > 0
    for _ in range(2):
        assert await found(model_at(server), journal, range(3), team) == seen(range(3))
        await assert_true_cost(server, journal)
    assert set(server.tries.values()) == {1}


async def assert_true_cost(server, journal):
    [state] = await states(open_journal(journal))
    amounts = [each.micros for each in (state.spent, state.unconfirmed, state.held)]
    assert amounts == [half_price_bill(server, model_at(server)), 0, 0]


async def test_one_request_goes_ahead_to_write_a_long_system_prompt(server):
    agent = Agent(model_at(server), system="Some rules. " * 400, tools=[batch_job.look])
    items = [item async for item in agent.map(range(5), prompt="row {}".format, batch=True)]
    assert [item.error for item in items] == [None] * 5
    first, *later = [list(job.rows.values()) for job in server.jobs.values()]
    assert [body["system"][0]["cache_control"].get("ttl") for body in first] == ["1h"]
    assert sum(map(len, later)) == 9 and '"ttl"' not in json.dumps(later)


async def test_a_batch_that_cannot_be_read_is_not_sent_again(server, journal):
    server.on_create = lambda job: setattr(server, "refusal", 403)
    results = await found(model_at(server), journal, range(2))
    assert all("batch0 cannot be read" in str(error) for error in results.values())
    server.on_create, server.refusal = lambda job: None, None
    assert await found(model_at(server), journal, range(2)) == seen(range(2))
    assert set(server.tries.values()) == {1}
    assert (await total(journal)).up_to == 0


async def test_a_batch_that_is_gone_counts_in_full_and_goes_again(server, journal):
    await interrupted(server, model_at(server), journal, range(2))
    held = (await total(journal)).up_to
    server.jobs = {"forgotten": server.jobs["batch0"]}
    assert await found(model_at(server), journal, range(2)) == seen(range(2))
    assert (await total(journal)).up_to == held > 0


async def test_a_restart_collects_from_the_fallback_that_was_asked(server, journal):
    server.fate = lambda row, turn, tries: "invalid" if (turn, tries) == (1, 1) else "ok"
    server.on_create = lambda job: setattr(server, "is_stalled", job.id == "batch1")
    model = model_at(server, fallback=model_at(server, GPT))
    task = asyncio.create_task(found(model, journal, [0]))
    while not ("batch1" in server.jobs and server.jobs["batch1"].polls):
        await asyncio.sleep(0.01)
    task.cancel()
    await asyncio.wait([task])
    server.is_stalled = False
    assert await found(model, journal, [0]) == seen([0])
    assert server.tries == {(0, 1): 2, (0, 2): 1}


async def test_killed_twice_it_answers_each_row_once(server, journal, monkeypatch):
    """The first kill comes before it hears the batch's id."""
    model = model_at(server)
    command = [sys.executable, batch_job.__file__, CLAUDE, server.url, journal, "30", "10", "0.05"]
    server.fate = lambda row, turn, tries: "expired" if (row % 7, tries) == (0, 1) else "ok"
    monkeypatch.setenv("BATCH_JOB_BUDGET", "team")
    for _ in range(2):
        with subprocess.Popen(command, stdout=subprocess.DEVNULL) as process:
            server.on_create = lambda job: process.kill()
        assert process.returncode < 0
    server.on_create = lambda job: None
    assert await found(model, journal, range(30), Budget(name="team", cost=10)) == seen(range(30))
    await assert_true_cost(server, journal)
    assert set(server.answered.values()) == {1}
    spent = await total(journal)
    assert (spent.cost, spent.up_to) == (half_price_bill(server, model), 0)


async def test_the_bill_stays_under_a_cap_that_is_too_small(server, journal):
    model = model_at(server, max_tokens=20)
    with pytest.raises(OverBudget):
        await found(model, journal, range(40), cap=0.008)
    assert 0 < half_price_bill(server, model) <= 8000


async def test_requests_are_split_at_the_providers_limit(server, monkeypatch):
    monkeypatch.setattr(AnthropicBatches, "most_rows", 4)
    assert await found(model_at(server), None, range(10)) == seen(range(10))
    assert max(len(job.rows) for job in server.jobs.values()) == 4


@pytest.mark.parametrize("name", ["ollama:qwen", "openrouter:a/b", "vertex:gemini-3.8-flash"])
def test_a_route_with_no_batch_api_is_refused(server, name):
    for model in (model_at(server, name), model_at(server, fallback=model_at(server, name))):
        with pytest.raises(SetupError, match=f"{name} cannot be asked in batches"):
            mapped(model, None, range(2), 1)


async def test_an_address_with_no_batch_api_is_named(server, journal):
    server.refusal = 404
    results = await found(model_at(server), journal, [0])
    assert "may have no batch API" in str(results[0])
    assert (await total(journal)).up_to == 0


async def test_a_cap_needs_a_batch_price(server, journal):
    name = "anthropic:claude-2"
    assert model_at(server, name).price is not None
    results = await found(model_at(server, name), journal, [0])
    assert "no batch price is known" in str(results[0])
    assert not server.jobs
    assert await found(model_at(server, name, price=Price(1, 2)), journal, [0]) == seen([0])
    assert (await total(journal)).cost == server.bill(1, 2)
