"""The virtual clock and the assertions."""

import asyncio
import time

import pytest

from norma import Agent, Budget, ModelError, PastDeadline, Permissions, Price, tool
from norma.testing import Scripted, assert_calls, assert_never_ran, assert_within, call
from norma.testing.clock import VirtualClock


@pytest.fixture
def clock():
    with VirtualClock().running() as running:
        yield running


@tool(read_only=True)
async def wait(seconds: float) -> None:
    await asyncio.sleep(seconds)


@tool
def pay(amount: int) -> None: ...


async def test_sleeps_backoffs_and_deadlines_pass_at_once(clock):
    busy = ModelError("busy", "rate_limit", retry_after=50)
    steps = busy, call("wait", seconds=100), call("wait", seconds=9999)
    with pytest.raises(PastDeadline) as late:
        await Agent(Scripted(*steps), tools=[wait], budget=Budget(time="5min")).run("Go.")
    assert [each.status for each in late.value.result.calls] == ["ok", "unknown"]
    assert 299 < late.value.result.seconds < 310 and clock.skipped > 290


def test_the_clock_waits_for_threads_and_can_be_moved_from_one(clock):
    @tool(read_only=True)
    def slow() -> None:
        time.sleep(0.05)
        clock.advance("20s")

    @tool(read_only=True)
    async def pooled() -> None:
        await asyncio.to_thread(time.sleep, 0.05)

    model = Scripted(call("slow"), call("pooled"), "Done.")
    result = Agent(model, tools=[slow, pooled], budget=Budget(time="30s")).run_sync("Go.")
    assert 20 < result.seconds < 25


async def test_the_clock_waits_for_a_server(clock, provider):
    provider.script("Hello.")
    assert (await Agent(provider.model(), budget=Budget(time="9s")).run("Go.")).text == "Hello."


@pytest.fixture
async def result():
    steps = (
        call("wait", seconds=0),
        call("pay", amount=1),
        call("pay", amount=2),
        call("pay", amount=3),
    )
    rules = Permissions(approve=lambda call: call.input["amount"] < 3)
    model = Scripted(*steps, "Done.", price=Price(0, 0, request=0.01))
    return await Agent(model, tools=[wait, pay], permissions=rules).run("Go.")


def test_assertions_that_hold(result):
    assert_calls(result, "wait", "pay", call("pay", amount=2), ...)
    assert_calls(result, ..., call("pay", amount=2), ...)
    assert_never_ran(result, call("pay", amount=3), "refund")
    assert_within(result, cost="$0.05", time="1min", turns=5)


@pytest.mark.parametrize(
    ("check", "told"),
    [
        (lambda r: assert_calls(r), "expected no calls"),
        (lambda r: assert_calls(r, "pay", ...), r"wait\(seconds=0\): ok"),
        (lambda r: assert_calls(r, ..., call("pay", amount=2), "wait", ...), "expected ..., pay"),
        (lambda r: assert_calls(r, ..., call("pay", amount=3)), r"pay\(amount=3\): denied"),
        (lambda r: assert_never_ran(r, "pay"), r"pay\(amount=2\): ok"),
        (lambda r: assert_within(r, cost=0.049, turns=4), r"\$0.05, against \$0.049; .*5 turns"),
        (lambda r: assert_within(r, time=1e-6), "it took"),
    ],
)
def test_assertions_that_fail_say_what_happened(result, check, told):
    with pytest.raises(AssertionError, match=told):
        check(result)


async def test_a_slip_in_a_name_is_noticed_but_another_word_is_not():
    stop = tool(lambda: "ok", name="stop", read_only=True)
    result = await Agent(Scripted(call("stop"), "Done."), tools=[stop]).run("Go.")
    assert_never_ran(result, "post")
    for slip in ("Stop", "sotp"):
        with pytest.raises(AssertionError, match="looks like a slip"):
            assert_never_ran(result, slip)
