"""The providers' own SDKs judge our requests, and read the same bytes as we do."""

import json
import types
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cache
from typing import Any, Literal, Required, Union, get_args, get_origin

import pytest
from models.samples import pdf, png
from models.wires import KEY, Turn
from typing_extensions import get_type_hints, is_typeddict

from norma import Agent, Guardrail, Media, tool
from norma.core.messages import Thinking

TURN = Turn(
    "On it: é😀.",
    [("look", {"at": "a"}), ("nothing", {})],
    "Hm, a picture.",
    input=1000,
    cached=900,
    output=45,
)
HELLO = [{"role": "user", "content": "Go."}]


@tool(read_only=True)
def look(at: str) -> Media:
    """Look at something."""
    return Media("image/png", png(8, 8))


@dataclass
class Verdict:
    good: bool


async def converse(server, route, name="test", **options):
    """A run with every kind of block. Its first answer is wrong, so that calls get forbidden."""
    server.script(TURN, "Good.", '{"good": true}')
    model = server.model(route, name, thinking=2048, effort="low", stop=["END"], **options)
    prompt = ["Go.", Media("image/png", png(8, 8)), Media("application/pdf", pdf(1), name="a.pdf")]
    result = await Agent(model, system="Be brief.", tools=[look]).run(prompt, output=Verdict)
    assert result.output == Verdict(True)
    return result


hints = cache(lambda kind: get_type_hints(kind, include_extras=True))


def fits(value, kind):
    """Stricter than pydantic, which passes unknown keys and does not look inside iterables."""
    origin, inner = get_origin(kind), get_args(kind)
    if is_typeddict(kind):
        fields = hints(kind)
        required = {name for name, each in fields.items() if get_origin(each) is Required}
        known = isinstance(value, dict) and required <= value.keys() <= fields.keys()
        return known and all(fits(each, fields[name]) for name, each in value.items())
    if origin in (Union, types.UnionType):
        return any(fits(value, each) for each in inner)
    if origin is Literal:
        return value in inner
    if origin is dict:
        return isinstance(value, dict)
    if origin in (list, Iterable) or "Sequence" in str(origin):
        return isinstance(value, list) and all(fits(each, inner[0]) for each in value)
    if origin is not None:
        return fits(value, inner[0])
    return kind is Any or isinstance(value, int | float if kind is float else kind)


def judge(requests, kind):
    assert [fits(body, kind) for body in requests] == [True] * 3
    assert not fits(requests[-1] | {"tools": [requests[-1]["tools"][0] | {"colour": 1}]}, kind)


def ours(result):
    reply, usage = result.messages[1], result.usage
    thinking = "".join(block.text for block in reply.blocks if isinstance(block, Thinking))
    calls = [(call.name, call.input) for call in reply.calls]
    later = 2 * Turn.input, 2 * Turn.output
    return (
        reply.text,
        thinking,
        calls,
        usage.input - later[0],
        usage.cache_read,
        usage.output - later[1],
    )


async def test_chat_completions(server):
    import openai
    from openai.types.chat.completion_create_params import CompletionCreateParamsStreaming

    result = await converse(server, "openai-chat", temperature=0, presence_penalty=0.5)
    for body in server.requests[1:]:  # A field of compatible servers, which this one has sent.
        del body["messages"][2]["reasoning_content"]
    judge(server.requests, CompletionCreateParamsStreaming)
    server.script(TURN)
    with (
        openai.OpenAI(base_url=f"{server.url}/v1", api_key=KEY) as client,
        client.chat.completions.stream(model="test", messages=HELLO) as stream,
    ):
        final = stream.get_final_completion()
    message, usage = final.choices[0].message, final.usage
    assert ours(result) == (
        message.content,
        message.reasoning_content,
        [(c.function.name, json.loads(c.function.arguments)) for c in message.tool_calls],
        usage.prompt_tokens,
        usage.prompt_tokens_details.cached_tokens,
        usage.completion_tokens,
    )
    assert server.paths[0] == server.paths[-1]


@pytest.mark.parametrize("route", ["openai-responses", "azure"])
async def test_responses(server, route):
    import openai
    from openai.types.responses.response_create_params import ResponseCreateParamsStreaming

    result = await converse(server, route, temperature=0)
    judge(server.requests, ResponseCreateParamsStreaming)
    server.script(TURN)
    base = server.url + ("/openai/v1" if route == "azure" else "/v1")
    with openai.OpenAI(base_url=base, api_key=KEY) as client:
        *_, last = client.responses.create(model="test", input="Go.", stream=True)
    (thought, _, *calls), usage = last.response.output, last.response.usage
    assert ours(result) == (
        last.response.output_text,
        thought.summary[0].text,
        [(call.name, json.loads(call.arguments)) for call in calls],
        usage.input_tokens,
        usage.input_tokens_details.cached_tokens,
        usage.output_tokens,
    )
    assert server.paths[0] == server.paths[-1]


@pytest.mark.parametrize("route", ["anthropic", "anthropic-vertex", "anthropic-bedrock"])
async def test_messages(server, route):
    import anthropic
    from anthropic.types.message_create_params import MessageCreateParamsStreaming

    name = "us.claude-x-v1:0" if "bedrock" in route else "claude-x@2027"
    result = await converse(
        server, route, name, **{"region": "us-east5"} if "vertex" in route else {}
    )
    server.script(TURN)
    if route == "anthropic-vertex":
        place = {"region": "us-east5", "project_id": "demo", "base_url": f"{server.url}/v1"}
        client = anthropic.AnthropicVertex(access_token=KEY, **place)
    elif route == "anthropic-bedrock":
        client = anthropic.AnthropicBedrock(
            api_key=KEY, aws_region="us-east-1", base_url=server.url
        )
    else:
        client = anthropic.Anthropic(api_key=KEY, base_url=server.url)
    with client, client.messages.stream(model=name, max_tokens=9, messages=HELLO) as stream:
        final = stream.get_final_message()
    (thought, text, *calls), usage = final.content, final.usage
    assert ours(result) == (
        text.text,
        thought.thinking,
        [(call.name, call.input) for call in calls],
        usage.input_tokens + usage.cache_read_input_tokens,
        usage.cache_read_input_tokens,
        usage.output_tokens,
    )
    *requests, theirs = server.requests
    assert server.paths[0] == server.paths[-1]
    sent = server.headers[0]
    assert sent.get("Authorization", f"Bearer {sent.get('x-api-key')}") == f"Bearer {KEY}"
    for body in requests:
        for field in ("anthropic_version", "model", "stream"):
            assert body.pop(field, None) == theirs.get(field)
        body |= {"model": name, "stream": True}
    judge(requests, MessageCreateParamsStreaming)


@pytest.mark.parametrize("route", ["gemini", "vertex"])
async def test_gemini(server, route):
    from google import genai
    from google.oauth2.credentials import Credentials

    result = await converse(server, route, temperature=0, top_k=5, safety={"Harassment": "off"})
    kinds = {
        "contents": genai.types.Content,
        "systemInstruction": genai.types.Content,
        "generationConfig": genai.types.GenerationConfig,
        "tools": genai.types.Tool,
        "toolConfig": genai.types.ToolConfig,
        "safetySettings": genai.types.SafetySetting,
    }
    assert server.requests[-1].keys() == kinds.keys()
    for name, value in (item for body in server.requests for item in body.items()):
        for each in value if isinstance(value, list) else [value]:
            kinds[name].model_validate_json(json.dumps(each))  # It forbids unknown fields.
    server.script(TURN)
    options, account = {"base_url": server.url, "api_version": "v1beta"}, {"api_key": KEY}
    if route == "vertex":
        options["api_version"] = "v1"
        account = {"vertexai": True, "project": "demo", "location": "global"}
        account["credentials"] = Credentials(KEY)
    with genai.Client(http_options=options, **account) as client:
        chunks = list(client.models.generate_content_stream(model="test", contents="Go."))
    parts, usage = [part for chunk in chunks for part in chunk.parts], chunks[-1].usage_metadata
    assert ours(result) == (
        "".join(part.text for part in parts if part.text and not part.thought),
        "".join(part.text for part in parts if part.thought),
        [(p.function_call.name, p.function_call.args) for p in parts if p.function_call],
        usage.prompt_token_count,
        usage.cached_content_token_count,
        usage.candidates_token_count + usage.thoughts_token_count,
    )
    assert server.paths[0] == server.paths[-1]
    for header in ("Authorization", "x-goog-api-key"):
        assert server.headers[0].get(header) == server.headers[-1].get(header)


async def test_converse(server):
    from botocore.session import Session
    from botocore.validate import validate_parameters

    result = await converse(server, "bedrock", "claude-x", guardrail=Guardrail("abc", "1"))
    keys = {"aws_access_key_id": "dummy", "aws_secret_access_key": "dummy"}
    client = Session().create_client(
        "bedrock-runtime", "us-east-1", endpoint_url=server.url, **keys
    )
    shape = client.meta.service_model.operation_model("ConverseStream").input_shape
    server.script('{"good": true}')  # A schema goes only where there is no PDF.
    await Agent(server.model("bedrock", "claude-x")).run("Go.", output=Verdict)
    assert {"guardrailConfig", "toolConfig", "system"} < server.requests[-2].keys()
    assert "textFormat" in server.requests[-1]["outputConfig"]
    for body in server.requests:
        validate_parameters(body | {"modelId": "claude-x"}, shape)
    server.script(TURN)
    events = list(client.converse_stream(modelId="claude-x")["stream"])
    client.close()
    deltas = [e["contentBlockDelta"] for e in events if "contentBlockDelta" in e]
    starts = [e["contentBlockStart"] for e in events if "contentBlockStart" in e]

    def arguments(start):
        own = (d for d in deltas if d["contentBlockIndex"] == start["contentBlockIndex"])
        return json.loads("".join(each["delta"]["toolUse"]["input"] for each in own))

    usage = events[-1]["metadata"]["usage"]
    assert ours(result) == (
        "".join(each["delta"].get("text", "") for each in deltas),
        "".join(each["delta"].get("reasoningContent", {}).get("text", "") for each in deltas),
        [(start["start"]["toolUse"]["name"], arguments(start)) for start in starts],
        usage["totalTokens"] - usage["outputTokens"],
        usage["cacheReadInputTokens"],
        usage["outputTokens"],
    )
    assert server.paths[0] == server.paths[-1]


@pytest.mark.parametrize(
    "route", ["openai-chat", "openai-responses", "anthropic", "gemini", "bedrock"]
)
@pytest.mark.parametrize("choice", ["look", "required"])
async def test_a_required_call(server, route, choice):
    server.script(TURN, "Done.")
    await Agent(server.model(route, thinking=False), tools=[look]).run("Go.", tool_choice=choice)
    sent, later = (each.get("tool_choice") or each.get("toolConfig") for each in server.requests)
    if route == "gemini":
        from google.genai.types import ToolConfig

        assert ToolConfig.model_validate(sent).function_calling_config.mode == "ANY"
    elif route == "bedrock":
        from botocore.session import Session
        from botocore.validate import validate_parameters

        shape = Session().get_service_model("bedrock-runtime").shape_for("ToolChoice")
        sent, later = sent["toolChoice"], later.get("toolChoice")
        validate_parameters(sent, shape)
    else:
        from anthropic.types import ToolChoiceParam
        from openai.types.chat import ChatCompletionToolChoiceOptionParam
        from openai.types.responses.response_create_params import ToolChoice

        kinds = {"anthropic": ToolChoiceParam, "openai-responses": ToolChoice}
        assert fits(sent, kinds.get(route, ChatCompletionToolChoiceOptionParam))
    assert ("look" in json.dumps(sent), later) == (choice == "look", None)


async def test_claude_is_asked_in_words_for_a_call_while_it_thinks(server):
    server.script(TURN, "Done.")
    model = server.model("anthropic", "claude-x", thinking=2048)
    await Agent(model, tools=[look]).run("Go.", tool_choice="look")
    assert "tool_choice" not in server.requests[0]
    assert "Call the tool look now." in json.dumps(server.requests[0])
