"""A handoff passes the conversation on, and the session's limits stay."""

import pytest

from norma import Agent, Budget, NeedsApproval, OutOfTurns, Permissions, SetupError, handoff, tool
from norma.hooks import Block
from norma.testing import Scripted, call, replay


@tool
def refund(amount: int) -> str:
    return f"Refunded {amount}."


@tool
def note_down() -> str:
    return "Noted."


def desk(triage_steps, billing_steps, **settings):
    billing = Agent(
        Scripted(*billing_steps),
        system="You do billing.",
        tools=[refund, handoff(lambda: triage, "to_triage", "Anything else.")],
    )
    to_billing = handoff(billing, "to_billing", "Invoices.")
    triage = Agent(Scripted(*triage_steps), tools=[to_billing, note_down], **settings)
    return triage, billing


async def test_it_survives_a_pause_and_lasts_until_it_is_handed_back(tmp_path):
    journal = tmp_path / "runs.db"
    triage, billing = desk([call("to_billing")], [call("refund", amount=5)], journal=journal)
    with pytest.raises(NeedsApproval) as paused:
        await triage.session("a").run("My invoice is wrong.")
    asked = billing.model.last_request
    assert (asked.system, asked.messages[0].text) == ("You do billing.", "My invoice is wrong.")

    triage, billing = desk(["Hello."], ["Paid.", "Yes.", call("to_triage")], journal=journal)
    session = triage.session("a")
    await session.approve(paused.value.calls[0].id)
    result = await session.resume()
    assert (result.text, [each.name for each in result.calls]) == (
        "Paid.",
        ["to_billing", "refund"],
    )
    assert (await session.run("Really?")).text == "Yes."
    assert (await session.run("Something else.")).text == "Hello."


async def test_the_rest_of_the_turn_is_still_the_first_agents():
    triage, _ = desk([[call("to_billing"), call("note_down")]], ["Billing here."])
    session = triage.session("a")
    with pytest.raises(NeedsApproval) as paused:
        await session.run("Hi.")
    await session.approve(paused.value.calls[0].id)
    result = await session.resume()
    assert (result.calls[1].text, result.text) == ("Noted.", "Billing here.")


async def test_it_outlasts_a_compaction_and_goes_into_a_fork():
    long = " ".join(map(str, range(2000)))
    triage, _ = desk([call("to_billing")], [*[long] * 6, "Billing.", "Billing."])
    session = triage.session()
    for _ in range(6):
        await session.run("Hi.")
    triage.model.steps.append("Summary.")
    assert await session.compact()
    for each in (session, await session.fork()):
        assert (await each.run("Who?")).text == "Billing."


async def test_a_replay_follows_the_handoff_and_asks_no_model(tmp_path):
    settings = {"journal": tmp_path / "runs.db", "permissions": Permissions(allow=["refund"])}
    triage, _ = desk([call("to_billing")], [call("refund", amount=5), "Paid."], **settings)
    await triage.session("a").run("Refund.")
    assert (await replay(triage, triage.session("a"))).results[-1].text == "Paid."


@pytest.mark.parametrize(
    "settings",
    [
        {"permissions": Permissions("plan")},
        {"permissions": Permissions(deny=["refund"])},
        {
            "hooks": {
                "PreToolUse": lambda ctx, call: Block("No.") if call.name == "refund" else None
            }
        },
    ],
)
async def test_the_first_agents_rules_and_hooks_hold(settings):
    triage, _ = desk([call("to_billing")], [call("refund", amount=5), "Sorry."], **settings)
    assert (await triage.run("Refund.")).calls[-1].status == "denied"


async def test_a_rule_may_name_a_tool_of_the_agent_that_takes_over():
    permissions = Permissions(allow=["refund"])
    triage, _ = desk(
        [call("to_billing")], [call("refund", amount=5), "Ok."], permissions=permissions
    )
    assert (await triage.run("Refund.")).calls[-1].text == "Refunded 5."


async def test_handing_back_and_forth_runs_out_of_turns():
    triage, _ = desk([call("to_billing")] * 9, [call("to_triage")] * 9, budget=Budget(turns=5))
    with pytest.raises(OutOfTurns):
        await triage.run("Hi.")


async def test_limits_that_could_not_hold_are_refused_before_anything_is_asked():
    capped = Agent(Scripted(), budget=Budget(cost=1))
    with pytest.raises(SetupError, match="handoff to_capped has its own budget="):
        await Agent(Scripted(), tools=[handoff(capped, "to_capped", "All.")]).run("Hi.")
