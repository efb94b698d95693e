"""How to point each agent at a loopback model, in its default configuration."""

import json
import shutil
import sys
from dataclasses import dataclass, field
from pathlib import Path

TASK = "Run the steps."
MODELS = {
    "responses": ("openai", "gpt-5.2"),
    "chat": ("local", "local-coder"),
    "anthropic": ("anthropic", "claude-sonnet-5-5"),
    "gemini": ("google", "gemini-3.1-pro-preview"),
}


@dataclass
class Launch:
    argv: list[str]
    env: dict[str, str] = field(default_factory=dict)
    files: dict[str, str] = field(default_factory=dict)  # in its home folder


def benthic(program, wire, url):
    return Launch([program, "--model", MODELS[wire][1], "-n", TASK, "-q", "-S", "all"])


def floor(program, wire, url):
    """None for Chat Completions, where our client is our own."""
    script = str(Path(__file__).with_name("floor.py"))
    return None if wire == "chat" else Launch([program, script, wire, MODELS[wire][1], TASK])


def langchain_dcode(program, wire, url):
    provider, model = MODELS[wire]
    provider = {"local": "openai", "google": "google_genai"}.get(provider, provider)
    params = ["--model-params", '{"use_responses_api": false}'] if wire == "chat" else []
    return Launch([program, "--model", f"{provider}:{model}", *params, "-n", TASK, "-q", "-S", "all"])


def pi(program, wire, url):
    provider, model = MODELS[wire]
    settings = {"baseUrl": url + {"anthropic": "", "gemini": "/v1beta"}.get(wire, "/v1")}
    if wire == "chat":
        settings |= {"api": "openai-completions", "apiKey": "test", "models": [{"id": model}]}
    return Launch(
        [program, "--provider", provider, "--model", model, "-p", TASK],
        {"PI_OFFLINE": "1", "GEMINI_API_KEY": "test"},
        {".pi/agent/models.json": json.dumps({"providers": {provider: settings}})},
    )


def codex(program, wire, url):
    config = (
        'model = "gpt-5.2"\nmodel_provider = "race"\n[model_providers.race]\nname = "race"\n'
        f'base_url = "{url}/v1"\nenv_key = "OPENAI_API_KEY"\nwire_api = "responses"\n'
    )
    argv = [program, "exec", "--dangerously-bypass-approvals-and-sandbox", TASK]
    return Launch(argv, files={".codex/config.toml": config}) if wire == "responses" else None


def opencode(program, wire, url):
    provider, model = MODELS[wire]
    options = {"baseURL": url + ("/v1beta" if wire == "gemini" else "/v1"), "apiKey": "test"}
    settings = {"options": options, "models": {model: {}}}
    if wire == "chat":
        settings["npm"] = "@ai-sdk/openai-compatible"
    return Launch(
        [program, "run", "--model", f"{provider}/{model}", TASK],
        {"OPENCODE_DISABLE_MODELS_FETCH": "1", "OPENCODE_DISABLE_AUTOUPDATE": "1"},
        {".config/opencode/opencode.json": json.dumps({"provider": {provider: settings}})},
    )


def installed():
    """Each runner's name, with its program and how to launch it. Both we and LangChain install a `dcode`."""
    ours = str(Path(sys.executable).with_name("dcode"))
    theirs = shutil.which("deepagents-code")
    found = {
        "Benthic": (ours, benthic),
        "Floor": (sys.executable, floor),
        "pi": (shutil.which("pi"), pi),
        "Codex": (shutil.which("codex"), codex),
        "opencode": (shutil.which("opencode"), opencode),
        "LangChain dcode": (theirs, langchain_dcode),
    }
    return {name: pair for name, pair in found.items() if pair[0]}
