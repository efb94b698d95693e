"""Every key of config.toml that we read. `dcode doctor` checks files by it, and docs/reference lists it."""

from dataclasses import dataclass
from typing import Literal

from benthic.mcp.config import McpConfig
from benthic.remote.options import DEFAULT_LIFETIME_MINUTES
from benthic.settings.load import DEFAULT_RETRIES, DEFAULT_STALL_SECONDS

Kind = Literal["text", "boolean", "integer", "seconds", "list", "table"]


@dataclass(frozen=True)
class Key:
    path: str  # a part in capitals stands for any name
    kind: Kind
    meaning: str
    default: object = None


_PROVIDER = "models.providers.NAME"
_AGENT = "async_subagents.NAME"
CONFIG_KEYS = (
    Key("models.default", "text", "The model, when `--model` is not given."),
    Key("models.effort", "text", "How hard models reason, when `--effort` is not given.", "medium"),
    Key(f"{_PROVIDER}.api", "text", "The wire format: `responses`, `chat`, `anthropic` or `gemini`."),
    Key(f"{_PROVIDER}.cache_ttl", "text", "How long Claude's prompt cache lasts: `5m` or `1h`.", "5m"),
    Key(f"{_PROVIDER}.base_url", "text", "The provider's address."),
    Key(f"{_PROVIDER}.base_url_env", "text", "A variable that holds the address, and outranks `base_url`."),
    Key(f"{_PROVIDER}.api_key_env", "list", "The variable that holds the key, or several to try."),
    Key(f"{_PROVIDER}.models", "list", "Names that choose this provider without a prefix."),
    Key(f"{_PROVIDER}.class_path", "text", "A LangChain chat model to use, as `module:Class`."),
    Key(f"{_PROVIDER}.params", "table", "Arguments for the model. A sub-table sets one model's."),
    Key(f"{_PROVIDER}.profile", "table", "Facts such as `max_input_tokens`. A sub-table sets one model's."),
    Key("retries.max_retries", "integer", "How often a failed model call is tried again.", DEFAULT_RETRIES),
    Key("retries.stall_seconds", "seconds", "How long a reply may stay silent.", DEFAULT_STALL_SECONDS),
    Key("checks.remind", "boolean", "Whether a model that changed code is asked to run a check.", True),
    Key("shell.allow_list", "list", "Commands that run unasked, as for `-S`."),
    Key("confinement.writable", "list", "More folders that confined commands may change."),
    Key("confinement.network", "boolean", "Whether confined commands may use the network.", False),
    Key("undo.enabled", "boolean", "Whether snapshots are taken.", True),
    Key("undo.max_disk_mb", "integer", "Room for the snapshots of all projects.", 2000),
    Key("mcp.disabled_servers", "list", "Servers that are never started."),
    Key("mcp.disabled_project_servers", "list", "Names that are passed over in a project's files."),
    Key(
        "mcp.startup_wait", "seconds", "How long the first request waits for servers.", McpConfig.startup_wait
    ),
    Key("mcp.tool_timeout", "seconds", "How long one call may take.", McpConfig.tool_timeout),
    Key("sandboxes.TYPE.image", "text", "The image, snapshot or blueprint to start from."),
    Key("sandboxes.TYPE.lifetime_minutes", "integer", "When the vendor ends it.", DEFAULT_LIFETIME_MINUTES),
    Key(f"{_AGENT}.description", "text", "What the model is told of this agent. Required."),
    Key(f"{_AGENT}.graph_id", "text", "The graph or assistant to run. Required."),
    Key(f"{_AGENT}.url", "text", "The server's address."),
    Key(f"{_AGENT}.headers", "table", "Headers to send. A value may hold `${VARIABLE}`."),
    Key(f"{_AGENT}.webhook", "text", "An address that the server calls when a run ends."),
    Key(f"{_AGENT}.update_strategy", "text", "`interrupt` or `enqueue`, for a busy task.", "interrupt"),
)
