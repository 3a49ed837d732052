"""Paying an invoice: three agents review it, a person decides, a day passes, and it is paid.

python examples/workflow/invoices.py anthropic:claude-sonnet-5-6
norma sessions send invoice-7 decision --json '{"pay": true, "by": "ana"}' --journal invoices.db
python examples/workflow/invoices.py anthropic:claude-sonnet-5-6

Kill it at any moment, and run it again: no finished ask is repeated, and it pays at most once.
"""

import asyncio
import sys
from dataclasses import dataclass
from pathlib import Path

from norma import Agent, Budget, Context, Flow, Model, OutcomeUnknown, Waiting, tool, workflow

ROLES = {
    "arithmetic": "Check that the invoice adds up. Answer in one line.",
    "policy": "Check the invoice against the policy: no gifts, no alcohol. Answer in one line.",
    "fraud": "Look for signs of fraud in the invoice. Answer in one line.",
}


@dataclass
class Invoice:
    number: int
    text: str
    dollars: int


@dataclass
class Decision:
    pay: bool
    by: str


@dataclass
class Office:
    """What is not stored with a run, and so is given to each."""

    model: Model | str
    bank: Path
    cooling_off: str = "1d"


@tool(approval=False)
def transfer(ctx: Context[Office], dollars: int) -> str:
    """Stands in for a bank, which knows each transfer by the call's id."""
    with ctx.value.bank.open("a") as bank:
        bank.write(f"{ctx.call_id} {dollars}\n")
    return "Sent."


def was_sent(bank: Path, call_id: str) -> bool:
    return bank.exists() and call_id in bank.read_text()


async def pay(flow: Flow, dollars: int) -> None:
    """A transfer that was cut off is never made again by itself, so ask the bank about it."""
    while True:
        try:
            await flow.call(transfer, dollars=dollars)
            return
        except OutcomeUnknown as unknown:
            if await flow.step(was_sent, flow.context.value.bank, unknown.call_id):
                return


@workflow(budget=Budget(cost="$0.50"))
async def settle(flow: Flow, invoice: Invoice) -> str:
    office: Office = flow.context.value
    reviewers = [Agent(office.model, system=role) for role in ROLES.values()]
    reviews = await asyncio.gather(*(each.run(invoice.text) for each in reviewers))
    report = " ".join(f"{name}: {each.text}" for name, each in zip(ROLES, reviews, strict=True))
    await flow.step(print, report)
    decision = await flow.wait("decision", output=Decision, timeout="14d")
    if not decision.pay:
        return f"Refused by {decision.by}. {report}"
    await flow.sleep(office.cooling_off)
    await pay(flow, invoice.dollars)
    return f"Paid ${invoice.dollars}, as {decision.by} decided. {report}"


if __name__ == "__main__":
    invoice = Invoice(7, "2 chairs at $40 each, and delivery at $10. Total: $90.", 90)
    office = Office(sys.argv[1], Path("bank.txt"), *sys.argv[2:])
    try:
        result = settle.run_sync(invoice, id="invoice-7", journal="invoices.db", context=office)
        print(result.output, result.cost)
    except Waiting as waiting:
        print(waiting)
