import asyncio

import pytest

from norma import (
    Agent,
    Budget,
    EffortFloor,
    Failure,
    ModelError,
    OutOfTurns,
    Permissions,
    Price,
    SetupError,
    Stopped,
    Usage,
    Verify,
    tool,
)
from norma.hooks import Block, End, Note, Replace
from norma.testing import Ending, Scripted, call, think
from norma.tools import coding_tools, todo_tool

SECRET = "555-0199"


@tool(read_only=True)
def echo(text: str) -> str:
    return text


async def test_a_guardrail_keeps_personal_data_out_of_the_journal_and_the_events(tmp_path):
    def redact(ctx, text):
        return Replace(text.replace(SECRET, "[phone]"))

    @tool(read_only=True)
    def look_up() -> str:
        return f"Her number is {SECRET}." + "x" * 40_000

    hooks = {
        "UserPromptSubmit": redact,
        "Reply": redact,
        "PostToolUse": lambda ctx, call, result: redact(ctx, result.text),
    }
    model = Scripted(call("look_up"), [think(SECRET), "Call 555-", "0199."])
    agent = Agent(model, tools=[look_up], hooks=hooks, journal=tmp_path / "j.db")
    async with agent.stream(f"Is it {SECRET}?") as run:
        seen = "".join([event.to_json() async for event in run])
    stored = b"".join(path.read_bytes() for path in tmp_path.glob("j.db*") if path.is_file())
    assert run.result.text == "Call [phone]."
    assert "555-" not in seen and b"555-" not in stored and b"[phone]" in stored


async def test_every_point_fires_in_order():
    fired = []
    points = "SessionStart UserPromptSubmit Reply PreToolUse PostToolUse PostToolUseFailure"
    points += " Stop SessionEnd"
    hooks = {point: lambda *_, point=point: fired.append(point) for point in points.split()}
    failing = tool(lambda: 1 / 0, name="fail", read_only=True)
    await Agent(Scripted(call("fail"), "Done."), tools=[failing], hooks=hooks).run("Go.")
    assert fired == [*points.split()[:6], "Reply", "Stop", "SessionEnd"]


@pytest.mark.parametrize(
    ("hook", "status", "text"),
    [
        (lambda ctx, call: Replace({"text": "new"}), "ok", "new"),
        (lambda ctx, call: Replace({"text": 5}), "error", "text: Expected `str`"),
        (lambda ctx, call: Note("Mind you."), "ok", "old\n\nMind you."),
        (lambda ctx, call: Block("not today"), "denied", "not today"),
        (lambda ctx, call: 1 / 0, "denied", "ZeroDivisionError"),
        (lambda ctx, call: False, "denied", "TypeError"),
    ],
)
async def test_a_hook_before_a_call(hook, status, text):
    agent = Agent(
        Scripted(call("echo", text="old"), "Done."), tools=[echo], hooks={"PreToolUse": hook}
    )
    (made,) = (await agent.run("Go.")).calls
    assert made.status == status and text in made.text


async def test_a_rewritten_call_meets_the_deny_rules(tmp_path):
    (tmp_path / ".env").write_text("KEY=1")
    agent = Agent(
        Scripted(call("Read", file_path="a"), "Done."),
        tools=coding_tools(),
        root=tmp_path,
        permissions=Permissions(deny=["Read(.env)"]),
        hooks={"PreToolUse": lambda ctx, call: Replace({"file_path": ".env"})},
    )
    assert (await agent.run("Go.")).calls[0].status == "denied"


async def test_a_result_is_withheld_when_its_hook_fails():
    model = Scripted(call("echo", text=SECRET), "Done.")
    result = await Agent(model, tools=[echo], hooks={"PostToolUse": lambda *_: 1 / 0}).run("Go.")
    assert "withheld" in result.calls[0].text and SECRET not in result.calls[0].text


async def test_a_blocked_prompt_is_never_sent_or_kept():
    hooks = {
        "UserPromptSubmit": lambda ctx, text: Block("rude") if "oaf" in text else Note("Be kind.")
    }
    session = Agent(Scripted("Hello."), hooks=hooks).session()
    with pytest.raises(Stopped, match="rude"):
        await session.run("You oaf.")
    assert [m.text for m in (await session.run("Hi.")).messages] == ["Hi.", "Be kind.", "Hello."]


async def test_a_run_completes_only_when_its_verify_command_passes(tmp_path):
    def agent(*steps):
        tools, permissions = [*coding_tools(), Verify("cat made")], Permissions("acceptEdits")
        return Agent(Scripted(*steps), tools=tools, root=tmp_path, permissions=permissions)

    with pytest.raises(Stopped, match="cat made"):
        await agent(*["All done!"] * 4).run("Go.")
    with pytest.raises(OutOfTurns):
        await agent(*["All done!"] * 4).run("Go.", budget=Budget(turns=2))
    result = await agent("Done!", call("Write", file_path="made", content="x"), "Really.").run(
        "Go."
    )
    assert result.text == "Really." and "No such file" in result.messages[2].text


async def test_a_verify_command_that_cannot_be_run_ends_the_run_early(tmp_path):
    async def run(command, prompt, *steps):
        tools, permissions = [*coding_tools(), Verify(command)], Permissions("acceptEdits")
        agent = Agent(Scripted(*steps), tools=tools, root=tmp_path, permissions=permissions)
        return await agent.run(prompt)

    with pytest.raises(SetupError, match=r"cannot be run .*pytst: command not found"):
        await run("cd . && pytst -q", "Go.")
    with pytest.raises(Stopped, match=r"cannot be run .*mend the command$"):
        await run("pytst -q", "Install pytst.", "Done.", call("LS"), "Done.")
    made = call("Write", file_path="check.sh", content="true")
    assert (await run("cd . && bash check.sh", "Go.", "Done.", made, "Made.")).text == "Made."
    with pytest.raises(Stopped):  # What is quoted is no program, and the work may make the other.
        await run("""echo "a; assert b" 'c && d e' && ./built""", "Go.", "Done.", "Done.")


async def test_the_effort_floor_pushes_on_until_it_is_met_or_gains_dry_up():
    def replies(tokens):
        return Scripted(*[["More.", Ending(usage=Usage(10, tokens))]] * 20)

    assert (await Agent(replies(1000), tools=[EffortFloor(6000)]).run("Go.")).turns == 6
    assert (await Agent(replies(10), tools=[EffortFloor(6000)]).run("Go.")).turns == 4


@pytest.mark.parametrize("budget", [Budget(turns=4), Budget(cost=0.2)])
async def test_the_wrap_up_is_paid_from_inside_the_budget_and_is_no_success(budget):
    def step(request):
        return (
            call("echo", text="x" * 2000)
            if request.may_call
            else ["Half done.", call("echo", text="")]
        )

    model = Scripted(*[step] * 99, price=Price(3, 15))
    with pytest.raises(Failure) as stop:
        await Agent(model, tools=[echo], budget=budget, wrap_up="Sum up.").run("Go.")
    result = stop.value.result
    assert result.reason in ("max_turns", "over_budget") and result.text == "Half done."
    assert result.cost <= 0.2 and result.calls[-1].status == "not_run"
    assert len(model.requests) <= (budget.limits.turns or 99)


async def test_a_stale_todo_list_is_shown_again_every_ten_turns():
    todos = [{"content": "Paint", "status": "pending"}]
    steps = [
        call("TodoWrite", todos=todos),
        *(call("echo", text=str(n)) for n in range(25)),
        "Done.",
    ]
    result = await Agent(Scripted(*steps), tools=[echo, todo_tool]).run("Go.")
    assert sum("1. [pending] Paint" in message.text for message in result.messages) == 2


async def test_a_hook_ends_the_run_even_if_the_reply_that_made_the_call_comes_to_nothing():
    seen = asyncio.Event()

    async def hook(ctx, call, result):
        asyncio.get_running_loop().call_later(0.01, seen.set)
        return End("it saw too much")

    cut = [call("echo", text="a"), "And", seen, ModelError("it was cut", "cut")]
    agent = Agent(Scripted(cut, "Done."), tools=[echo], hooks={"PostToolUse": hook})
    with pytest.raises(Stopped, match="it saw too much"):
        await agent.run("Go.")
