"""Writes .mcp.json files, and opens their servers in this process."""

import json
import threading
from contextlib import contextmanager
from dataclasses import replace

from benthic.mcp.config import McpOptions, choose_mcp
from benthic.mcp.offer import McpOffer
from benthic.mcp.pool import McpPool
from benthic.settings.load import load_settings
from benthic.settings.paths import ProjectContext
from benthic.tools.base import CallContext
from support.dcode import write


def write_servers(folder, **servers):
    return write(folder / ".mcp.json", json.dumps({"mcpServers": servers}))


def configure(home, **servers):
    """As the user's own, and with a patience that a busy test machine needs."""
    write(home / ".deepagents" / "config.toml", "[mcp]\nstartup_wait = 100\n")
    return write_servers(home / ".deepagents", **servers)


class Opened:
    def __init__(self, pool, log_dir):
        self.pool = pool
        self.offer = McpOffer(pool, threading.Event())
        self.tools = {tool.name: tool for tool in self.offer.tools({"read_file"})}
        self.context = CallContext(log_dir, accepts_images=True)

    def run(self, name, /, **arguments):
        return self.tools[name].run(self.tools[name].arguments.parse(arguments), self.context)

    def json(self, name, /, **arguments):
        return json.loads(self.run(name, **arguments).text)

    def action(self, name, /, **arguments):
        return self.tools[name].action(self.tools[name].arguments.parse(arguments), self.context)


@contextmanager
def opened(project, **timings):
    settings = load_settings(ProjectContext.from_user_cwd(project))
    pool = McpPool(replace(choose_mcp(settings, McpOptions()), **timings), settings.paths)
    try:
        yield Opened(pool, settings.paths.state / "logs")
    finally:
        pool.close()
