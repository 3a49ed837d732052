import pytest

from norma import Agent, Context, tool
from norma.testing import Scripted, assert_never_ran, call


async def test_a_misspelt_argument_stops_the_call_and_any_other_stray_does_not():
    @tool(approval=False)
    def purge(ctx: Context[str] | None = None, dry_run: bool = False):
        return (each for each in (ctx.value, dry_run))

    model = Scripted([call("purge", dryRun=True), call("purge", dry_run=True, why="x")], "Done.")
    result = await Agent(model, tools=[purge], system=lambda: "Tidy.").run("Go.", context="db")
    assert "did you mean dry_run" in result.calls[0].text and result.calls[1].text == '["db",true]'
    for unwanted in (purge, "pugre"):
        with pytest.raises(AssertionError):
            assert_never_ran(result, unwanted)


class Customer:
    def __init__(self, name):
        self.name, self.connection = name, object()


async def test_a_batch_reuses_an_answer_only_for_the_same_context_and_outlives_a_bad_row():
    agent = Agent(Scripted("Ana's.", "Bo's."))

    async def balance(name):
        rows = [{"ask": "My balance?"}, {}]
        items = agent.map(rows, prompt=lambda row: row["ask"], key=str, context=Customer(name))
        return sorted([str(item.error or item.output) async for item in items])

    assert (await balance("ana"))[0] == "Ana's."
    assert await balance("bo") == ["Bo's.", "prompt= raised KeyError('ask') on this input"]
    assert (await balance("ana"))[0] == "Ana's."


def test_a_context_of_none_is_a_context():
    def where(ctx: Context[None]) -> str:
        return str(ctx.root)

    assert tool(where).schema["properties"] == {}
