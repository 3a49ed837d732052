"""Both browser protocols, through a real server, to the real `ai` and `@ag-ui/client` packages."""

import asyncio
import base64
import io
import socket
from dataclasses import dataclass
from functools import partial

import pytest
import uvicorn
from PIL import Image
from real.chat_clients import PROTOCOLS, Client, node_with_clients
from starlette.applications import Starlette
from starlette.routing import Route

from norma import Agent, Ending, ModelError, Price, tool
from norma.events import Citation, Text
from norma.hooks import Block
from norma.protocols import browser
from norma.testing import Scripted, call, think

pytestmark = pytest.mark.real
DENIED = "refund: The call was not allowed."


@pytest.fixture(scope="module")
def node(tmp_path_factory):
    with node_with_clients(tmp_path_factory.mktemp("clients")) as started:
        yield started


class Shop:
    def __init__(self, journal):
        self.paid, self.options, self.journal = [], {}, journal

        @tool
        def refund(amount: int) -> str:
            """Pay back."""
            self.paid.append(amount)
            return f"Paid {amount}."

        @tool(read_only=True)
        async def look(fails: bool = False) -> str:
            """Look."""
            if fails:
                raise OSError("postgresql://admin:hunter2@db")
            return "A kettle."

        self.tools = [refund, look]

    def script(self, *steps, tools=(), **options):
        self.model = Scripted(*steps, price=Price(input=3, output=15))
        self.agent = Agent(self.model, tools=[*self.tools, *tools], journal=self.journal, **options)

    async def respond(self, protocol, request):
        return await protocol(
            self.agent, request, owner=request.cookies["customer"], **self.options
        )


@pytest.fixture
def shop(tmp_path):
    return Shop(tmp_path / "journal.db")


@pytest.fixture(params=PROTOCOLS)
async def tab(request, node, shop):
    methods = ["GET", "POST", "DELETE"]
    routes = [
        Route("/api/chat{path:path}", partial(shop.respond, browser.ai_sdk), methods=methods),
        Route("/api/ag-ui{path:path}", partial(shop.respond, browser.ag_ui), methods=methods),
    ]
    config = uvicorn.Config(Starlette(routes=routes), log_config=None, lifespan="off", ws="none")
    server = uvicorn.Server(config)
    with socket.create_server(("127.0.0.1", 0)) as listener:
        address = f"http://127.0.0.1:{listener.getsockname()[1]}"
        serving = asyncio.create_task(server.serve([listener]))
        yield partial(Client, node, request.param, address)
        server.should_exit = server.force_exit = True
        await serving


async def agrees_with_the_journal(tab, view):
    for way in ("load", "reload"):
        again = await getattr(tab(), way)()
        assert (again.shown, again.waiting, again.cost) == (view.shown, view.waiting, view.cost)


async def test_thinking_text_calls_and_cost_arrive_and_an_exception_does_not(tab, shop):
    first = [think("Hm"), think("m."), "Let me ", "look.", call("look"), call("look", fails=True)]
    shop.script(first, ['A "kettle"', " 🫖\n\ndata: x"], "Bye.")
    client = tab()
    view = await client.say("What did I buy?")
    assert view.shown == [
        "user: What did I buy?",
        "thinking: Hmm.",
        "assistant: Let me look.",
        "look: A kettle.",
        "look: The tool failed.",
        'assistant: A "kettle" 🫖\n\ndata: x',
    ]
    assert view.cost == float((await shop.agent.spending("owner"))["ana"].cost) > 0
    Image.new("RGB", (2, 2)).save(picture := io.BytesIO(), "png")
    encoded = base64.b64encode(picture.getvalue()).decode()
    view = await client.say("Thanks.", f"data:image/png;base64,{encoded}")
    assert view.shown[-3:] == [f"file: {encoded}", "user: Thanks.", "assistant: Bye."]
    assert shop.model.last_request.messages[-1].blocks[0].data == picture.getvalue()
    await agrees_with_the_journal(tab, view)


async def test_calls_wait_for_buttons_and_a_second_tab_cannot_run_them_again(tab, shop):
    calls = [call("look"), call("refund", amount=5), call("look"), call("refund", amount=7)]
    shop.script(calls, call("refund", amount=9), "Done.")
    client, second = tab(), tab()
    view = await client.say("Pay me.")
    assert view.waiting == [["refund", {"amount": 5}], ["refund", {"amount": 7}]]
    await agrees_with_the_journal(tab, view)
    await second.load()
    view = await client.answer(True, False)
    assert (view.waiting, shop.paid) == ([["refund", {"amount": 9}]], [5])
    assert (await second.answer(True, True)).waiting == view.waiting
    view = await client.answer(True)
    results = ["look: A kettle.", "look: A kettle.", DENIED, "refund: Paid 5.", "refund: Paid 9."]
    assert sorted(view.shown[1:-1]) == sorted(results)
    assert (view.shown[-1], view.error, shop.paid) == ("assistant: Done.", None, [5, 9])
    assert sorted((await tab().reload()).shown) == sorted(view.shown)


async def test_on_postgresql_a_call_is_approved_after_a_reload(tab, shop, postgres):
    shop.journal = postgres
    shop.script(call("refund", amount=5), "Done.")
    await tab().say("Pay me.")
    later = tab()
    assert (await later.reload()).waiting == [["refund", {"amount": 5}]]
    assert (await later.answer(True)).shown[-2:] == ["refund: Paid 5.", "assistant: Done."]
    assert shop.paid == [5]


async def test_a_subagents_call_is_approved_as_itself(tab, shop):
    clerk = Agent(Scripted(call("refund", amount=5), "Paid."), tools=shop.tools)
    shop.script(call("clerk", prompt="Pay."), "Done.", tools=[clerk.as_tool("clerk", "Pays.")])
    client = tab()
    assert (await client.say("Pay me.")).waiting == [["refund", {"amount": 5}]]
    view = await client.answer(True)
    assert (view.shown[1:], shop.paid) == (["clerk: Paid.", "assistant: Done."], [5])


async def test_a_new_message_denies_what_waits(tab, shop):
    shop.script(call("refund", amount=5), "Very well.")
    client = tab()
    await client.say("Pay me.")
    view = await client.say("Never mind.")
    assert (view.shown[-1], view.waiting, shop.paid) == ("assistant: Very well.", [], [])
    assert DENIED in (await tab().reload()).shown


async def test_staff_approve_where_the_customer_may_not_and_a_reload_goes_on(tab, shop):
    shop.script(call("refund", amount=5), "Done.")
    shop.options = {"may_approve": False}
    client = tab()
    await client.say("Pay me.")
    assert "Someone else has to approve" in (await client.answer(True)).error
    session = shop.agent.session("chat-1")
    [waiting] = await session.pending()
    await session.approve(waiting.id, by="the manager")
    assert (await client.reload()).shown[1:] == ["refund: Paid 5.", "assistant: Done."]


async def test_text_that_is_void_leaves_the_screen(tab, shop):
    verdicts = iter(["Be polite.", None])
    broken = ModelError("lost", "reset", retry_after=0)
    steps = (
        [think("Rude."), "Go away."],
        ["Good ", Ending("length")],
        ["riddance", broken],
        "morning.",
    )

    def stop(ctx, *_):
        why = next(verdicts)
        return why and Block(why)

    shop.script(*steps, hooks={"Stop": stop})
    view = await tab().say("Hello.")
    assert (view.shown, view.error) == (["user: Hello.", "assistant: Good morning."], None)
    await agrees_with_the_journal(tab, view)


async def test_each_page_that_is_cited_is_a_source_once(tab, shop):
    urls = ["https://a.example/", "javascript:alert(1)", "https://a.example/", "https://b.example/"]
    shop.script(Text("It rains.", citations=tuple(Citation(url, "News") for url in urls)))
    view = await tab().say("Weather?")
    assert view.shown[2:] == ["source: News https://a.example/", "source: News https://b.example/"]
    await agrees_with_the_journal(tab, view)


@dataclass
class Verdict:
    words: str
    stars: int


async def test_a_typed_answer_grows_and_its_json_is_no_text(tab, shop):
    shop.script(['{"words": "Ba', 'd"}'], ['{"words": "Go', 'od", "stars": 5}'])
    shop.options = {"output": Verdict}
    view = await tab().say("Rate it.")
    assert view.shown == ["user: Rate it.", 'answer: {"words":"Good","stars":5}']
    assert ["answer", {"words": "Go"}] in view.passing
    await agrees_with_the_journal(tab, view)


async def test_a_reply_outlives_its_connection_and_is_not_asked_for_twice(tab, shop):
    more = asyncio.Event()
    shop.script([think("Hm."), "Once upon ", more, "a time."])
    client, reloaded = tab(), tab()
    await client.say("Tell a tale.", waits=False)
    await client.until("assistant: Once upon ")
    await client.drop()
    await client.finish()
    assert "still being answered" in (await tab().say("Hurry.")).error
    await client.reconnect(waits=False)
    await reloaded.reload(waits=False)
    await reloaded.until("assistant: Once upon ")
    more.set()
    whole = ["user: Tell a tale.", "thinking: Hm.", "assistant: Once upon a time."]
    assert (await client.finish()).shown == (await reloaded.finish()).shown == whole


async def test_a_failure_is_told_in_plain_words_and_can_be_tried_again(tab, shop, caplog):
    shop.script(ModelError("the key sk-1 was refused", "auth"), "Hello.")
    client = tab()
    view = await client.say("Hi.")
    assert view.error == "The assistant is not available just now. Please try again."
    assert "sk-1 was refused" in caplog.text
    view = await client.retry()
    assert (view.shown, view.error) == (["user: Hi.", "assistant: Hello."], None)
    assert [each.text for each in shop.model.last_request.messages] == ["Hi."]


async def test_a_run_that_failed_after_a_refund_is_resumed_and_not_taken_back(tab, shop):
    shop.script(call("refund", amount=5), ModelError("no", "auth"), "Done.")
    client = tab()
    await client.say("Pay me.")
    assert (await client.answer(True)).error
    view = await client.retry()
    assert (view.shown[1:], shop.paid) == (["refund: Paid 5.", "assistant: Done."], [5])
    await client.retry()
    assert len(await shop.agent.session("chat-1").messages()) == 4
