"""What a tool gives the user's program, apart from what it gives the model."""

import pytest
from provider import Reply

from norma import Agent, Displayed, Model, events, tool
from norma.hooks import Block, Replace
from norma.testing import Scripted, call, replay

TABLE = {"rows": [["kettle", 30]]}


def giving(display):
    return tool(lambda: Displayed("One order.", display), name="orders", read_only=True)


async def test_a_display_is_streamed_recorded_and_replayed_but_never_sent(provider, tmp_path):
    provider.script(Reply(calls=[("orders", {})]), "Done.")
    model = Model("openai:test", base_url=provider.url, api_key="dummy", debug_log=tmp_path / "log")
    agent = Agent(model, tools=[giving(TABLE)], journal=tmp_path / "j.db")
    async with agent.session("s").stream("Go.") as run:
        shown = [each.display async for each in run if isinstance(each, events.ToolResult)]
    stored = await agent.session("s").messages()
    assert shown == [TABLE] == [run.result.calls[0].display] == [stored[2].results[0].display]
    sent = (tmp_path / "log").read_text()
    assert "One order." in sent and "kettle" not in sent
    assert (await replay(agent, agent.session("s"))).results[0].calls[0].display == TABLE


@pytest.mark.parametrize("verdict", [Replace("[redacted]"), Block("private")])
async def test_a_hook_sees_the_display_and_what_it_hides_takes_that_along(verdict):
    hooks = {"PostToolUse": lambda ctx, call, result: verdict if result.display else None}
    agent = Agent(Scripted(call("orders"), "Done."), tools=[giving(TABLE)], hooks=hooks)
    assert "kettle" not in repr((await agent.run("Go.")).messages)


@pytest.mark.parametrize(
    ("given", "kept"),
    [("\ud800", "\ufffd"), ("x" * 2**21, "[The display was left out: it is over 1 MB.]")],
    ids=["surrogate", "large"],
)
async def test_a_display_that_cannot_be_kept_does_not_fail_the_call(given, kept):
    result = await Agent(Scripted(call("orders"), "Done."), tools=[giving(given)]).run("Go.")
    assert [(each.status, each.display) for each in result.calls] == [("ok", kept)]
