"""Against the protocol's reference server, @modelcontextprotocol/server-everything."""

import os
import shutil
import subprocess
from contextlib import ExitStack, contextmanager, nullcontext, suppress

import pytest

from benthic.base.errors import BenthicError
from support.dcode import write
from support.mcp_setup import configure, opened

PROGRAM = shutil.which("mcp-server-everything")
pytestmark = pytest.mark.skipif(PROGRAM is None, reason="mcp-server-everything is not installed")

# It would listen on every interface.
LOOPBACK_ONLY = """
const { Server } = require("net"), listen = Server.prototype.listen;
Server.prototype.listen = function (port) {
  return listen.call(this, Number(port), "127.0.0.1", () => console.log("port", this.address().port));
};
"""


@contextmanager
def serving(home, transport, port=0):
    preload = write(home / "loopback.cjs", LOOPBACK_ONLY)
    env = os.environ | {"PORT": str(port), "NODE_OPTIONS": f"--require {preload}"}
    with subprocess.Popen([PROGRAM, transport], env=env, stdout=subprocess.PIPE, text=True) as process:
        try:
            yield next(int(line.split()[1]) for line in process.stdout if line.startswith("port "))
        finally:
            process.kill()


def entry(transport, port):
    if transport == "stdio":
        return {"command": PROGRAM}
    return {"url": f"http://127.0.0.1:{port}/{'sse' if transport == 'sse' else 'mcp'}"}


@pytest.mark.parametrize("transport", ["stdio", "streamableHttp", "sse"])
def test_every_kind_of_result(home, project, transport):
    with nullcontext() if transport == "stdio" else serving(home, transport) as port:
        configure(home, all=entry(transport, port))
        with opened(project) as mcp:
            assert not mcp.offer.notices
            assert mcp.run("all_echo", message="héllo").text == "Echo: héllo"
            assert "5" in mcp.run("all_get-sum", a=2, b=3).text and mcp.run("all_get-sum", a="x").failed
            assert mcp.run("all_get-tiny-image").images[0].media_type == "image/png"
            assert "temperature" in mcp.json("all_get-structured-content", location="Chicago")
            assert "[Resource demo://" in mcp.run("all_get-resource-reference", resourceType="Blob").text
            assert mcp.run("all_get-resource-links", count=2).text.count("[Link to") == 2
            assert "completed" in mcp.run("all_trigger-long-running-operation", duration=0.1, steps=2).text


@pytest.mark.parametrize("transport", ["streamableHttp", "sse"])
def test_a_remote_server_is_found_again_after_it_restarts(home, project, transport):
    with ExitStack() as stack:
        with serving(home, transport) as port:
            configure(home, all=entry(transport, port))
            mcp = stack.enter_context(opened(project))
        with pytest.raises(BenthicError, match="MCP server all"):
            mcp.run("all_echo", message="down")
        with serving(home, transport, port):
            assert mcp.run("all_echo", message="up").text.endswith("Echo: up")
        with serving(home, transport, port):
            with suppress(BenthicError):  # over HTTP, only a call can find out
                mcp.run("all_echo", message="stale")
            assert mcp.run("all_echo", message="again").text.endswith("Echo: again")
