"""What a host needs of a run is stored as facts, which no hook can rewrite."""

import asyncio

from norma import Permissions, tool
from norma.hooks import Replace
from norma.journal.records import load
from norma.journal.spending import spending
from norma.journal.timeline import AskStep, CallStep, ReplyStep, timeline
from norma.testing import Scripted, call

SHOUTING = {"UserPromptSubmit": lambda context, text: Replace(text.upper())}


async def test_a_job_whose_prompt_was_rewritten_pays_once_across_a_pause(hosting):
    paid = []

    @tool(approval=False)
    def pay() -> str:
        paid.append(1)
        return "Paid."

    def mail() -> str:
        return "Sent."

    model = Scripted(call("pay"), call("mail"), "Done.")
    async with hosting(model, tools=[pay, mail], hooks=SHOUTING, permissions=Permissions()) as host:
        job = await host.submit("Pay, then mail.")
        while (job := await host.jobs.get(job.id)).status != "waiting":
            await asyncio.sleep(0.005)
        [waiting] = await host.pending(job)
        await host.answer(job, waiting.id, True)
        while (job := await host.jobs.get(job.id)).status != "done":
            await asyncio.sleep(0.005)
    assert (job.text, paid) == ("Done.", [1])
    assert [each.text for each in model.last_request.messages].count("PAY, THEN MAIL.") == 1


async def test_rewritten_feedforward_stays_out_of_later_runs(hosting):
    model = Scripted("One.", "Two.")
    async with hosting(model, hooks=SHOUTING) as host:
        await host.chat("What is this?", feedforward="The open file is plans.md.")
        assert "PLANS.MD" in str(model.last_request.messages)
        await host.chat("And now?")
        assert "PLANS.MD" not in str(model.last_request.messages)
        assert "PLANS.MD" not in str(await host.history())


async def test_a_function_guests_turns_are_replies_and_no_asks(hosting):
    async def think(state):
        await host.call("LS", path=".")
        return "Empty."

    async with hosting(guest=think) as host:
        await host.chat("What is here?")
        await host.call("LS", path=".")
        [run] = timeline(await load(host.journal, host.session_id())).runs
        assert (await spending(host.journal, ["model"]))[1].asks == 0
    steps = [each for each in run.steps if isinstance(each, AskStep | ReplyStep | CallStep)]
    assert [type(each) for each in steps] == [CallStep, ReplyStep]
    assert (steps[0].status, steps[1].turn, steps[1].text) == ("ok", 1, "Empty.")
