"""What is too large is refused or left out, and never copied."""

import itertools

import pytest

from norma import Agent, Context, Media, SetupError, events, tool
from norma.testing import Scripted, call

OVER = 33 << 20


@pytest.mark.parametrize(
    "start",
    [
        lambda model: Agent(model).run("x" * OVER),
        lambda model: Agent(model).run(["Look.", Media("image/png", bytes(OVER))]),
        lambda model: Agent(model, system="x" * OVER).run("Go."),
        lambda model: Agent(model).run("Go.", history=[{"role": "user", "content": "x" * OVER}]),
    ],
)
async def test_a_message_that_no_provider_takes_is_refused(start):
    with pytest.raises(SetupError, match="33 MB is over the 32 MB"):
        await start(model := Scripted("Yes."))
    assert not model.requests


@pytest.mark.parametrize(
    ("give", "text"),
    [
        (lambda: Media("application/pdf", bytes(OVER)), "too large to send"),
        (lambda: itertools.repeat("x" * 100_000), "characters left out"),
    ],
)
async def test_a_result_without_bounds_is_cut(give, text):
    agent = Agent(Scripted(call("give"), "Done."), tools=[tool(give, name="give", read_only=True)])
    assert text in (await agent.run("Go.")).calls[0].text


async def test_progress_does_not_pile_up_behind_a_slow_reader():
    @tool(read_only=True)
    async def busy(ctx: Context) -> None:
        for n in range(50_000):
            ctx.progress(str(n))

    async with Agent(Scripted(call("busy"), "Done."), tools=[busy]).stream("Go.") as run:
        kinds = [type(event) async for event in run]
    assert 9000 < kinds.count(events.Progress) < 11_000
    assert events.ToolResult in kinds and run.result.text == "Done."
