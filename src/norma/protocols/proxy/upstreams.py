"""Where a program's asks would have gone, and the keys that it no longer gets.

- `OPENAI_BASE_URL`, `ANTHROPIC_BASE_URL`, `GOOGLE_GEMINI_BASE_URL`, and LiteLLM's names for them
  (`OPENAI_API_BASE`, ...) become the proxy. It forwards to where each pointed before, or else to
  the provider.
- `OPENAI_API_KEY`, `CODEX_API_KEY`, `ANTHROPIC_API_KEY`, `ANTHROPIC_AUTH_TOKEN`,
  `CLAUDE_CODE_OAUTH_TOKEN`, `GEMINI_API_KEY` and `GOOGLE_API_KEY` become stand-ins, which work only
  at the proxy. So does a copy of the key in any other variable or argument.
- The keys for OpenRouter, DeepSeek, Azure and Bedrock become empty, unless the config of Codex or
  opencode names them. To cap such a service, put its address in `OPENAI_BASE_URL` and its key in
  `OPENAI_API_KEY`.

A program's own login is forwarded as it is, and its asks are metered at the listed prices.
"""

import hashlib
from collections.abc import Mapping, Sequence

from ...models.endpoint import Endpoint
from ...models.routes import PRESETS
from ...models.settings import ModelSettings

PROVIDERS = ("openai", "anthropic", "gemini")
"""Those whose formats the proxy speaks."""
CREDENTIALS = ("authorization", "x-api-key", "x-goog-api-key", "api-key")

_ALSO_ADDRESSED_BY = {
    "openai": "OPENAI_API_BASE",
    "anthropic": "ANTHROPIC_API_BASE",
    "gemini": "GEMINI_API_BASE",
}
"""As LiteLLM, and so aider, names them."""
_ALSO_KEYED_BY = {
    "openai": ("CODEX_API_KEY",),
    "anthropic": ("ANTHROPIC_AUTH_TOKEN", "CLAUDE_CODE_OAUTH_TOKEN"),
}
_SHORTEST_SECRET = 8
"""A shorter key, such as "none", is a placeholder, and turns up in other text by chance."""


def url_variables(provider: str) -> tuple[str, str]:
    """The variables by which programs are told a provider's address."""
    return str(PRESETS[provider].url_variable), _ALSO_ADDRESSED_BY[provider]


def address_in(env: Mapping[str, str], provider: str) -> str | None:
    """The address that variables give a provider, if they give one."""
    return next(filter(None, (env.get(name, "").strip() for name in url_variables(provider))), None)


def stand_in(key: str) -> str:
    """What a program gets in place of a key. It is the same at each launch.

    Claude Code asks about each key that it has not seen, and remembers the answer.
    """
    return f"norma-stand-in-{hashlib.sha256(f'norma stand-in {key}'.encode()).hexdigest()[:32]}"


class Upstream:
    """A server that the proxy forwards to, with the real keys that may go there.

    Args:
        provider: Whose format it speaks.
        env: The program's variables.
        url: Its address. Left out, that which the variables give, or else the provider's own.
        key_variables: Where its keys are. Left out, the provider's usual variables.

    Raises:
        SetupError: The address or a key cannot be used.
    """

    def __init__(
        self,
        provider: str,
        env: Mapping[str, str],
        url: str | None = None,
        key_variables: Sequence[str] = (),
    ) -> None:
        preset = PRESETS[provider]
        self.provider = provider
        base = (url or address_in(env, provider) or preset.url).strip().rstrip("/")
        self.endpoint = Endpoint(base, {}, "", ModelSettings())
        names = key_variables or (*preset.key_variables, *_ALSO_KEYED_BY.get(provider, ()))
        self.keys = {name: key for name in names if (key := env.get(name, "").strip())}
        for name, key in self.keys.items():
            Endpoint(base, {name: key}, key, ModelSettings())  # Refuses one that no header holds.
        self.secrets = [key for key in self.keys.values() if len(key) >= _SHORTEST_SECRET]
        self._by_stand_in = {stand_in(key): key for key in self.keys.values()}

    def unlocked(self, headers: Mapping[str, str]) -> dict[str, str]:
        """With the real key in place of its stand-in. A program's own login goes on as it is."""
        sent = dict(headers)
        for name in CREDENTIALS:
            scheme, space, given = sent.get(name, "").rpartition(" ")
            if given in self._by_stand_in:
                sent[name] = f"{scheme}{space}{self._by_stand_in[given]}"
        return sent


class Upstreams:
    """The servers that one program's proxy stands in front of, each under a name in its address."""

    def __init__(self, env: Mapping[str, str]) -> None:
        self._env = env
        self.by_name = {name: Upstream(name, env) for name in PROVIDERS}
        self.address = ""
        """The proxy's, once it listens."""

    def url(self, provider: str, real: str | None = None, key_variables: Sequence[str] = ()) -> str:
        """The proxy's address for a provider, or for another server that speaks its format.

        Raises:
            SetupError: `real` is not an address.
        """
        name = provider
        if real or key_variables:
            name = f"{provider}-{len(self.by_name)}"
            self.by_name[name] = Upstream(provider, self._env, real, key_variables)
        return f"{self.address}/{name}{'/v1' * (provider == 'openai')}"

    @property
    def _keys(self) -> dict[str, str]:
        return {name: key for each in self.by_name.values() for name, key in each.keys.items()}

    @property
    def withheld(self) -> list[str]:
        """The variables with keys to providers that the proxy does not stand in front of."""
        paid = (each for each in PRESETS.values() if each.listed_as is not None)
        names = {name for each in paid for name in each.key_variables}
        return sorted(name for name in names - self._keys.keys() if self._env.get(name, "").strip())

    def masked(self, text: str) -> str:
        """The text with its stand-in in the place of each real key."""
        for key in sorted(set(self._keys.values()), key=len, reverse=True):
            if len(key) >= _SHORTEST_SECRET and key in text:
                text = text.replace(key, stand_in(key))
        return text

    def variables(self) -> dict[str, str]:
        """What to set over the program's environment: the proxy's addresses, and no real key."""
        changed = {name: new for name, old in self._env.items() if (new := self.masked(old)) != old}
        changed |= dict.fromkeys(self.withheld, "")
        changed |= {name: stand_in(key) for name, key in self._keys.items()}
        for provider in PROVIDERS:
            changed |= dict.fromkeys(url_variables(provider), self.url(provider))
        return changed
