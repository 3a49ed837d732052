"""Two copies of `norma proxy` on one PostgreSQL."""

import asyncio
import json
from collections import Counter

import aiohttp
import pytest
from provider import Reply
from proxy.biller import Biller
from proxy.team import ask, key_with_budget, norma, service, until

pytestmark = [pytest.mark.real, pytest.mark.timeout(120)]

EACH, TEAM = 100_000, 1_500_000


async def test_no_budget_is_passed_by_500_asks_at_once_with_a_copy_killed(postgres, tmp_path):
    await key_with_budget(postgres, "team", TEAM / 1e6)
    names = [f"team/{number}" for number in range(20)]
    keys = {name: await key_with_budget(postgres, name, EACH / 1e6) for name in names}
    billed = Counter()

    def answer(body):
        billed[body["metadata"]["user_id"]] += biller.tokens(body) * 3 + 500 * 15
        return Reply("Hello.", tokens=500, delay=0.3)

    with (
        Biller() as biller,
        service(postgres, biller, tmp_path / "one") as one,
        service(postgres, biller, tmp_path / "other") as other,
    ):
        biller.answer = answer
        async with aiohttp.ClientSession(connector=aiohttp.TCPConnector(limit=0)) as http:

            async def one_ask(number):
                name, copy = names[number % 20], (one, other)[number // 20 % 2]
                fields = {"max_tokens": 500, "stream": True, "metadata": {"user_id": name}}
                try:
                    return (await ask(http, copy, keys[name], **fields))[0]
                except aiohttp.ClientError:
                    return "lost"

            asking = asyncio.gather(*map(one_ask, range(500)))
            await until(lambda: len(biller.requests) >= 60)
            one.kill()
            outcomes = Counter(await asking)
            assert norma(postgres, "keys", "revoke", names[0]).returncode == 0
            for key in (keys[names[0]], "norma-wrong"):
                assert (await ask(http, other, key))[0] == 401
    budgets = {
        row["name"]: row for row in json.loads(norma(postgres, "budget", "list", "--json").stdout)
    }
    print(outcomes, biller.bill, max(billed.values()), budgets["team"])
    assert outcomes.keys() == {200, 402, "lost"}
    assert TEAM / 3 < biller.bill == billed.total() <= TEAM and max(billed.values()) <= EACH
    for name, bill in (*billed.items(), ("team", biller.bill)):
        counted = round((budgets[name]["spent"] + budgets[name]["held"]) * 1e6)
        assert bill <= counted <= budgets[name]["cost"] * 1e6
