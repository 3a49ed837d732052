import asyncio
import itertools

import pytest

from norma import (
    Agent,
    Allow,
    Budget,
    Coordinator,
    NeedsApproval,
    OverBudget,
    Permissions,
    PlanMode,
    Price,
    Subagent,
    Subagents,
    Usage,
    events,
    run_parallel,
    tool,
)
from norma.hooks import Block
from norma.testing import Ending, Scripted, call
from norma.tools import coding_tools

WRITE = call("Write", file_path="a", content="x")
DEAR = Ending(usage=Usage(1000, 1000))
PRICE = Price(3, 15)


def parent_of(child, **settings):
    model = Scripted(call("helper", prompt="Do it."), "Relayed.")
    return Agent(model, tools=[child.as_tool("helper", "Helps.")], **settings)


async def test_a_subagent_starts_afresh_streams_its_events_and_adds_to_the_cost():
    model = Scripted(["Found it.", DEAR], price=PRICE)
    async with parent_of(Agent(model, system="Help.")).stream("Go.") as run:
        nested = [event async for event in run if isinstance(event, events.Subagent)]
    assert [message.text for message in model.last_request.messages] == ["Do it."]
    assert nested[0].event == events.Text("Found it.") and '"done"' in nested[-1].to_json()
    assert (run.result.calls[0].text, run.result.cost, run.result.turns) == ("Found it.", 0.018, 2)


@pytest.mark.parametrize(
    ("above", "own", "written"),
    [
        (Permissions("plan"), Permissions("bypassPermissions"), False),
        (Permissions("dontAsk"), Permissions(allow=["Write"]), False),
        (Permissions(approve=lambda _: False), Permissions(approve=lambda _: True), False),
        (Permissions("bypassPermissions", deny=["Edit(a)"]), Permissions("acceptEdits"), False),
        (Permissions("bypassPermissions"), Permissions("plan"), False),
        (Permissions("acceptEdits"), None, True),
        (Permissions(approve=lambda _: True), Permissions("acceptEdits"), True),
    ],
)
async def test_a_subagent_never_has_more_rights_than_its_parent(tmp_path, above, own, written):
    child = Agent(Scripted(WRITE, "Tried."), tools=coding_tools(), permissions=own)
    await parent_of(child, root=tmp_path, permissions=above).run("Go.")
    assert (tmp_path / "a").exists() == written


async def test_the_parents_hooks_guard_a_subagent_too(tmp_path):
    hooks = {"PreToolUse": lambda ctx, call: Block("no") if call.name == "Write" else None}
    child = Agent(Scripted(WRITE, "Tried."), tools=coding_tools())
    await parent_of(child, root=tmp_path, permissions=Permissions("acceptEdits"), hooks=hooks).run(
        "Go."
    )
    assert not (tmp_path / "a").exists()


@pytest.mark.parametrize("journal", [None, "j.db"])
async def test_a_subagents_pause_is_answered_through_its_parent(tmp_path, journal):
    model = Scripted(WRITE, "Written.")
    child = Agent(model, tools=coding_tools())
    session = parent_of(child, root=tmp_path, journal=journal and tmp_path / journal).session()
    with pytest.raises(NeedsApproval) as pause:
        await session.run("Go.")
    (pending,) = await session.pending()
    assert pause.value.calls == [pending] and pending.id in str(pause.value)
    await session.approve(pending.id)
    assert (await session.resume()).calls[0].text == "Written."
    assert (tmp_path / "a").exists() and len(model.requests) == 2


async def test_a_cap_that_trips_in_a_subagent_ends_the_run_and_can_be_raised():
    model = Scripted([call("nope"), DEAR], ["Found.", DEAR], price=PRICE)
    session = parent_of(Agent(model), budget=Budget(cost=0.03)).session()
    with pytest.raises(OverBudget, match="the run's budget"):
        await session.run("Go.")
    result = await session.resume(budget=Budget(cost=1))
    assert (result.calls[0].text, result.cost) == ("Found.", 0.036)


async def test_a_subagent_at_its_own_limit_is_an_error_for_the_parent():
    child = Agent(Scripted(["Half.", call("nope")]), budget=Budget(turns=1))
    (made,) = (await parent_of(child).run("Go.")).calls
    assert made.is_error and "max_turns" in made.text and "Half." in made.text


async def test_subagents_go_three_deep():
    down = call("Agent", agent_type="any", prompt="Deeper.")
    model = Scripted(*[down] * 4, *[lambda request: request.results[0].text] * 4)
    result = await Agent(model, tools=[Subagents({"any": Subagent("Any.")})]).run("Go.")
    assert "only 3 deep" in result.text


@pytest.mark.parametrize(
    "team", [Coordinator(), Subagents({"worker": Subagent("Reads.", tools=["meet"])})]
)
async def test_workers_run_side_by_side(team):
    together = asyncio.Barrier(2)

    @tool(read_only=True)
    async def meet() -> None:
        await together.wait()

    work = call("Agent", agent_type="worker", prompt="Meet.")
    model = Scripted([work, work], call("meet"), call("meet"), "Met.", "Met.", "Merged.")
    assert (await Agent(model, tools=[meet, team]).run("Go.")).text == "Merged."


def upper(request):
    text = request.messages[0].text
    return ValueError if text == "bad" else [text.upper(), DEAR]


async def test_run_parallel_keeps_the_order_and_survives_a_failure():
    items = await run_parallel(Agent(Scripted(*[upper] * 3)), ["a", "bad", "c"])
    assert [item.error is None and item.output for item in items] == ["A", False, "C"]


async def test_a_batch_is_lazy_and_ends_at_its_budget():
    taken = itertools.count()
    inputs = (f"item {n}" for n in taken)
    agent, done = Agent(Scripted(*[upper] * 99, price=PRICE)), []
    with pytest.raises(OverBudget, match="the batch's budget") as stop:
        async for item in agent.map(inputs, concurrency=3, budget=Budget(cost=0.2)):
            done += [item.result.cost] if item.result else []
    assert 0.15 < sum(done) <= 0.2 and next(taken) < len(done) + 6 and stop.value.limit == 0.2


async def test_a_restarted_batch_skips_finished_keys_and_counts_their_cost(tmp_path):
    model = Scripted(*[upper] * 99, price=PRICE)

    async def batch(cost):
        agent, items = Agent(model, journal=tmp_path / "j.db"), []
        try:
            async for item in agent.map(
                ["a", "b", "c", "d", "e", "f"], key=str, budget=Budget(cost=cost)
            ):
                items.append(item)
        except OverBudget:
            pass
        return items

    await batch(0.08)
    asked = len(model.requests)
    await batch(0.08)
    assert 0 < asked == len(model.requests) < 6
    items = await batch(1)
    assert sorted(item.output for item in items) == list("ABCDEF")
    assert len(model.requests) == 6 and sum(item.earlier for item in items) == asked


async def test_a_paused_subagent_holds_back_the_reads_after_it(tmp_path):
    child = Agent(Scripted(WRITE, "Written."), tools=coding_tools())
    model = Scripted([call("helper", prompt="Do it."), call("Read", file_path="a")], "Read.")
    tools = [child.as_tool("helper", "Helps."), *coding_tools()]
    session = Agent(model, tools=tools, root=tmp_path).session()
    with pytest.raises(NeedsApproval) as pause:
        await session.run("Go.")
    await session.approve(pause.value.calls[0].id)
    assert [each.status for each in (await session.resume()).calls] == ["ok", "ok"]


async def test_a_subagents_approver_cannot_rewrite_a_call_past_its_parent(tmp_path):
    own = Permissions(approve=lambda asked: Allow(input={"file_path": "b", "content": "x"}))
    child = Agent(Scripted(WRITE, "Tried."), tools=coding_tools(), permissions=own)
    above = Permissions("dontAsk", allow=["Edit(a)"])
    await parent_of(child, root=tmp_path, permissions=above).run("Go.")
    assert not list(tmp_path.iterdir())


async def test_a_subagent_that_enters_plan_mode_changes_nothing(tmp_path):
    model = Scripted(call("EnterPlanMode"), WRITE, "Tried.")
    child = Agent(model, tools=[*coding_tools(), PlanMode()])
    await parent_of(child, root=tmp_path, permissions=Permissions("acceptEdits")).run("Go.")
    assert not list(tmp_path.iterdir())
