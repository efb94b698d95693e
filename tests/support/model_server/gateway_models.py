"""Some of the models that each gateway serves, with their efforts where the gateway refuses others."""

from .catalogue import Model


def _models(*names, efforts=None):
    return dict.fromkeys(names, Model(None if efforts is None else tuple(efforts.split())))


MODELS = {
    "openrouter": _models(
        *("anthropic/claude-sonnet-5.5", "anthropic/claude-sonnet-5.6", "anthropic/claude-opus-5.6"),
        *("google/gemini-3.1-pro-preview", "google/gemini-4-neon", "openai/gpt-5.2", "openai/gpt-6.1-terra"),
        *("deepseek/deepseek-v4-pro", "moonshotai/kimi-k3", "z-ai/glm-5.3", "openrouter/auto"),
    ),
    "deepseek": _models("deepseek-v4-pro", "deepseek-flash"),
    "groq": _models("openai/gpt-oss-120b", "openai/gpt-oss-20b", efforts="low medium high")
    | _models("qwen/qwen3.8-27b", efforts="none low medium high"),
    "xai": _models("grok-4.7", "grok-4.6", "grok-4.5", efforts="low medium high xhigh")
    | _models("grok-4.3", efforts="none low medium high xhigh"),
    "mistral": _models("mistral-large-latest", "mistral-large-4", efforts="low medium high")
    | _models("mistral-medium-latest", "mistral-small-latest", "magistral-medium-latest", efforts="none high")
    | _models("mistral-5-flash", efforts="low high max")
    | _models("codestral-latest", efforts=""),
    "together": _models(
        *("moonshotai/Kimi-K3", "moonshotai/Kimi-K3.1-Pro", "zai-org/GLM-5.3", "zai-org/GLM-5.2"),
        *("deepseek-ai/DeepSeek-V4.1-Flash", "MiniMaxAI/MiniMax-M3.1-Flash"),
    ),
    "fireworks": _models(
        *(f"accounts/fireworks/models/{name}" for name in ("kimi-k3", "kimi-k3p1-pro", "glm-5p3")),
        *(f"accounts/fireworks/routers/{name}" for name in ("kimi-latest", "glm-latest")),
        "accounts/fireworks/models/deepseek-v4p1-flash",
    ),
}
