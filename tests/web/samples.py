"""Sessions as real agents record them, on scripted models."""

import io
import sqlite3
from contextlib import closing, suppress
from dataclasses import dataclass

from PIL import Image

from norma import (
    Agent,
    Budget,
    NeedsApproval,
    Permissions,
    Price,
    Subagent,
    Subagents,
    Usage,
    ask,
    tool,
    workflow,
)
from norma.core.messages import Media
from norma.orchestrator.backlog import Task
from norma.orchestrator.records import Records
from norma.testing import Ending, Scripted, call, think
from norma.tools import coding_tools, question_tool

PRICE = Price(input=3, output=15, cache_read=0.3, cache_write=3.75)
CART = '''"""Totals for a cart."""

from decimal import Decimal


def total(items, discount=0):
    subtotal = sum(item.price * item.count for item in items)
    return round(subtotal * (1 - discount), 2)
'''
OLD = "    return round(subtotal * (1 - discount), 2)"
NEW = """    due = Decimal(subtotal) * (1 - Decimal(discount))
    return due.quantize(Decimal("0.01"))"""
HOSTILE = (
    "<script>window.hit=1</script><img src=x onerror=window.hit=1></textarea></pre>\"'>\u202e "
    "[a](javascript:window.hit=1) ![b](pixel.png)"
)


def model(*steps, name="anthropic:claude-sonnet-5-6", price=PRICE):
    """Each ask sends 300 tokens more than the last, and finds the last's in the cache."""

    def billed(n, step):
        size = 900 + 300 * n
        usage = Usage(size, 120, cache_read=(size - 300) * bool(n), cache_write=200)
        return [*(step if isinstance(step, list) else [step]), Ending(usage=usage)]

    made = Scripted(*(billed(n, step) for n, step in enumerate(steps)), price=price)
    made.name = name
    return made


def agent(journal, root, *steps, tools=(), mode="acceptEdits", **options):
    (root / "cart.py").write_text(CART)
    return Agent(
        model(*steps, **options),
        system="You fix bugs.",
        tools=[*coding_tools(), *tools],
        root=root,
        journal=journal,
        permissions=Permissions(mode),
        budget=Budget(cost="$0.50"),
    )


async def fixed(journal, root, id="rounding"):
    """Five turns, with a subagent, a failed call and an edit."""
    searcher = model(
        call("Grep", pattern="discount"), "Only `total` uses it.", name="anthropic:claude-haiku-5-5"
    )
    explorer = Subagent("Searches.", model=searcher, tools=["Grep"])
    steps = [
        [
            think("Start from the total."),
            "I'll read the cart first.",
            call("Read", file_path="cart.py"),
            call("Read", file_path="tax.py"),
        ],
        call("Agent", agent_type="explorer", prompt="Find every use of the discount."),
        [
            "The total is rounded as a float.",
            call("Edit", file_path="cart.py", old_string=OLD, new_string=NEW),
        ],
        call("Grep", pattern=r"round\("),
        "Fixed. `total` now works in **Decimal**, so a discounted cart no longer loses a cent.",
    ]
    made = agent(journal, root, *steps, tools=[Subagents({"explorer": explorer})])
    return await made.session(id).run("A discounted cart comes out a cent short. Find out why.")


async def waiting(journal, root, id="paused"):
    """A session whose edit waits for approval."""
    edit = call("Edit", file_path="cart.py", old_string=OLD, new_string=NEW)
    made = agent(journal, root, call("Read", file_path="cart.py"), edit, "Done.", mode="default")
    with suppress(NeedsApproval):
        await (session := made.session(id)).run("Use Decimal for the cart's total.")
    return session


async def paused(journal, root, id, *calls, tools=()):
    """A session that stopped at these calls."""

    def refund(amount: int) -> str:
        return f"refunded {amount}"

    tools = [refund, question_tool(), *tools]
    session = agent(journal, root, list(calls), "Done.", tools=tools, mode="default").session(id)
    with suppress(NeedsApproval):
        await session.run(f"Settle the case {id}.")
    return session


async def refunds(journal, root, id, *amounts):
    return await paused(journal, root, id, *(call("refund", amount=each) for each in amounts))


async def questioning(journal, root, id="question"):
    colours = [{"label": "Red", "description": "Like the logo"}, {"label": "Blue"}]
    sizes = [{"label": "Small"}, {"label": "Medium"}, {"label": "Large"}]
    asked = [
        {"question": "Which colour?", "header": "Colour", "options": colours},
        {"question": "Which sizes?", "options": sizes, "multiSelect": True},
    ]
    return await paused(journal, root, id, call("AskUserQuestion", questions=asked))


async def pictured(journal, root, id="pictured"):
    """A tool gives an image of 40 by 30 pixels, and the reply has Markdown and arithmetic."""
    Image.new("RGB", (40, 30), "teal").save(data := io.BytesIO(), "PNG")

    @tool(read_only=True)
    def snapshot():
        return Media("image/png", data.getvalue())

    reply = "# Volume\n\nIt is 2*3*4, see __init__.py."
    await agent(journal, root, call("snapshot"), reply, tools=[snapshot]).session(id).run("Look.")


def damage(file, session):
    """Spoil the entry that says which call waits."""
    key = "SELECT key FROM sessions WHERE id = ?"
    with closing(sqlite3.connect(file)) as db, db:
        spoil = f"UPDATE entries SET fact = '{{' WHERE kind = 'paused' AND session = ({key})"
        assert db.execute(spoil, (session,)).rowcount


async def hostile(journal, root):
    """Markup in every place that a model, a tool or a user can write to. Its last call waits."""

    def echo(text: str) -> str:
        return text

    write = call("Write", file_path="page.html", content=HOSTILE)
    steps = [
        [think(HOSTILE), HOSTILE, write, call(HOSTILE, **{HOSTILE: HOSTILE})],
        call("echo", text=HOSTILE),
    ]
    made = agent(journal, root, *steps, tools=[echo], name=HOSTILE)
    id = HOSTILE.replace("\u202e", "")
    with suppress(NeedsApproval):
        await made.session(id).run(HOSTILE)
    return id


async def long(journal, root, turns, id="long"):
    async def page(n: int) -> str:
        return f"{n:8}" * 256

    made = Agent(
        Scripted(price=PRICE),
        tools=[page],
        root=root,
        journal=journal,
        permissions=Permissions(allow=["page"]),
        budget=Budget(turns=turns),
    )

    def step(n):
        made.model.requests.clear()
        return [
            f"Page {n}.",
            *[call("page", n=n)] * (n < turns),
            Ending(usage=Usage(900, 20 + n % 50)),
        ]

    made.model.steps += [lambda request, n=n: step(n) for n in range(1, turns + 1)]
    await made.session(id).run("Read every page.")


def cycle(root):
    with closing(Records(root / ".norma")) as records:
        run = records.begin(Task("shop-12", "Round totals with Decimal"), "main", "0" * 40)
        records.change(run, iteration=1, cost_micros=183_400, verdict="pass")
        said = ["One edit to cart.py, and a test.", "Made both.", "The test passes.", "Close it."]
        for index, role in enumerate(["plan", "do", "check", "act"], 1):
            records.begin_step(run, index, role)
            records.end_step(run, index, "ok", said[index - 1])
        records.note(run, "verify", "pytest -q passed")
        records.end(run, "passed", "Landed on main.")
    return run


@dataclass
class Order:
    number: int
    items: list[str]


def load_order(number, shop) -> Order:
    return Order(number, ["kettle", "teapot"])


def price(order):
    return 40 * len(order.items)


@workflow
async def ordering(flow, number):
    order = await flow.step(load_order, number, shop="Oslo")
    await ask(model("It is."), f"Is ${await flow.step(price, order)} fair?")
    await flow.wait("decision", output=bool, timeout="14d")
    await flow.sleep("1d")


def move_back(file, days, before):
    """As if so many days had passed just before the entry that has these bytes."""
    with closing(sqlite3.connect(file)) as db, db:
        first = "SELECT id FROM entries WHERE instr(fact, ?)"
        db.execute(f"UPDATE entries SET at = at - ? WHERE id < ({first})", (days * 86_400, before))
