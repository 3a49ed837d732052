"""From a name such as "anthropic:claude-sonnet-4-5" to a wire format, an address and a key."""

import importlib
import os
from typing import NamedTuple

from ..core.failures import SetupError
from ..core.text import choices
from .codecs.base import Codec
from .endpoint import Endpoint
from .settings import Settings


class Preset(NamedTuple):
    codec: str
    """A module of `codecs`, and its class."""
    url: str
    key_variable: str | None = None
    url_variable: str | None = None
    listed_as: str | None = None
    """The provider's name in the price table. None for a server that users run themselves."""


_OPENAI = ("https://api.openai.com/v1", "OPENAI_API_KEY", "OPENAI_BASE_URL", "openai")

PRESETS = {
    "openai": Preset("chat.Chat", *_OPENAI),
    "openai-chat": Preset("chat.Chat", *_OPENAI),
    "anthropic": Preset(
        "messages.Messages",
        "https://api.anthropic.com",
        "ANTHROPIC_API_KEY",
        "ANTHROPIC_BASE_URL",
        "anthropic",
    ),
    "openrouter": Preset(
        "chat.Chat", "https://openrouter.ai/api/v1", "OPENROUTER_API_KEY", None, "openrouter"
    ),
    "deepseek": Preset(
        "chat.Chat", "https://api.deepseek.com", "DEEPSEEK_API_KEY", None, "deepseek"
    ),
    "ollama": Preset("chat.Chat", "http://127.0.0.1:11434/v1"),
    "llamacpp": Preset("chat.Chat", "http://127.0.0.1:8080/v1"),
    "vllm": Preset("chat.Chat", "http://127.0.0.1:8000/v1", "VLLM_API_KEY"),
    "lmstudio": Preset("chat.Chat", "http://127.0.0.1:1234/v1"),
}


class Route(NamedTuple):
    preset: Preset
    codec: Codec
    endpoint: Endpoint


def split_name(name: str) -> tuple[str, str]:
    if not isinstance(name, str):
        raise SetupError(f'{name!r} is not a model: give a name such as "openai:gpt-5", or a Model')
    provider, colon, model = name.strip().partition(":")
    if not colon or not model.strip():
        raise SetupError(
            f'{name!r} is not a full model name: write provider:model, as in "openai:gpt-5" or '
            '"anthropic:claude-sonnet-4-5"'
        )
    if provider.lower() not in PRESETS:
        raise SetupError(f"{provider!r} is not a provider: {choices(provider, PRESETS)}")
    return provider.lower(), model.strip()


def find_route(provider: str, model: str, settings: Settings) -> Route:
    preset = PRESETS[provider]
    url = settings.base_url or os.environ.get(preset.url_variable or "") or preset.url
    url = url.strip().rstrip("/")
    key = (settings.api_key or os.environ.get(preset.key_variable or "", "")).strip()
    official = url == preset.url and preset.listed_as is not None
    if official and not key and not settings.headers:
        raise SetupError(f"{provider}:{model} needs a key: set {preset.key_variable}")
    if not (key.isascii() and key.isprintable()):
        raise SetupError(f"the key for {provider} holds a character that no key has: copy it again")
    module, _, name = preset.codec.partition(".")
    kind = getattr(importlib.import_module(f"{__package__}.codecs.{module}"), name)
    codec: Codec = kind(model, settings, official and preset.listed_as in ("openai", "anthropic"))
    return Route(preset, codec, Endpoint(url, codec.headers(key), key, settings))
