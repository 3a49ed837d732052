"""Each provider's current models, and where it bills other than its list says."""

import re
from decimal import Decimal

CURRENT = {
    "anthropic": ("claude-sonnet-5-6", "claude-opus-5-6", "claude-haiku-5-5"),
    "openai": ("gpt-6.2-sol", "gpt-6.3-astra", "gpt-6-luna"),
    "gemini": ("gemini-3.8-flash", "gemini-4-hydrogen", "gemini-3.5-flash-lite"),
    "openrouter": ("anthropic/claude-sonnet-5.6",),
    "deepseek": ("deepseek-flash", "deepseek-v4-pro"),
    "vertex": ("gemini-3.8-flash", "gemini-4-hydrogen"),
    "anthropic-vertex": ("claude-sonnet-5-6", "claude-opus-5-6"),
    "bedrock": ("global.anthropic.claude-sonnet-5-6",),
    "anthropic-bedrock": ("global.anthropic.claude-sonnet-5-6",),
}
"""Some models that each provider serves today. The first is its default."""

CHOSEN_BY_KEY = ("anthropic", "openai", "gemini", "openrouter", "deepseek")
"""Where no model is named, the first of these providers whose key is set gives its default."""

STOP_AT_HANG_UP = ("anthropic", "openai", "azure", "deepseek")
"""These stop writing, and billing, when the connection of a streamed reply closes.

Google and Bedrock go on to the end, and OpenRouter may pass a request to either.
"""

REGIONAL_RATE = Decimal("1.1")
"""At Anthropic for inference in the US, at OpenAI's regional hosts, and at Vertex's locations."""

OPENAI_REGIONAL_HOST = re.compile(r"[a-z]+\.api\.openai\.com")
OPENROUTER_HOST = re.compile(r"([a-z]+\.)?openrouter\.ai")
AZURE_HOST = re.compile(r".*\.azure\.(com|us)")
PROVIDER_HOST = re.compile(
    r"([a-z]+\.)?api\.openai\.com|chatgpt\.com|api\.anthropic\.com|([a-z]+\.)?openrouter\.ai"
    r"|(generativelanguage|cloudcode-pa|([a-z0-9-]+-)?aiplatform(\.\w+\.rep)?)\.googleapis\.com"
    r"|.*\.(openai|services\.ai|inference\.ai|models\.ai|cognitiveservices)\.azure\.(com|us)"
    r"|(bedrock-(runtime|mantle)(-fips)?|aws-external-anthropic)\.[a-z0-9-]+\.(amazonaws\.com|api\.aws)"
    r"|api\.(deepseek|groq|cohere|deepinfra)\.com|api\.together\.xyz"
    r"|api\.(x|z|mistral|together|fireworks|cerebras|perplexity|moonshot|cohere|sambanova)\.ai"
    r"|dashscope(-\w+)?\.aliyuncs\.com|router\.huggingface\.co|ai-gateway\.vercel\.sh"
    r"|opencode\.ai|api(\.\w+)?\.githubcopilot\.com"
)
"""The hosts that sell models' replies. A capped program may not connect to them directly."""

BEDROCK_AT_LIST_PRICE = ("us-east-1", "us-east-2", "us-west-2")
"""The regions where every model costs what is listed. Claude does in all but GovCloud."""


def default_model(provider: str) -> str:
    """The full name of a provider's default, such as "anthropic:claude-sonnet-5-6"."""
    return f"{provider}:{CURRENT[provider][0]}"
