"""`embed`: order, limits, money and the journal, with the vendors' SDKs as judges."""

import asyncio
import json

import pytest
from models.embedder import EmbeddingServer, count, texts_in, vector
from models.wires import KEY, Turn
from provider import Status

from norma import (
    Agent,
    Budget,
    Model,
    ModelError,
    Money,
    OverBudget,
    Pool,
    Price,
    SetupError,
    embed,
    tool,
)
from norma.journal.facts import Settled
from norma.journal.opening import open_journal
from norma.testing import Scripted

DOLLAR = Price(input=1, output=0)
SMALL = "text-embedding-3-small"
TEXTS = ["Tea.", "Café au lait 😀", "Water"]


@pytest.fixture
def server():
    with EmbeddingServer() as started:
        yield started


def numbered(how_many, width=0):
    return [f"text {number}".ljust(width, ".") for number in range(how_many)]


@pytest.mark.parametrize(
    ("route", "name", "sizes"),
    [
        ("openai", SMALL, [2048, 2]),
        ("azure", SMALL, [2048, 2]),
        ("llamacpp", "bge", [128, 2]),
        ("ollama", "nomic-embed-text", [128, 2]),
        ("gemini", "gemini-embedding-2", [100, 2]),
        ("vertex", "gemini-embedding-001", [100, 1]),
        ("vertex", "text-embedding-005", [250, 2]),
        ("bedrock", "amazon.titan-embed-text-v2:0", [1, 1, 1]),
        ("bedrock", "cohere.embed-english-v3", [96, 2]),
        ("bedrock", "us.cohere.embed-v4:0", [96, 2]),
        ("bedrock", "amazon.nova-2-multimodal-embeddings-v1:0", [1, 1]),
    ],
)
async def test_texts_are_split_to_the_limit_and_come_back_in_order(server, route, name, sizes):
    texts = numbered(sum(sizes))
    with Budget(cost="$1") as scope:
        vectors = await embed(server.model(route, name, price=DOLLAR), iter(texts))
    assert vectors == list(map(vector, texts))
    assert sorted(map(len, map(texts_in, server.requests)), reverse=True) == sizes
    assert (scope.spent, scope.unconfirmed) == (Money(count(texts)), 0)


async def test_a_request_never_holds_more_tokens_than_the_provider_takes(server):
    await embed(server.model("vertex", "text-embedding-005"), ["é" * 3000] * 7)
    assert sorted(map(len, map(texts_in, server.requests))) == [1, 3, 3]


async def test_one_text_gives_one_vector_and_none_sends_nothing(server):
    model = server.model("openai", SMALL)
    assert await embed(model, []) == [] == server.requests
    assert await embed(model, "Tea.", dimensions=2) == vector("Tea.", 2)


@pytest.mark.parametrize(
    ("route", "name", "dollars"),
    [
        ("openai", SMALL, 0.02),
        ("gemini", "gemini-embedding-001", 0.15),
        ("vertex", "gemini-embedding-2", 0.2),
        ("bedrock", "amazon.titan-embed-text-v2:0", 0.02),
    ],
)
def test_prices_are_listed(server, route, name, dollars):
    price = server.model(route, name, price=None).price
    assert (price.input, price.output) == (dollars, 0)


async def test_an_unknown_price_is_refused_under_a_cap(server):
    with pytest.raises(SetupError, match="price="):
        await embed(server.model("openai", "mine", price=None), TEXTS, budget=Budget(cost="$1"))
    assert not server.requests


async def test_a_cap_is_used_up_never_passed_and_what_was_paid_for_is_kept(server):
    texts = numbered(200, width=100)
    with Budget(cost=0.003) as scope, pytest.raises(OverBudget, match="of 200 texts") as caught:
        await embed(server.model("openai", SMALL, price=DOLLAR), texts)
    paid = {text for text, v in zip(texts, caught.value.result.output, strict=True) if v}
    assert 2800 < server.billed == scope.spent.micros == count(paid) <= 3000
    assert caught.value.result.output == [vector(t) if t in paid else None for t in texts]


async def test_a_server_that_takes_fewer_texts_is_sent_fewer(server):
    server.most_texts = 32
    texts = numbered(1000)
    assert await embed(server.model("vllm", "bge"), texts) == list(map(vector, texts))
    assert len(server.requests) <= 32 + 8
    assert server.billed == count(texts)


async def test_a_text_that_is_too_long_is_named(server):
    texts = [*numbered(5), "x" * 10_001, "last"]
    with pytest.raises(ModelError, match=r"text 5, of 10,001 characters\); cut it"):
        await embed(server.model("openai", SMALL), texts)


async def test_refusals_are_retried_and_free_and_a_pool_is_kept_to(server):
    server.script(Status(429, "slow down", {"Retry-After-Ms": "1"}), Status(500))
    pool = Pool(1)
    model = server.model("bedrock", "amazon.titan-embed-text-v1", price=DOLLAR, pool=pool)
    with Budget() as scope:
        async with pool:
            work = asyncio.create_task(embed(model, TEXTS))
            while pool.queued < 3:
                await asyncio.sleep(0)
            assert not server.requests
        assert await work == list(map(vector, TEXTS))
    assert (len(server.requests), scope.spent) == (5, Money(count(TEXTS)))


@pytest.mark.parametrize(
    "reply",
    [
        {"data": [{"embedding": [1.0]}]},
        {"data": [{"embedding": [None]}] * 3},
        {"data": [{"embedding": []}] * 3},
        {"data": [{"embedding": [1.0], "index": index} for index in (0, 1, 1)]},
        {"data": [{"embedding": [1.0] * size} for size in (1, 2, 1)]},
        {"hello": 1},
    ],
)
async def test_a_wrong_reply_is_no_result_and_counts_as_up_to(server, reply):
    server.script(reply)
    with Budget() as scope, pytest.raises(ModelError) as caught:
        await embed(server.model("vllm", "bge", price=DOLLAR, retries=0), TEXTS)
    assert caught.value.result.output == [None] * 3
    assert scope.unconfirmed == scope.spent >= Money(server.billed)


async def test_dimensions_that_a_server_ignores_are_an_error(server):
    with pytest.raises(ModelError, match="4 dimensions, and not 8"):
        await embed(server.model("llamacpp", "bge"), TEXTS, dimensions=8)
    assert len(server.requests) == 1


async def test_a_fallback_is_never_used(server):
    server.script(Status(401))
    with pytest.raises(ModelError, match="check the key"):
        await embed(server.model("openai", SMALL, fallback=server.model("ollama")), TEXTS)
    assert len(server.requests) == 1


async def test_a_cancel_counts_the_request_in_flight(server):
    server.steps.append("hang")
    with Budget(cost="$1") as scope:
        work = asyncio.create_task(embed(server.model("openai", SMALL, price=DOLLAR), TEXTS))
        await asyncio.to_thread(server.seen.wait)
        work.cancel()
        with pytest.raises(asyncio.CancelledError):
            await work
    assert scope.unconfirmed == scope.spent >= Money(server.billed)


@pytest.mark.parametrize(
    ("texts", "says"),
    [(["a", " \n"], "text 1 is blank"), (["a", None], "text 1 is NoneType"), ({"a"}, "not set")],
)
async def test_bad_texts_are_named_before_anything_is_sent(server, texts, says):
    with pytest.raises(SetupError, match=says):
        await embed(server.model("openai", SMALL), texts)
    assert not server.requests


async def test_a_model_without_embeddings_says_so(server):
    for model in (server.model("anthropic"), Scripted(), Model("bedrock:amazon.nova-pro-v1:0")):
        with pytest.raises(SetupError, match="makes no embeddings"):
            await embed(model, TEXTS)


async def test_the_spend_is_in_the_journal_and_the_texts_are_not(server, tmp_path):
    model = server.model("openai", SMALL, price=DOLLAR)
    journal = open_journal(tmp_path / "runs.db")

    @tool(read_only=True)
    async def search() -> str:
        """Search."""
        return str(len(await embed(model, TEXTS)))

    server.script(Turn(calls=[("search", {})]))
    server.steps.extend([None, Turn("Three.")])
    chat = server.model(price=Price(0, 0))
    inside = await Agent(chat, tools=[search], journal=journal).run("Go.")
    assert inside.cost == Money(count(TEXTS))
    await embed(model, TEXTS, journal=journal)
    sessions = await journal.sessions()
    assert len(sessions) == 2
    for session in sessions:
        facts = [fact for _, fact in await journal.read(session.id)]
        assert sum(fact.cost for fact in facts if isinstance(fact, Settled)) == count(TEXTS)
        assert "Water" not in repr(facts)


def same_as_the_sdks(server):
    assert server.paths[0] == server.paths[1]
    assert server.requests[0] == server.requests[1]


@pytest.mark.slow
async def test_openai_sends_and_reads_the_same(server):
    import openai

    ours = await embed(server.model("openai", SMALL), TEXTS, dimensions=3)
    async with openai.AsyncOpenAI(api_key=KEY, base_url=f"{server.url}/v1") as client:
        theirs = await client.embeddings.create(model=SMALL, input=TEXTS, dimensions=3)
    same_as_the_sdks(server)
    assert ours == [each.embedding for each in sorted(theirs.data, key=lambda each: each.index)]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("route", "name", "texts"),
    [
        ("gemini", "gemini-embedding-001", TEXTS),
        ("vertex", "gemini-embedding-001", TEXTS),
        ("vertex", "gemini-embedding-001", TEXTS[:1]),
        ("vertex", "text-embedding-005", TEXTS),
    ],
)
async def test_google_sends_and_reads_the_same(server, route, name, texts):
    from google import genai
    from google.oauth2.credentials import Credentials

    ours = await embed(server.model(route, name), texts, query=True, dimensions=4)
    config = {"task_type": "RETRIEVAL_QUERY", "output_dimensionality": 4}
    account = {"api_key": KEY}
    http = {"base_url": server.url, "api_version": "v1beta"}
    if route == "vertex":
        config["auto_truncate"] = False
        http["api_version"] = "v1"
        account = {"vertexai": True, "project": "demo", "location": "global"}
        account["credentials"] = Credentials(KEY)
    with genai.Client(**account, http_options=http) as client:
        theirs = client.models.embed_content(model=name, contents=texts, config=config)
    same_as_the_sdks(server)
    assert ours == [each.values for each in theirs.embeddings]


@pytest.mark.slow
async def test_botocore_sends_and_reads_the_same(server):
    from urllib.parse import unquote

    from botocore.session import Session

    name = "amazon.titan-embed-text-v2:0"
    ours = await embed(server.model("bedrock", name), "Tea.")
    client = Session().create_client(
        "bedrock-runtime",
        region_name="us-east-1",
        endpoint_url=server.url,
        aws_access_key_id="dummy",
        aws_secret_access_key="dummy",
    )
    theirs = client.invoke_model(modelId=name, body=json.dumps({"inputText": "Tea."}))
    assert ours == json.load(theirs["body"])["embedding"]
    client.close()
    server.paths[:] = map(unquote, server.paths)
    same_as_the_sdks(server)
