"""What an `ask` reserves and costs under scripts, in exact integers.

Input is a token for each 4 bytes of messages, plus 478 for each 521 bytes of the answer's schema,
and is reserved at the dearest rate. Output is a token for each byte of the type's bound, plus
`think`, up to `ceiling`.
"""

from __future__ import annotations

from .shapes import AnswerType
from .values import DEFAULT_MODEL, ModelGrant, size

_PARTS = 4000
"""Of a micro-dollar: prices have three decimals, and writing to a cache can cost a quarter more."""
_WRITE_QUARTERS = {None: 4, 300_000: 5, 3_600_000: 8}


def _ceil(amount: int, unit: int) -> int:
    return -(-amount // unit)


def message_bytes(role: str, content: str) -> int:
    """Count a message's bytes: those of its role and content, and four for its framing."""
    return len(role) + size(content) + 4


def input_tokens(context_bytes: int, answer: AnswerType) -> int:
    """Estimate the input tokens of an ask from its messages' bytes and its answer's schema."""
    return _ceil(context_bytes, 4) + _ceil(size(answer.schema_text) * 478, 521)


def output_limit(model: ModelGrant, answer: AnswerType) -> int:
    """Give the most output tokens: the longest answer plus thinking, up to the model's ceiling."""
    return int(min(model.ceiling, answer.longest + model.think))


def _write_price(model: ModelGrant) -> int:
    return model.input * _WRITE_QUARTERS[model.cache]


def reservation(model: ModelGrant, tokens_in: int, tokens_out: int) -> int:
    """Give the micro-dollars that an ask holds, with all input at its dearest possible rate."""
    dearest = max(_write_price(model), 4 * model.cache_read)
    return charge(model, tokens_in * dearest, tokens_out)


def charge(model: ModelGrant, input_parts: int, tokens_out: int) -> int:
    """Give the cost of an ask in micro-dollars, rounded up.

    Args:
        input_parts: What its input costs, in four-thousandths of a micro-dollar.
    """
    return _ceil(input_parts + 4 * tokens_out * model.output, _PARTS)


class _Prefix:
    def __init__(self) -> None:
        self.longer: dict[tuple[str, str], _Prefix] = {}
        self.written = self.expiry = 0

    def then(self, part: tuple[str, str]) -> _Prefix:
        return self.longer.get(part) or self.longer.setdefault(part, _Prefix())


class PromptCache:
    """A provider's prompt cache, simulated."""

    def __init__(self) -> None:
        self._root = _Prefix()

    def input_parts(
        self,
        model: ModelGrant,
        answer: AnswerType,
        context: list[tuple[str, str]],
        tokens: int,
        now: int,
    ) -> int:
        """What the input of a request that is sent now costs, for `charge`."""
        minimum = 1024 if model.id == DEFAULT_MODEL else 4096
        if model.cache is None or tokens < minimum:
            return 4 * tokens * model.input
        prefix, length = self._root.then((model.id, answer.schema_text)), 0
        prefixes = [(prefix, input_tokens(0, answer))]
        for message in sorted(context, key=lambda message: message[0] != "System"):
            prefix, length = prefix.then(message), length + message_bytes(*message)
            prefixes.append((prefix, input_tokens(length, answer)))
        read = 0
        if live := [pair for pair in prefixes if pair[0].written < now < pair[0].expiry]:
            prefix, read = live[-1]
            prefix.expiry = now + model.cache
        systems = sum(role == "System" for role, _ in context)
        for prefix, length in (prefixes[systems or -1], prefixes[-1]):
            if length >= minimum:
                if prefix.expiry <= now:
                    prefix.written = now
                prefix.expiry = max(prefix.expiry, now + model.cache)
        return 4 * read * model.cache_read + (tokens - read) * _write_price(model)
