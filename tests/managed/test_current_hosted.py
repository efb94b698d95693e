import shutil

import httpx
import pytest

from support.hosting import Host, answer, env_file, say
from support.managed import write_project


@pytest.mark.skipif(not shutil.which("uv"), reason="needs uv")
@pytest.mark.timeout(600)
def test_on_a_host_each_key_of_the_workspace_is_a_caller(server, tmp_path):
    identity = "from managed_deepagents import *\nidentity = define_identity(auth=auth.langsmith_api_key())"
    files = {"identity.py": identity, ".env": env_file(server.env("responses"))}
    root = write_project(tmp_path.resolve() / "shop", files)
    with Host(tmp_path.resolve()) as host:
        host.mda("deploy", root, "--name", "shop")
        mine, colleagues = host.agent("shop"), host.agent("shop", api_key=host.new_key())
        server.script("Hello.")
        thread = mine.threads.create()["thread_id"]
        assert answer(mine.runs.wait(thread, "agent", input=say("Hi"))) == "Hello."
        assert (mine.threads.count(), colleagues.threads.count()) == (1, 0)
        for headers in ({}, {"x-api-key": host.new_key("--tenant-id", "other")}, {"x-mda-key-holder": "a b"}):
            reply = httpx.post(f"{host.url}/agents/shop/threads/search", json={}, headers=headers, timeout=60)
            assert reply.status_code == 401
