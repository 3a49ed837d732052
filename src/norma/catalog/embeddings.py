"""The formats in which providers embed texts, and how much one request may hold."""

import re
from typing import Literal, NamedTuple

EmbeddingFormat = Literal[
    "openai", "ollama", "gemini", "vertex", "vertex-predict", "titan", "cohere", "nova"
]

TOKENS_AROUND_A_TEXT = 16
"""What a model adds to each text, at most: its start and end marks, and a prefix for the task."""


class EmbeddingRules(NamedTuple):
    """How one model is asked for embeddings."""

    format: EmbeddingFormat
    texts: int = 1
    """The most in one request."""
    tokens: int = 300_000
    """The most in one request, over all its texts."""
    takes_base64: bool = False
    """Whether it can send vectors packed, at a quarter of the size."""
    takes_purpose: bool = True
    """False if it is to be told in the text itself whether that is a query."""


COMPATIBLE = EmbeddingRules("openai", texts=128)
"""For a server that speaks OpenAI's format. One that takes fewer says so, and is sent fewer."""

_TABLE = [
    (
        r"(openai|azure)(-\w+)?:text-embedding-(ada|\d+-(small|large))",
        EmbeddingRules("openai", texts=2048, takes_base64=True),
    ),
    (r"ollama:", EmbeddingRules("ollama", texts=128)),
    (r"gemini:.*embedding-0", EmbeddingRules("gemini", texts=100)),
    (r"gemini:", EmbeddingRules("gemini", texts=100, takes_purpose=False)),
    (r"vertex:.*maas", EmbeddingRules("vertex", takes_purpose=False)),
    (r"vertex:.*gemini-embedding-0", EmbeddingRules("vertex", texts=100, tokens=20_000)),
    (r"vertex:.*gemini", EmbeddingRules("vertex", texts=100, tokens=20_000, takes_purpose=False)),
    (r"vertex:", EmbeddingRules("vertex-predict", texts=250, tokens=20_000)),
    (r"bedrock:.*titan-embed", EmbeddingRules("titan")),
    (r"bedrock:.*cohere\.embed", EmbeddingRules("cohere", texts=96)),
    (r"bedrock:.*nova.*embed", EmbeddingRules("nova")),
    (r"(anthropic(-\w+)?|bedrock|deepseek):", None),
]


def embedding_rules(provider: str, model: str) -> EmbeddingRules | None:
    """The rules for embedding with a provider's model. None if it has no known way to."""
    name = f"{provider}:{model}".lower()
    return next((rules for pattern, rules in _TABLE if re.match(pattern, name)), COMPATIBLE)
