"""What a run gives can be handed to a web framework."""

import json
from dataclasses import dataclass
from datetime import date

import pydantic
import pytest

import norma
from norma import Agent, Price
from norma.host import Host
from norma.testing import Scripted, call, say


@dataclass
class Plain:
    day: date


class Checked(pydantic.BaseModel):
    day: date


@pytest.mark.parametrize("output", [Plain, Checked])
async def test_a_result_and_its_events_are_plain_data(output):
    answer = {"day": "2026-03-01"}
    model = Scripted(call("today"), say(answer), price=Price(0, 0, request=0.01))
    today = norma.tool(lambda: "March", name="today", read_only=True)
    async with Agent(model, tools=[today]).stream("When?", output=output) as run:
        events = [event async for event in run]
    assert [each.to_dict() for each in events] == [json.loads(each.to_json()) for each in events]
    for ending in (events[-1].to_dict(), json.loads(json.dumps(run.result.to_dict()))):
        assert (ending["output"], ending["cost"], ending["turns"]) == (answer, 0.02, 2)
    assert run.result.calls[0].to_dict()["text"] == "March"


async def test_a_system_prompt_may_come_in_parts():
    await Agent(model := Scripted("Yes."), system=["Be brief.", "Be kind."]).run("Well?")
    assert model.last_request.system == "Be brief.\n\nBe kind."


class Aliased(pydantic.BaseModel):
    order_id: int = pydantic.Field(alias="orderId")


async def test_a_pydantic_field_goes_by_its_alias_everywhere(tmp_path):
    order = Aliased(orderId=7)
    find = norma.tool(lambda: [order], name="find", read_only=True)
    result = await Agent(Scripted(call("find"), say(order)), tools=[find]).run("?", output=Aliased)
    assert result.calls[0].text == '[{"orderId":7}]'
    assert result.to_dict()["output"] == {"orderId": 7}

    async def guest(state):
        return order

    async with Host(guest, root=tmp_path) as host:
        assert (await host.run("?", output=Aliased)).result.output == order
