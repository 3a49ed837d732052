from typing import Annotated

import pydantic
import pytest

from norma import Agent, Allow, Deny, NeedsApproval, Permissions, PlanMode, SetupError, tool
from norma.testing import Scripted, call
from norma.tools import coding_tools, question_tool


@pytest.fixture
def paid():
    return []


@pytest.fixture
def refund(paid):
    @tool(approval=lambda ctx, amount: amount > 50)
    def refund(amount: int) -> str:
        paid.append(amount)
        return "paid"

    return refund


def refunds(*amounts):
    return [call("refund", amount=amount) for amount in amounts]


async def test_a_pause_is_answered_from_another_agent_and_nothing_runs_twice(
    tmp_path, refund, paid
):
    model = Scripted(refunds(10, 60, 20, 70), "Done.")

    def session():
        return Agent(model, tools=[refund], journal=tmp_path / "j.db").session("ticket")

    with pytest.raises(NeedsApproval, match=r"approve=.*session\.approve") as pause:
        await session().run("Refund them.")
    first, second = await session().pending()
    assert paid == [10] and pause.value.calls == [first, second]
    await session().approve(first.id)
    with pytest.raises(NeedsApproval):
        await session().resume()
    assert paid == [10, 60, 20]
    await session().deny(second.id, "too much")
    result = await session().resume()
    assert paid == [10, 60, 20] and result.calls[-1].text == "Denied: too much"
    with pytest.raises(SetupError, match="no call"):
        await session().approve(first.id)


async def test_an_approval_covers_one_call_and_deny_rules_are_checked_again(tmp_path, refund, paid):
    model = Scripted(refunds(60), refunds(60), "Done.")

    def session(**rules):
        journal, permissions = tmp_path / "j.db", Permissions(**rules)
        return Agent(model, tools=[refund], journal=journal, permissions=permissions).session("s")

    for begin in (session().run("Go."), session().resume()):
        with pytest.raises(NeedsApproval) as pause:
            await begin
        await session().approve(pause.value.calls[0].id)
    result = await session(deny=["refund"]).resume()
    assert paid == [60] and [each.status for each in result.calls] == ["ok", "denied"]


async def test_a_new_prompt_denies_what_was_pending_even_if_approved(refund, paid):
    model = Scripted(refunds(60), "Fine.")
    session = Agent(model, tools=[refund]).session()
    with pytest.raises(NeedsApproval) as pause:
        await session.run("Go.")
    await session.approve(pause.value.calls[0].id)
    await session.run("Forget it.")
    assert not paid and model.last_request.results[0].status == "denied"
    assert model.last_request.results[0].text.startswith("Approved, but not run")


@pytest.mark.parametrize(
    ("answer", "amounts", "asked"),
    [
        (True, [60, 70], 2),
        (False, [], 2),
        (Deny("no"), [], 2),
        (Allow(input={"amount": 5}), [5, 5], 2),
        (Allow(input={"amount": "lots"}), [], 2),
        (Allow(remember="refund"), [60, 70], 1),
        (ZeroDivisionError(), [], 2),
    ],
)
async def test_what_a_callback_answers(refund, paid, answer, amounts, asked):
    seen = []

    def approve(pending):
        seen.append((pending.name, pending.input))
        if isinstance(answer, Exception):
            raise answer
        return answer

    permissions = Permissions(approve=approve)
    await Agent(Scripted(refunds(60, 70), "Done."), tools=[refund], permissions=permissions).run(
        "Go."
    )
    assert paid == amounts and len(seen) == asked and seen[0] == ("refund", {"amount": 60})


async def test_an_approver_cannot_rewrite_a_call_past_a_deny_rule(tmp_path):
    rewrite = Allow(input={"file_path": "secret", "content": "x"})
    permissions = Permissions(deny=["Edit(secret)"], approve=lambda _: rewrite)
    model = Scripted(call("Write", file_path="a", content="x"), "Done.")
    await Agent(model, tools=coding_tools(), root=tmp_path, permissions=permissions).run("Go.")
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("mode", "statuses"),
    [
        ("default", "ok asked asked"),
        ("acceptEdits", "ok ok asked"),
        ("plan", "ok denied denied"),
        ("dontAsk", "ok denied denied"),
        ("auto", "ok ok asked"),
        ("bypassPermissions", "ok ok ok"),
    ],
)
async def test_the_six_modes(tmp_path, mode, statuses):
    calls = [
        call("LS"),
        call("Write", file_path="a", content="x"),
        call("Bash", command="./a; true"),
    ]
    permissions = Permissions(mode, approve=lambda _: Deny("asked"), sandbox=False)
    agent = Agent(
        Scripted(calls, "Done."), tools=coding_tools(), root=tmp_path, permissions=permissions
    )
    result = await agent.run("Go.")
    seen = ["asked" if each.text == "Denied: asked" else each.status for each in result.calls]
    assert seen == statuses.split()
    assert (tmp_path / "a").exists() == (seen[1] == "ok")


async def test_a_deferred_tool_is_gated_as_itself(paid):
    hidden = tool(lambda amount: paid.append(amount), name="pay_out", deferred=True)
    model = Scripted(
        call("SearchExtraTools", query="pay"),
        call("ExecuteExtraTool", tool_name="pay_out", params={"amount": 5}),
        "Done.",
    )
    session = Agent(model, tools=[hidden]).session()
    with pytest.raises(NeedsApproval) as pause:
        await session.run("Go.")
    assert model.last_request.tools == ["ExecuteExtraTool", "SearchExtraTools"]
    assert "pay_out" in model.last_request.system and "amount" in model.last_request.results[0].text
    assert (pause.value.calls[0].name, paid) == ("pay_out", [])
    await session.approve(pause.value.calls[0].id)
    await session.resume()
    assert paid == [5]


async def test_a_question_waits_as_data():
    question = {"question": "Which?", "options": [{"label": "A"}, {"label": "B"}]}
    model = Scripted(call("AskUserQuestion", questions=[question]), "B it is.")
    session = Agent(model, tools=[question_tool()]).session()
    for begin in (session.run("Go."), session.resume()):
        with pytest.raises(NeedsApproval, match=r"Which\?.*session\.answer"):
            await begin
    await session.answer((await session.pending())[0].id, "B")
    assert (await session.resume()).calls[0].text == "B"


async def test_only_an_approved_plan_lifts_plan_mode_and_only_in_its_session(tmp_path):
    write = call("Write", file_path="a", content="x")
    model = Scripted(write, call("ExitPlanMode", plan="Write a."), write, "Done.", write, "Denied.")
    tools = [*coding_tools(), PlanMode()]
    agent = Agent(model, tools=tools, root=tmp_path, permissions=Permissions("plan"))
    session = agent.session()
    with pytest.raises(NeedsApproval) as pause:
        await session.run("Go.")
    assert not (tmp_path / "a").exists()
    await session.approve(pause.value.calls[0].id)
    assert [each.status for each in (await session.resume()).calls] == ["denied", "ok", "ok"]
    assert (await agent.run("Again.")).calls[0].status == "denied"


async def test_a_model_cannot_gain_rights_by_planning(tmp_path):
    steps = [call("EnterPlanMode"), call("ExitPlanMode", plan="All."), call("Mkdir", path="a")]
    permissions = Permissions(approve=lambda _: False)
    tools = [*coding_tools(), PlanMode()]
    result = await Agent(
        Scripted(*steps, "No."), tools=tools, root=tmp_path, permissions=permissions
    ).run("Go.")
    assert [each.status for each in result.calls] == ["ok", "denied", "denied"]


class Even(pydantic.BaseModel):
    n: Annotated[int, pydantic.AfterValidator(lambda n: n if n % 2 == 0 else int("odd"))]


async def test_a_resume_keeps_the_answers_type_and_insists_on_the_context(refund, paid):
    agent = Agent(Scripted(refunds(60), '{"n": 3}', '{"n": 4}'), tools=[refund])
    with pytest.raises(NeedsApproval) as pause:
        await agent.session("s").run("Go.", output=Even, context="shop")
    await agent.session("s").approve(pause.value.calls[0].id)
    with pytest.raises(SetupError, match="context="):
        await agent.session("s").resume()
    assert not paid
    assert (await agent.session("s").resume(context="shop")).output == Even(n=4)


async def test_an_agent_without_the_tool_leaves_an_approval_unused(tmp_path, refund, paid):
    agent = Agent(Scripted(refunds(80), "Done."), tools=[refund], journal=tmp_path / "j.db")
    with pytest.raises(NeedsApproval) as pause:
        await (session := agent.session("ticket")).run("Refund me.")
    await session.approve(pause.value.calls[0].id)
    other = Agent(Scripted("I cannot."), tools=coding_tools(), journal=tmp_path / "j.db")
    with pytest.raises(SetupError, match="call of refund, a tool that this agent does not have"):
        await other.session("ticket").resume()
    assert ((await session.resume()).text, paid) == ("Done.", [80])
