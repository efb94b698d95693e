"""Whether, and where, runs are traced to LangSmith."""

from dataclasses import dataclass, field

from benthic.settings.load import Configuration

SWITCHES = ("LANGSMITH_TRACING", "LANGCHAIN_TRACING", "LANGSMITH_TRACING_V2", "LANGCHAIN_TRACING_V2")


@dataclass(frozen=True)
class Tracing:
    project: str
    api_key: str = field(repr=False)
    endpoint: str | None


def tracing_asked_for(settings: Configuration) -> bool:
    return (settings.variable(*SWITCHES) or "").lower() in ("true", "1", "yes", "on")


def choose_tracing(settings: Configuration) -> Tracing | None:
    api_key = settings.variable("LANGSMITH_API_KEY", "LANGCHAIN_API_KEY")
    if not api_key or not tracing_asked_for(settings):
        return None
    project = settings.variable("DEEPAGENTS_LANGSMITH_PROJECT", "LANGSMITH_PROJECT", "LANGCHAIN_PROJECT")
    return Tracing(
        project or "default", api_key, settings.variable("LANGSMITH_ENDPOINT", "LANGCHAIN_ENDPOINT")
    )
