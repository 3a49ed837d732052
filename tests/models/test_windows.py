"""Local servers: finding them, learning their window, and input that they drop."""

import pytest
from models.wires import Turn
from provider import Raw, Status

from norma import Agent, Guards, Model, ModelError, Overflow, ask
from norma.models.local import find_local

LONG = "One more line of it. " * 2000
PS = {
    "models": [
        {"name": "big:latest", "context_length": 9},
        {"name": "test:latest", "context_length": 4096},
    ]
}
LLAMA = {
    "data": [
        {"id": "any.gguf", "owned_by": "llamacpp", "meta": {"n_ctx": 4096, "n_ctx_train": 8192}}
    ]
}


@pytest.mark.parametrize(
    ("route", "path", "page"),
    [
        ("ollama", "/api/ps", PS),
        ("llamacpp", "/v1/models", LLAMA),
        ("vllm", "/v1/models", {"data": [{"id": "test", "max_model_len": 4096}]}),
        (
            "lmstudio",
            "/api/v0/models",
            {"data": [{"id": "test", "max_context_length": 9, "loaded_context_length": 4096}]},
        ),
    ],
)
async def test_the_window_is_asked_for_once(server, route, path, page):
    server.answer, server.pages[path] = "Hi.", page
    model = server.model(route, price=None)
    for _ in range(2):
        result = await Agent(model).run("Go.")
    assert (model.window, len(server.visits), result.cost.micros) == (4096, 1, 0)


@pytest.mark.parametrize(
    "page", [Status(500), [], {"data": [1]}, {"data": [{"id": "test", "n_ctx": "x"}]}]
)
async def test_a_server_that_will_not_say_still_answers(server, page):
    server.answer, server.pages["/v1/models"] = "Hi.", page
    model = server.model("vllm")
    assert await ask(model, "Go.") == "Hi." and model.window is None


async def test_ollama_is_given_the_window_and_told_to_drop_nothing(server):
    server.script(Status(400, {"error": "the input length exceeds the context length"}))
    server.pages["/api/ps"] = PS
    with pytest.raises(Overflow, match="window=") as overflow:
        await ask(server.model("ollama", window=32768), LONG)
    body = server.requests[0]
    assert (body["truncate"], body["shift"], body["options"]["num_ctx"]) == (False, False, 32768)
    assert overflow.value.window == 4096


@pytest.mark.parametrize(
    ("route", "prompt", "read", "pages"),
    [
        ("ollama", LONG, 4096, {}),
        ("ollama", "一二三四五六七八九十" * 500, 4096, {"/api/ps": PS}),
        ("ollama", "".join(chr(0x4E00 + n * n % 9973) for n in range(9000)), 2050, {}),
        ("lmstudio", LONG, 3000, {}),
        ("openai-chat", LONG, 2050, {"/api/ps": PS}),
        ("openai-chat", LONG, 4095, {}),
        ("anthropic", LONG, 4096, {}),
    ],
    ids=range(7),
)
async def test_an_answer_to_part_of_a_prompt_is_an_overflow(server, route, prompt, read, pages):
    server.answer, server.pages = Turn("Wrong.", input=read), pages
    with pytest.raises(Overflow, match=f"read only {read:,} tokens") as overflow:
        await ask(server.model(route, base_url=f"{server.url}/v1"), prompt)
    assert overflow.value.result.text == ""
    assert ("OLLAMA_CONTEXT_LENGTH" in str(overflow.value)) == (route == "ollama")


async def test_an_address_from_the_environment_is_watched_too(server, monkeypatch):
    monkeypatch.setenv("OPENAI_BASE_URL", f"{server.url}/v1")
    server.script(Turn("Wrong.", input=2048), Status(404))
    with pytest.raises(Overflow, match="read only 2,048"):
        await ask("openai:test", LONG)
    with pytest.raises(ModelError, match="write openai-chat:"):
        await ask("openai:test", "Go.")


async def test_dropping_the_oldest_turns_is_seen_from_the_count_going_down(server):
    server.script(Turn("Yes.", input=3900), Turn("Wrong.", input=3000))
    session = Agent(server.model("lmstudio"), compaction=False).session()
    await session.run("word " * 3000)
    with pytest.raises(Overflow, match="read only 3,000"):
        await session.run("word " * 300)


async def test_thinking_that_a_template_drops_is_not_truncation(server):
    thought = "".join(f"Step {n}. " for n in range(300))
    server.script(
        Turn("A.", thinking=thought, input=400, step=999),
        Turn("B.", input=1500),
        Turn("C.", input=420),
    )
    session = Agent(server.model("llamacpp")).session()
    assert [(await session.run("Go.")).text for _ in range(3)] == ["A.", "B.", "C."]


async def test_signed_thinking_that_is_dropped_is_not_truncation(server):
    thinker = Turn("A.", thinking="In short.", input=400)
    server.script(thinker, Turn("B.", input=9000), Turn("C.", input=2048))
    session = Agent(server.model("openai-responses")).session()
    assert [(await session.run("Go.")).text for _ in range(3)] == ["A.", "B.", "C."]


async def test_a_low_count_of_a_prompt_that_fits_the_window_is_not_truncation(server):
    server.answer = Turn("Hi.", input=1000)
    server.pages["/v1/models"] = {"data": [{"id": "test", "context_length": 128_000}]}
    assert await ask(server.model(), LONG) == "Hi."


@pytest.mark.parametrize("prompt", ["x" + " " * 50_000, "=" * 50_000], ids=["spaces", "ruler"])
async def test_text_that_takes_few_tokens_is_not_truncation(server, prompt):
    server.answer = Turn("Hi.", input=500)
    assert await ask(server.model("llamacpp"), prompt) == "Hi."


async def test_an_unknown_server_that_reports_too_little_is_warned_of_once(server, caplog):
    server.answer, model = Turn("Hi.", input=1000), server.model()
    assert [await ask(model, LONG) for _ in range(2)] == ["Hi.", "Hi."]
    assert len(caplog.records) == 1 and "read only 1,000 tokens" in caplog.text


@pytest.mark.parametrize("count", [2048, 4096])
async def test_a_constant_count_at_a_usual_window_fails_until_it_is_known_for_one(server, count):
    server.answer = Turn("Hi.", input=count)
    with pytest.raises(Overflow, match="truncation=False"):  # A cut prompt looks the same.
        await ask(server.model(), LONG)
    assert await ask(server.model(guards=Guards(truncation=False)), LONG) == "Hi."
    model = server.model()
    assert [await ask(model, prompt) for prompt in ("Go.", LONG)] == ["Hi.", "Hi."]


async def test_an_empty_stream_for_a_long_prompt_is_an_overflow(server):
    server.answer = Raw([])
    server.pages["/api/v0/models"] = {"data": [{"id": "test", "loaded_context_length": 4096}]}
    with pytest.raises(Overflow, match="larger context length"):
        await ask(server.model("lmstudio"), LONG)


async def test_a_reply_that_fills_the_window_is_an_overflow(server):
    server.answer, server.pages["/v1/models"] = Turn("Half", input=4000, output=96), LLAMA
    with pytest.raises(Overflow, match="end of the context window"):
        await ask(server.model("openai-responses"), "Go.")


def test_running_servers_are_found(server, closed_url, monkeypatch):
    server.pages["/api/tags"] = {
        "models": [{"name": n} for n in ("qwen3:8b", "nomic-embed", "\x1b")]
    }
    server.pages["/v1/models"] = LLAMA
    assert find_local(server.url, server.url) == ["ollama:qwen3:8b", "llamacpp:any.gguf"]
    assert find_local(closed_url, closed_url) == []
    monkeypatch.setenv("OLLAMA_HOST", server.url.removeprefix("http://"))
    assert find_local() == ["ollama:qwen3:8b"]
    server.pages["/v1/models"] = {"data": [{"id": "x", "owned_by": "another program"}]}
    assert find_local(llamacpp=server.url) == []


@pytest.mark.parametrize(
    ("host", "url"),
    [
        ("0.0.0.0", "http://127.0.0.1:11434"),
        (":9000", "http://127.0.0.1:9000"),
        ("[::1]", "http://[::1]:11434"),
        ("box", "http://box:11434"),
        ("https://box/", "https://box"),
    ],
)
def test_ollama_host_is_read_as_people_write_it(monkeypatch, host, url):
    monkeypatch.setenv("OLLAMA_HOST", host)
    assert Model("ollama:x").route.endpoint.base == url
