"""What goes back to a model: repaired, with its signatures, and the same from turn to turn."""

import json
import re
from itertools import pairwise

import pytest
from models.wires import FORMATS, Turn, chat, delta, fragment
from provider import Raw, Status, history_problem, sse

from norma import Agent, Message, ModelError, tool
from norma.core.messages import Text, ToolCall, ToolResult

formats = pytest.mark.parametrize("route", FORMATS)
SIGNING = ["openai-responses", "anthropic", "anthropic-bedrock", "gemini", "bedrock"]
THOUGHT = Turn("Saving.", [("save", {"path": "a"})], "Hm.")


def user(*blocks):
    return Message("user", tuple(Text(b) if isinstance(b, str) else b for b in blocks))


def assistant(*blocks):
    return Message("assistant", user(*blocks).blocks)


def exchange(id, text="saved"):
    return [assistant(ToolCall(id, "save", {})), user(ToolResult(id, "save", text, "ok"))]


BROKEN = [
    assistant("Hello."),
    user("Start.", " ", ToolResult("stray", "save", "STRAY", "ok")),
    assistant("", ToolCall("lost", "save", {}), ToolCall("late", "save", {})),
    user("Wait."),
    user(ToolResult("late", "save", "", "ok"), ToolResult("late", "save", "TWICE", "ok")),
    assistant(" "),
    user(""),
]


@formats
async def test_a_broken_history_is_repaired_before_it_is_sent(desk, route):
    await desk.run("Done.", route=route, history=BROKEN)
    sent = desk.server.bodies[0].decode()
    assert "STRAY" not in sent and "TWICE" not in sent and desk.saved == []
    assert sent.index("may or may not have run") < sent.index("(empty)", sent.index("may not"))
    assert sent.index("may or may not") < sent.index("Wait.")
    assert not re.search(r'"text":" ?"', sent)
    if route in ("openai-chat", "anthropic"):
        assert history_problem(json.loads(sent)["messages"], route == "anthropic") is None


@pytest.mark.parametrize(
    ("route", "name", "legal"),
    [
        ("anthropic", "test", r"[A-Za-z0-9_-]+"),
        ("bedrock", "test", r"[A-Za-z0-9_-]{1,64}"),
        ("openai-chat", "test", r".{1,40}"),
        ("openai-chat", "mistral-large", r"[A-Za-z0-9]{9}"),
        ("openai-responses", "test", r".{1,64}"),
    ],
)
async def test_ids_are_made_legal_and_distinct_for_each_provider(desk, route, name, legal):
    given = ["functions.ls:0", "functions.ls.0", "x" * 80, "x" * 81, "call-1", "call-1"]
    history = [user("Start."), *(message for id in given for message in exchange(id))]
    for _ in range(2):
        await desk.run("Done.", route=route, name=name, history=history)
    first, second = desk.server.bodies
    ids = re.findall(r'"(?:id|\w*call_id|tool_use_id|toolUseId)":"(.*?)"', first.decode())
    assert ids[::2] == ids[1::2] and len(set(ids)) == 6 and first == second
    assert all(re.fullmatch(legal, id) for id in ids)


@pytest.mark.parametrize(
    ("route", "expected"),
    [
        ("anthropic", '{"type":"thinking","thinking":"Hm.","signature":"SIGNED"}'),
        ("bedrock", '{"reasoningContent":{"reasoningText":{"text":"Hm.","signature":"SIGNED"}}}'),
        ("gemini", '{"name":"save","args":{"path":"a"}},"thoughtSignature":"SIGNED00"}'),
        ("openai-responses", '"encrypted_content":"SIGNED"'),
        ("openai-responses", '"phase":"commentary","id":"msg_1"'),
        ("openai-chat", '"reasoning_content":"Hm."'),
        ("ollama", '"thinking":"Hm."'),
    ],
)
async def test_thinking_goes_back_as_it_came_also_from_the_journal(desk, tmp_path, route, expected):
    desk.server.script(THOUGHT, "Done.", "Again.")
    for prompt in ("Go.", "More."):
        agent = Agent(desk.server.model(route), tools=desk.tools, journal=tmp_path / "runs.db")
        await agent.session("one").run(prompt)
    assert all(body.decode().count(expected) == 1 for body in desk.server.bodies[1:])


@pytest.mark.parametrize("second", FORMATS)
@pytest.mark.parametrize("first", SIGNING)
async def test_a_conversation_changes_route_and_leaves_the_signatures_behind(desk, first, second):
    result = await desk.run(THOUGHT, "Done.", route=first)
    await desk.run("Again.", route=second, name="other", history=result.messages)
    sent = desk.server.bodies[2]
    assert b"SIGNED" not in sent and b"Hm." not in sent and b"msg_1" not in sent
    assert b"Saving." in sent and b"saved a" in sent
    assert (b"skip_thought_signature_validator" in sent) == (second == "gemini")


async def test_signed_thinking_is_left_out_once_what_came_before_it_is_compacted(desk):
    history = [{"role": role, "content": "word " * 2000} for role in ("user", "assistant") * 4]
    desk.server.answer = "Short."
    await desk.run(THOUGHT, Status(400, "prompt is too long"), route="anthropic", history=history)
    _, before, *_, after = desk.server.bodies
    assert b"SIGNED" in before and b"saved a" in after and b"SIGNED" not in after


async def test_signed_thinking_is_left_out_under_another_system_prompt(desk):
    result = await desk.run(THOUGHT, "Done.", route="anthropic")
    desk.server.script("Again.")
    agent = Agent(desk.server.model("anthropic"), system="Be brief.", tools=desk.tools)
    await agent.run("More.", history=result.messages)
    assert b"SIGNED" in desk.server.bodies[1] and b"SIGNED" not in desk.server.bodies[2]


@pytest.mark.parametrize(
    ("route", "complaint"),
    [
        ("anthropic", "messages.1.content.0: Invalid `signature` in `thinking` block"),
        ("bedrock", {"message": "Invalid `signature` in `thinking` block"}),
        ("gemini", [{"error": {"code": 400, "message": "Corrupted thought signature."}}]),
        ("openai-responses", "The encrypted content for item rs_1 could not be verified."),
        ("openai-chat", "property 'reasoning_content' is unsupported"),
    ],
)
async def test_thinking_that_is_refused_is_dropped_once_and_for_all(desk, route, complaint):
    again = Turn(calls=[("save", {"path": "b"})])
    result = await desk.run(THOUGHT, Status(400, complaint), again, "Done.", route=route)
    assert (result.text, desk.saved) == ("Done.", ["a", "b"])
    assert [bool(re.search(rb"SIGNED|Hm\.", b)) for b in desk.server.bodies] == [0, 1, 0, 0]
    with pytest.raises(ModelError):
        await desk.run(THOUGHT, Status(400, complaint), Status(400, complaint), route=route)
    assert len(desk.server.bodies) == 7


async def test_a_reasoning_item_that_cannot_be_found_is_dropped(desk):
    lost = Status(
        404, "Item with id 'rs_1' not found. Items are not persisted when `store` is false."
    )
    result = await desk.run(THOUGHT, lost, "Done.", route="openai-responses")
    assert result.text == "Done." and not re.search(rb"rs_1|msg_1|fc_", desk.server.bodies[2])


async def test_hidden_and_redacted_thinking_are_kept(desk):
    blocks = [
        {"type": "thinking", "thinking": "", "signature": "S"},
        {"type": "redacted_thinking", "data": "D"},
        {"type": "tool_use", "id": "t", "name": "save", "input": {}},
    ]
    starts = [
        {"type": "content_block_start", "index": n, "content_block": b}
        for n, b in enumerate(blocks)
    ]
    await desk.run(
        Raw(sse(*starts, {"type": "message_stop"})), "Done.", route="anthropic", cache=False
    )
    assert desk.server.requests[1]["messages"][1]["content"] == blocks


CALL = fragment("save", "{}", id="x", index=0)


@pytest.mark.parametrize("field", ["reasoning", "reasoning_content"])
async def test_reasoning_goes_back_under_the_name_that_the_server_used(desk, field):
    await desk.run(chat(delta(**{field: "Hm."}), CALL), "Done.")
    reply = desk.server.requests[1]["messages"][1]
    assert reply.keys() == {"role", "content", "tool_calls", field} and reply[field] == "Hm."


async def test_deepseek_gets_a_reasoning_field_with_another_models_call(desk):
    await desk.run("Done.", name="deepseek-chat", history=[user("Start."), *exchange("x")])
    assert desk.server.requests[0]["messages"][1]["reasoning_content"] == ""


@pytest.mark.parametrize("said", [{}, {"reasoning_content": ""}])
async def test_an_empty_reasoning_field_goes_back_if_it_came(desk, said):
    await desk.run(chat(delta(**said), fragment("save", "{}", id="x")), "Done.")
    reply = desk.server.requests[1]["messages"][1]
    assert {key: reply[key] for key in reply if "reasoning" in key} == said


async def test_a_server_that_wants_thinking_in_every_reply_gets_it(desk):
    def answer(body):
        replies = [each for each in body["messages"] if each["role"] == "assistant"]
        if all(each.get("reasoning_content") for each in replies):
            return Turn("Done.") if len(replies) > 2 else Turn(calls=[("save", {})], thinking="Hm.")
        return Status(400, "thinking is enabled but reasoning_content is missing at index 1")

    desk.server.answer = answer
    await desk.run(history=[user("Start."), *exchange("x"), *exchange("y")])
    assert len(desk.retries) == 1 and b'"reasoning_content":"Hm."' in desk.server.bodies[-1]


async def test_a_host_that_refuses_deepseeks_reasoning_field_is_not_sent_it_again(desk):
    turns = iter([*[Turn(calls=[("save", {})], thinking="Hm.")] * 3, Turn("Done.")])
    refusal = Status(400, "property 'reasoning_content' is unsupported")
    desk.server.answer = lambda body: refusal if "reasoning_content" in str(body) else next(turns)
    assert (await desk.run(name="deepseek-r1")).text == "Done." and len(desk.retries) == 1


@pytest.mark.parametrize(
    ("name", "refusals"),
    [
        ("devstral-small", []),
        ("local", [Status(400, "Unexpected role 'user' after role 'tool'")]),
        ("local", [Status(400, "Tool call id must be a-z, A-Z, 0-9, with a length of 9.")]),
    ],
)
async def test_mistral_never_hears_the_user_straight_after_a_tool(desk, name, refusals):
    history = [user("Start."), *exchange("x"), *exchange("y")]
    await desk.run(*refusals, "Done.", name=name, history=history)
    messages = desk.server.requests[-1]["messages"]
    assert [each["role"] for each in messages[-3:]] == ["tool", "assistant", "user"]
    assert len(messages) == 7 and len(messages[2]["tool_call_id"]) == 9


@pytest.mark.parametrize("route", ["openai-chat", "openai-responses", "gemini", "bedrock"])
@pytest.mark.parametrize("name", ["save<|channel|>commentary", "1 tools.save" * 9])
async def test_a_name_that_the_model_made_up_goes_back_in_a_legal_form(desk, route, name):
    result = await desk.run(Turn(calls=[(name, {})]), "Done.", route=route)
    sent = re.findall(r'"name":"(.*?)"', desk.server.bodies[1].decode())
    assert result.calls[0].status == "error" and len(set(sent)) == 2
    assert all(re.fullmatch(r"[A-Za-z_][\w-]{0,63}", each) for each in sent)


async def test_reasoning_details_are_joined_into_whole_entries(desk):
    pieces = [{"index": 0, "text": "H"}, {"index": 0, "text": "m"}, {"index": 0, "signature": "s"}]
    pieces.append({"index": 1, "type": "reasoning.encrypted", "data": "d"})
    chunks = [delta(reasoning=piece.get("text"), reasoning_details=[piece]) for piece in pieces]
    await desk.run(chat(*chunks, CALL), "Done.")
    sent = desk.server.requests[1]["messages"][1]["reasoning_details"]
    assert sent == [{"index": 0, "text": "Hm", "signature": "s"}, pieces[3]]


async def test_geminis_signature_goes_back_through_its_openai_layer(desk):
    extra = {"google": {"thought_signature": "S"}}
    signed = chat(fragment("save", "{}", id="y", extra_content=extra))
    await desk.run(signed, "Done.", name="gemini-3", history=[user("Start."), *exchange("x")])
    calls = [m["tool_calls"][0] for m in desk.server.requests[1]["messages"] if "tool_calls" in m]
    signatures = [call["extra_content"]["google"]["thought_signature"] for call in calls]
    assert signatures == ["skip_thought_signature_validator", "S"]


async def test_gemini_gets_back_its_parts_ids_and_results_by_name(desk):
    parts = [
        {"text": "Hm.", "thought": True, "thoughtSignature": "A"},
        {"text": "Saving.", "thoughtSignature": "B"},
        {"functionCall": {"id": "g1", "name": "save", "args": {}}, "thoughtSignature": "C"},
        {"functionCall": {"name": "nothing", "args": {}}},
        {"text": "", "thoughtSignature": "D"},
    ]
    reply = Raw(sse({"candidates": [{"content": {"parts": parts}, "finishReason": "STOP"}]}))
    history = [user("Start."), *exchange("x", '{"n": 1}')]
    await desk.run(reply, "Done.", route="gemini", history=history)
    contents = desk.server.requests[1]["contents"]
    assert contents[2]["parts"] == [{"functionResponse": {"name": "save", "response": {"n": 1}}}]
    assert contents[-2] == {"role": "model", "parts": parts}
    saved, failed = (part["functionResponse"] for part in contents[-1]["parts"])
    assert saved == {"id": "g1", "name": "save", "response": {"content": "saved "}}
    assert failed.keys() == {"name", "response"} and failed["response"].keys() == {"error"}


@pytest.mark.parametrize(
    ("route", "flag"), [("anthropic", '"is_error":true'), ("bedrock", '"status":"error"')]
)
async def test_a_failed_result_is_flagged(desk, route, flag):
    await desk.run(Turn(calls=[("nothing", {})]), "Done.", route=route, name="claude-x")
    assert flag in desk.server.bodies[1].decode()


async def test_bedrock_has_a_tool_declared_whenever_the_history_has_calls(server):
    server.script("Done.")
    await Agent(server.model("bedrock")).run("Sum up.", history=[user("Start."), *exchange("x")])
    assert server.requests[0]["toolConfig"]["tools"]


@formats
async def test_a_lone_surrogate_never_reaches_the_wire(server, route):
    @tool(read_only=True)
    def broken() -> str:
        return "c\ud83d"

    server.script(Turn("b\ud83d", [("broken", {"x": "\ud83d"})], "t\ud83d"), "Done.")
    agent = Agent(server.model(route), system="s\ud83d", tools=[broken])
    assert (await agent.run("a\ud83d")).text == "Done."
    assert "a\ufffd" in server.bodies[1].decode() and b"\\ud83d" not in server.bodies[1]


@formats
async def test_each_request_starts_with_the_last_one(desk, route):
    await desk.run(THOUGHT, THOUGHT, THOUGHT, "Done.", route=route, name="claude-x")
    mark = rb',"cache_control":\{"type":"ephemeral"\}|,\{"cachePoint":\{"type":"default"\}\}'
    bare = [re.sub(mark, b"", body) for body in desk.server.bodies]
    assert all(after.startswith(before[:-2]) for before, after in pairwise(bare))
    marks = len(re.findall(mark, desk.server.bodies[-1]))
    assert marks == (3 if route in ("anthropic", "anthropic-bedrock", "bedrock") else 0)
