"""/mcp."""

import asyncio
import importlib
import threading

from benthic.base.errors import BenthicError
from benthic.session.command import Choice, Command, FrontEnd

_USAGE = "[reconnect NAME | login NAME]"


async def mcp(front: FrontEnd, argument: str) -> None:
    from benthic.mcp.status import status_lines

    pool = front.session.mcp
    action, _, name = argument.partition(" ")
    if action:
        if action not in ("reconnect", "login") or not name:
            raise BenthicError(f"Use /mcp {_USAGE}.")
        server = pool.server(name.strip())
        if action == "login":
            oauth = await asyncio.to_thread(importlib.import_module, "benthic.mcp.oauth")
            login = oauth.log_in(server.config, front.session.settings.paths, front.say)
            await front.working("Waiting for the browser", login)
        abandoned = threading.Event()
        try:
            await front.working("Connecting", asyncio.to_thread(pool.connect, server, abandoned, afresh=True))
        finally:
            abandoned.set()
    front.say("\n".join(status_lines(pool)))


def _choices(front: FrontEnd) -> list[Choice]:
    return [
        Choice(f"{action} {name}")
        for name, server in front.session.mcp.servers.items()
        for action in (("reconnect", "login") if server.config.url else ("reconnect",))
        if server.startable
    ]


COMMANDS = [Command("mcp", "Show MCP servers, restart one, or log in", mcp, usage=_USAGE, complete=_choices)]
