"""Logging in to a remote server. The SDK runs the flow and refreshes tokens; we store them."""

import threading
import time
import webbrowser
from collections.abc import Callable
from typing import Any
from urllib.parse import urlsplit

from mcp.client.oauth import (
    OAuthApp,
    OAuthError,
    PreRegistrationRequiredError,
    RegisteredClient,
    ServerSettings,
    StoreKey,
    UserAuth,
    authorize_in_browser,
)

from benthic import network
from benthic.base.errors import BenthicError
from benthic.base.secrets import conceal
from benthic.mcp.config import McpServer
from benthic.settings.paths import JsonStore, UserPaths


class _Store:
    """The SDK derives each key from the server's URL, so another address never gets these tokens."""

    def __init__(self, paths: UserPaths) -> None:
        self._file = JsonStore(paths, "keys/mcp.json")

    async def get(self, key: StoreKey, /) -> str | None:
        return _value(self._file.read().get(str(key)))

    async def compare_and_set(
        self, key: StoreKey, expected: str | None, value: str | None, ttl: int | None, /
    ) -> bool:
        with self._file.update() as entries:
            if _value(entries.get(str(key))) != expected:
                return False
            entries[str(key)] = {"value": value, "expires": None if ttl is None else time.time() + ttl}
            for name in [name for name, entry in entries.items() if _value(entry) is None]:
                del entries[name]
        return True


def _value(entry: dict[str, Any] | None) -> str | None:
    live = entry is not None and (entry["expires"] is None or time.time() < entry["expires"])
    return entry["value"] if entry and live else None


def may_log_in(config: McpServer) -> bool:
    """Whether OAuth applies. It doesn't where the entry already says who we are."""
    own_login = "authorization" in map(str.lower, config.headers) or "@" in urlsplit(config.url).netloc
    return bool(config.url) and not own_login


def user_auth(config: McpServer, paths: UserPaths) -> UserAuth:
    given = config.oauth
    client = None
    if "clientId" in given and "issuer" in given:
        client = RegisteredClient(
            issuer=given["issuer"], client_id=given["clientId"], client_secret=given.get("clientSecret")
        )
    port = given.get("callbackPort")
    settings = ServerSettings(
        client=client,
        issuer=given.get("issuer"),
        scopes=given["scopes"].split() if "scopes" in given else None,
        redirect_uri=f"http://localhost:{port}/callback" if port else None,
        allow_fixed_redirect_uri=bool(port),
    )
    app = OAuthApp(
        "Benthic",
        store=_Store(paths),
        server_settings={config.url: settings},
        http_client_factory=network.async_client,
    )
    return app.auth(config.url, user_id="local")


async def log_in(config: McpServer, paths: UserPaths, say: Callable[[str], None]) -> None:
    async def open_url(url: str) -> None:
        say(f"Log in through your browser. If it doesn't open, go to {url}")
        threading.Thread(target=webbrowser.open, args=(url,), daemon=True).start()  # some browsers block

    if config.problem:
        raise BenthicError(f"MCP server {config.name}: {config.problem}")
    if not may_log_in(config):
        raise BenthicError(f"{config.name} has no login: it is a command, or its entry already holds a key.")
    try:
        auth = user_auth(config, paths)
        if "clientId" in config.oauth and "issuer" not in config.oauth:
            issuer = (await auth.discover()).authorization_server.issuer
            raise BenthicError(
                f'If {issuer} gave you that clientId, add "issuer": "{issuer}" beside it in {config.file}.'
            )
        await authorize_in_browser(auth, open_url=open_url)
    except PreRegistrationRequiredError as error:
        raise BenthicError(
            f'{error.issuer} takes only registered apps. Register one there, and add "oauth" '
            f"with issuer, clientId and callbackPort in {config.file}."
        ) from error
    except (OAuthError, ValueError) as error:
        reason = conceal(str(network.unreachable_behind(error) or error), config.given)
        raise BenthicError(f"Can't log in to {config.name}: {reason}") from error


async def log_out(config: McpServer, paths: UserPaths) -> bool:
    """Forget the tokens, and ask their issuer to revoke them. False if there were none."""
    try:
        if not may_log_in(config):
            return False
        auth = user_auth(config, paths)
        had_tokens = await auth.get_tokens() is not None
        await auth.delete_tokens()
    except (OAuthError, ValueError) as error:
        reason = conceal(str(network.unreachable_behind(error) or error), config.given)
        raise BenthicError(f"Can't log out of {config.name}: {reason}") from error
    return had_tokens
