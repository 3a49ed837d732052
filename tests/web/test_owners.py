"""Owners, labels and their budgets, where a user looks for them."""

from norma import Agent, Budget, Price
from norma.testing import Scripted


async def test_an_owner_leads_to_their_sessions_budget_and_spend(visitor, file, root):
    model = Scripted(*["ok"] * 3, price=Price(0, 0, request=0.25))
    agent = Agent(model, root=root, journal=file, budget=Budget(name="each/{owner}", cost=5))
    await agent.session("old", owner="bob", labels={"plan": "paid"}).run("Hi.")
    await agent.expire("0s")
    await agent.session("first", owner="<i>&ana", labels={"plan": "free"}).run("Hi.")
    await agent.session("second", owner="bob", labels={"plan": "paid"}).run("Hi.")

    def link(page, words):
        return next(a.attributes["href"] for a in page.css("main a") if a.text() == words)

    assert "<i>&ana · plan=free" in (await visitor.open("")).css_first("#sessions").text()
    hers = await visitor.open(link(await visitor.open("session?id=first"), "<i>&ana"))
    assert [each.text() for each in hers.css("#sessions code.id")] == ["first"]
    assert [each.text() for each in hers.css("#budgets b")] == ["each/<i>&ana"]
    spend = await visitor.open("spend?by=owner")
    tables = {each.css_first("th").text(): each.text() for each in spend.css(".totals")}
    assert "$0.50" in tables["Dearest owners"] and "$0.50" in tables["plan"]
    assert "Expired" in tables["Dearest sessions"]
    paid = await visitor.open(link(spend, "paid"))
    assert [each.text() for each in paid.css("#sessions code.id")] == ["second"]
    assert "$0.25" in (await visitor.open(link(hers, "Their spend"))).css_first(".stat").text()
