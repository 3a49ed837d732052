"""A typed `ask` against llama-server."""

import pytest

from norma import Model
from norma.lang import Program

pytestmark = [pytest.mark.real, pytest.mark.timeout(180)]

PROGRAM = """
(grant smol (model [in 1] [out 1]))
(record City (name (Text 60)) (capital Bool))
(datatype Reply [Yes] [No])

(define user (text) (list (Message [role User] [content text])))

(define main ()
  (budget ([cost $0.01])
    (Pair [fst (ask smol City (user "Which city is the capital of France?"))]
          [snd (ask smol Reply (user "Is ice cold?"))])))
"""


async def test_typed_answers_come_back_and_are_charged_at_the_declared_price(llama_server):
    model = Model("llamacpp:smol", base_url=f"{llama_server}/v1")
    result = await Program.from_text(PROGRAM, grants={"smol": model}).call("main")
    assert "Paris" in result.output["fst"]["name"]
    assert result.output["snd"] in ({"tag": "Yes"}, {"tag": "No"})
    assert result.cost.micros == result.usage.total > 0
    assert not result.overrun
