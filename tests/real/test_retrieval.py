"""Real embeddings from all-MiniLM-L6-v2, served by llama-server and by Ollama."""

import runpy
from pathlib import Path

import pytest

from norma import Budget, Model, ModelError, embed
from norma.testing import Scripted, call, say

pytestmark = pytest.mark.real

EXAMPLE = runpy.run_path(str(Path(__file__).parents[2] / "examples/retrieval/answer.py"))


@pytest.fixture(params=["llamacpp", "ollama"])
def embedder(request):
    fixture = {"llamacpp": "llama_embeddings", "ollama": "ollama_embeddings"}[request.param]
    return Model(f"{request.param}:minilm", base_url=request.getfixturevalue(fixture))


async def test_the_example_finds_by_meaning_and_sends_back_a_made_up_source(embedder, capsys):
    model = Scripted(
        call("search", question="What if I get a flat tyre?"),
        say({"text": "We come for free.", "sources": ["Punctures", "Insurance"]}),
        say({"text": "A mechanic will come.", "sources": ["Punctures"]}),
    )
    await EXAMPLE["main"](embedder, model, "What if I get a flat tyre?")
    assert capsys.readouterr().out == "A mechanic will come.\nFrom: Punctures. Cost: $0.00.\n"
    assert model.requests[1].results[0].text.startswith('{"Punctures"')
    assert "no search has shown you ['Insurance']" in model.last_request.messages[-1].text


async def test_many_texts_keep_their_order_and_are_free(embedder):
    texts = [f"{word} {number}" for number in range(45) for word in ("cat", "tax", "Ærø 😀")]
    with Budget(cost="$0"):
        vectors = await embed(embedder, texts)
    assert {len(each) for each in vectors} == {384}
    for place in (0, 64, 127, 128, 134):
        assert EXAMPLE["cosine"](vectors[place], await embed(embedder, texts[place])) > 0.999


async def test_a_text_that_is_too_long_is_named_and_never_cut(embedder):
    with pytest.raises(ModelError, match=r"for text 1, .*cut it into shorter") as caught:
        await embed(embedder, ["short", "word " * 700, "brief"])
    assert caught.value.result.output[1] is None
