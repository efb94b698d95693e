"""The providers that work out of the box, and the names of those that need a package."""

import re
from typing import Literal

from benthic.base.frozen import frozen

Wire = Literal["responses", "chat", "anthropic", "gemini"]


@frozen
class Provider:
    name: str
    label: str
    key_variables: tuple[str, ...]
    url_variables: tuple[str, ...]
    wire: Wire = "chat"
    address: str = ""  # empty if only the user knows it
    defaults: tuple[str, ...] = ()  # when one is refused as unknown, the next is tried
    retired_defaults: tuple[str, ...] = ()  # stored threads still name these
    own_models: str = "(?!)"  # a pattern for the names that this provider makes

    def makes(self, model: str) -> bool:
        return re.match(self.own_models, model, re.IGNORECASE) is not None


def _gateway(label: str, address: str, *defaults: str, wire: Wire = "chat") -> Provider:
    prefix = label.upper()
    urls = (f"{prefix}_BASE_URL", f"{prefix}_API_BASE")
    return Provider(label.lower(), label, (f"{prefix}_API_KEY",), urls, wire, address, defaults)


OPENAI = Provider(
    "openai",
    "OpenAI",
    ("OPENAI_API_KEY",),
    ("OPENAI_BASE_URL", "OPENAI_API_BASE"),
    "responses",
    "https://api.openai.com/v1",
    ("gpt-5.2", "gpt-6.1-terra"),
    own_models=r"(ft:)?(gpt-(?!oss)|o\d|chatgpt-|codex-)",
)
ANTHROPIC = Provider(
    "anthropic",
    "Anthropic",
    ("ANTHROPIC_API_KEY", "ANTHROPIC_AUTH_TOKEN"),
    ("ANTHROPIC_BASE_URL",),
    "anthropic",
    "https://api.anthropic.com",
    ("claude-sonnet-5-5", "claude-sonnet-5-6"),
    ("claude-sonnet-4-5-20250929",),
    r"claude",
)
GOOGLE = Provider(
    "google_genai",
    "Google",
    ("GOOGLE_API_KEY", "GEMINI_API_KEY"),
    ("GOOGLE_GEMINI_BASE_URL",),
    "gemini",
    "https://generativelanguage.googleapis.com",
    ("gemini-3.1-pro-preview", "gemini-4-neon"),
    ("gemini-3-pro-preview",),
    r"(models/)?gemini",
)
MAKERS = (OPENAI, ANTHROPIC, GOOGLE)  # their models need no prefix
GATEWAYS = (
    _gateway(
        "OpenRouter", "https://openrouter.ai/api/v1", "anthropic/claude-sonnet-5.5", "openai/gpt-6.1-terra"
    ),
    _gateway("DeepSeek", "https://api.deepseek.com", "deepseek-v4-pro", "deepseek-flash"),
    _gateway("Groq", "https://api.groq.com/openai/v1", "openai/gpt-oss-120b", "qwen/qwen3.8-27b"),
    _gateway("xAI", "https://api.x.ai/v1", "grok-4.7", "grok-4.6", wire="responses"),
    _gateway("Mistral", "https://api.mistral.ai/v1", "mistral-large-latest", "mistral-medium-latest"),
    _gateway("Together", "https://api.together.ai/v1", "moonshotai/Kimi-K3.1-Pro", "zai-org/GLM-5.3"),
    _gateway(
        "Fireworks",
        "https://api.fireworks.ai/inference/v1",
        "accounts/fireworks/models/kimi-k3p1-pro",
        "accounts/fireworks/models/glm-5p3",
    ),
)
HOSTED = (*MAKERS, *GATEWAYS)
AZURE = Provider(
    "azure_openai",
    "Azure OpenAI",
    ("AZURE_OPENAI_API_KEY", "AZURE_OPENAI_AD_TOKEN"),
    ("AZURE_OPENAI_ENDPOINT",),
    "responses",
)
OLLAMA = Provider(
    "ollama", "Ollama", ("OLLAMA_API_KEY",), ("OLLAMA_HOST", "OLLAMA_BASE_URL"), address="127.0.0.1"
)
# An OpenAI-style server that was named at the first start.
LOCAL = Provider("local", "Local server", ("BENTHIC_LOCAL_API_KEY",), ("BENTHIC_LOCAL_BASE_URL",))
LOCAL_MODEL_VARIABLE = "BENTHIC_LOCAL_MODEL"

PROVIDERS = {provider.name: provider for provider in (*HOSTED, AZURE, OLLAMA, LOCAL)}
ALIASES = {"google": GOOGLE.name, "gemini": GOOGLE.name, "mistralai": "mistral"}

PACKAGES = {
    "azure_ai": "langchain-azure-ai",
    "bedrock": "langchain-aws",
    "bedrock_converse": "langchain-aws",
    "google_anthropic_vertex": "langchain-google-vertexai",
    "google_vertexai": "langchain-google-vertexai",
    **{
        name: f"langchain-{name}"
        for name in ("baseten", "cohere", "huggingface", "ibm", "litellm", "perplexity", "upstage")
    },
    "nvidia": "langchain-nvidia-ai-endpoints",
}


def package_key_variable(provider: str) -> str:
    return "PPLX_API_KEY" if provider == "perplexity" else f"{provider.upper()}_API_KEY"
