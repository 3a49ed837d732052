"""A shop's support chat. Each customer has their own conversations and their own daily cap.

    npm install && npm run build
    pip install fastapi uvicorn
    uvicorn app:app --workers 2

Then open http://127.0.0.1:8000/sign-in/ana. The page uses the AI SDK at /api/chat, and any AG-UI
client can have the same conversations at /api/ag-ui.
"""

import logging
import os
import sqlite3
from contextlib import closing
from typing import Annotated

from fastapi import Cookie, Depends, FastAPI, HTTPException, Request
from fastapi.responses import FileResponse, RedirectResponse, Response

from norma import Agent, Budget, BudgetState, Context, ToolError, tool
from norma.protocols.browser import ag_ui, ai_sdk

ORDERS = {
    "ana": {"A-1": {"item": "kettle", "dollars": 40}, "A-2": {"item": "teapot", "dollars": 25}},
    "bob": {"B-1": {"item": "toaster", "dollars": 35}},
}


@tool(read_only=True)
def orders(ctx: Context[str]) -> dict:
    """The customer's orders, by their numbers."""
    return ORDERS[ctx.value]


@tool  # It changes something, so the run waits for approval.
def refund(ctx: Context[str], order: str) -> str:
    """Pay an order back in full."""
    if order not in ORDERS[ctx.value]:
        raise ToolError(f"This customer has no order {order}: look at their orders first.")
    dollars = ORDERS[ctx.value][order]["dollars"]
    with closing(sqlite3.connect("shop.db")) as shop, shop:
        shop.execute("CREATE TABLE IF NOT EXISTS refunds (number TEXT UNIQUE, dollars INTEGER)")
        shop.execute("INSERT INTO refunds VALUES (?, ?)", (order, dollars))
    return f"${dollars} is on its way back."


def warn(budget: BudgetState) -> None:
    logging.warning("%s has spent %s of %s today", budget.owner, budget.spent, budget.limit)


agent = Agent(
    os.environ.get("SUPPORT_MODEL", "anthropic:claude-sonnet-5-6"),
    system="You help the customers of a kitchen shop with their orders. Be brief.",
    tools=[orders, refund],
    budget=Budget(
        name="customers/{owner}",
        cost=os.environ.get("SUPPORT_DAILY_CAP", "$0.50"),
        per="day",
        time="2min",
        alerts={0.8: warn},
    ),
    journal="support.db",  # For workers on several machines, a postgresql:// URL.
)
app = FastAPI()


@app.get("/sign-in/{name}")
async def sign_in(name: str) -> Response:
    """It believes anyone. Put your own sign-in in place of this and `signed_in`."""
    response = RedirectResponse("/")
    response.set_cookie("customer", name, httponly=True)
    return response


async def signed_in(customer: Annotated[str, Cookie()] = "") -> str:
    if customer not in ORDERS:
        raise HTTPException(401, "Open /sign-in/ana or /sign-in/bob first.")
    return customer


Customer = Annotated[str, Depends(signed_in)]
METHODS = ["GET", "POST", "DELETE"]


@app.api_route("/api/chat{path:path}", methods=METHODS, include_in_schema=False)
async def chat(request: Request, customer: Customer) -> Response:
    return await ai_sdk(agent, request, owner=customer, context=customer)


@app.api_route("/api/ag-ui{path:path}", methods=METHODS, include_in_schema=False)
async def chat_in_ag_ui(request: Request, customer: Customer) -> Response:
    return await ag_ui(agent, request, owner=customer, context=customer)


@app.get("/")
async def page(customer: Customer) -> Response:
    return FileResponse("index.html")


@app.get("/chat.js")
async def script() -> Response:
    return FileResponse("dist/chat.js")
