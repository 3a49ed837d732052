"""Answers from a handbook, which may cite only the passages that a search has shown the model.

ollama pull all-minilm
python examples/retrieval/answer.py ollama:all-minilm anthropic:claude-sonnet-5-6 "A flat tyre?"

With `llama-server --embeddings -m MODEL.gguf` running, name llamacpp:default in Ollama's place.
"""

import asyncio
import heapq
import math
import sys
from dataclasses import dataclass, field
from pathlib import Path

from norma import Agent, Budget, Context, Model, Result, embed, tool

HANDBOOK = Path(__file__).with_name("handbook.md")


@dataclass
class Index:
    """Passages and their vectors, by heading. A real one would be in a database."""

    model: Model | str
    passages: dict[str, str]
    vectors: dict[str, list[float]]

    @classmethod
    async def of(cls, model: Model | str, markdown: str) -> "Index":
        sections = markdown.split("\n## ")[1:]
        passages = {each.partition("\n")[0].strip(): each.strip() for each in sections}
        vectors = await embed(model, passages.values())
        return cls(model, passages, dict(zip(passages, vectors, strict=True)))

    async def nearest(self, question: str, count: int) -> list[str]:
        wanted = await embed(self.model, question, query=True)
        return heapq.nlargest(count, self.vectors, key=lambda id: cosine(self.vectors[id], wanted))


def cosine(a: list[float], b: list[float]) -> float:
    return sum(x * y for x, y in zip(a, b, strict=True)) / (math.hypot(*a) * math.hypot(*b))


@dataclass
class Reading:
    """One question's context: the index, and the ids of the passages that have been shown."""

    index: Index
    shown: set[str] = field(default_factory=set)


@dataclass
class Answer:
    text: str
    sources: list[str]
    """The ids of the passages that it rests on. Empty if the handbook does not say."""


@tool(read_only=True)
async def search(ctx: Context[Reading], question: str) -> dict[str, str]:
    """The passages of the handbook that are nearest to a question, by their ids."""
    index = ctx.value.index
    ids = await index.nearest(question, 2)
    ctx.value.shown.update(ids)
    return {id: index.passages[id] for id in ids}


def cites_what_was_shown(ctx: Context[Reading], answer: Answer) -> None:
    unseen = sorted(set(answer.sources) - ctx.value.shown)
    if unseen:
        raise ValueError(f"no search has shown you {unseen}: search for it, or leave it out")


async def answer(model: Model | str, index: Index, question: str) -> Result[Answer]:
    system = "Answer from the handbook alone, and give the ids of the passages that you used."
    agent = Agent(model, system=system, tools=[search], budget=Budget(cost="$0.10"))
    return await agent.run(
        question,
        context=Reading(index),
        tool_choice="search",
        output=Answer,
        check=cites_what_was_shown,
    )


async def main(embedder: str, model: Model | str, question: str) -> None:
    index = await Index.of(embedder, HANDBOOK.read_text(encoding="utf-8"))
    result = await answer(model, index, question)
    print(result.output.text)
    print(f"From: {', '.join(result.output.sources) or 'nothing'}. Cost: {result.cost}.")


if __name__ == "__main__":
    if len(sys.argv) != 4:
        sys.exit(__doc__)
    asyncio.run(main(*sys.argv[1:]))
