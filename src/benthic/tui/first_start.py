"""Asks for a provider and its key, and stores them."""

from collections.abc import Sequence
from urllib.parse import urlsplit

from benthic.settings.paths import UserPaths
from benthic.settings.providers import GATEWAYS, LOCAL, LOCAL_MODEL_VARIABLE, Provider
from benthic.settings.variables import stored_variables
from benthic.tui.dialogs import Menu, Option
from benthic.tui.lines import from_home
from benthic.tui.session_terminal import SessionTerminal


class _Cancelled(Exception):
    pass


async def ask_for_provider(
    terminal: SessionTerminal, paths: UserPaths, providers: Sequence[Provider]
) -> str | None:
    """Return the model that the answers lead to, or None if the user backed out."""
    try:
        provider = await _choose(terminal, providers) if len(providers) > 1 else providers[0]
        if provider is LOCAL:
            variables = await _local_server(terminal)
        else:
            variables = {
                provider.key_variables[0]: await _key(terminal, f"Paste your {provider.label} API key")
            }
    except _Cancelled:
        return None
    store = stored_variables(paths)
    with store.update() as stored:
        stored.pop(provider.key_variables[0], None)  # an old server's key must not go to a new one
        stored.update(variables)
    terminal.say(f"Saved in {from_home(store.path, paths.home)}, which only you can read. /login changes it.")
    return f"{provider.name}:{variables.get(LOCAL_MODEL_VARIABLE, '')}"


async def _choose(terminal: SessionTerminal, providers: Sequence[Provider]) -> Provider:
    """The gateways have a menu of their own, so that each choice is one digit."""
    gateways = [provider for provider in providers if provider in GATEWAYS]
    first = [provider for provider in providers if provider not in gateways]
    labels = [provider.label for provider in first]
    if gateways:
        labels.append(f"{gateways[0].label}, {gateways[1].label} and others")
    chosen = await _pick(terminal, labels)
    if chosen < len(first):
        return first[chosen]
    return gateways[await _pick(terminal, [provider.label for provider in gateways])]


async def _pick(terminal: SessionTerminal, labels: Sequence[str]) -> int:
    options = [Option(str(number), label) for number, label in enumerate(labels, 1)]
    key = await terminal.focus.ask(Menu(terminal.screen, "Which provider should Benthic use?", options))
    if key is None:
        raise _Cancelled
    return int(key) - 1


async def _local_server(terminal: SessionTerminal) -> dict[str, str]:
    question = "The server's OpenAI-style address (Enter for http://localhost:11434/v1)"
    while not _is_address(url := await _text(terminal, question) or "http://localhost:11434/v1"):
        terminal.warn("That is not an address. Start with http:// or https://.")
    while not (model := await _text(terminal, "The model's name")):
        terminal.warn("A name is needed, such as qwen3-coder.")
    key = await _key(terminal, "The server's key (Enter if it has none)", required=False)
    variables = {LOCAL.url_variables[0]: url, LOCAL_MODEL_VARIABLE: model, LOCAL.key_variables[0]: key}
    return {name: value for name, value in variables.items() if value}


async def _key(terminal: SessionTerminal, question: str, *, required: bool = True) -> str:
    while True:
        key = (await _text(terminal, question, secret=True)).strip("\"'")
        if key.isascii() and key.isprintable() and " " not in key and (key or not required):
            return key
        terminal.warn("That is not a key: it is empty, or holds a space or an odd character. Copy it again.")


async def _text(terminal: SessionTerminal, question: str, *, secret: bool = False) -> str:
    answer = await terminal.ask(question, secret=secret)
    if answer is None:
        raise _Cancelled
    return answer


def _is_address(text: str) -> bool:
    try:
        return urlsplit(text).scheme in ("http", "https") and bool(urlsplit(text).hostname)
    except ValueError:
        return False
