import os
import re
import shutil
from pathlib import Path

import pytest
from langgraph_sdk import get_sync_client

from support.hosting import answer, make_home, run_mda, say


@pytest.mark.skipif(not shutil.which("uv"), reason="needs uv")
@pytest.mark.timeout(600)
def test_one_command_takes_a_scaffold_to_a_served_url(model, tmp_path):
    home = make_home(tmp_path / "home")
    data = home / ".deepagents" / ".benthic" / "host"
    data.mkdir(parents=True)
    (data / "address").write_text("http://127.0.0.1:0")  # so that the test takes no fixed port
    run_mda("init", "first", "--language", "python", home=home)
    try:
        # The model's key and endpoint come from the shell. A tenant id for LangSmith is passed over.
        env = model.env("responses") | {"LANGSMITH_TENANT_ID": "of-the-cloud"}
        output = run_mda("deploy", "first", "--local", home=home, env=env).stdout
        assert re.findall(r"\[(\d+)/10\]", output) == [str(number) for number in range(1, 11)]
        url, assistant = re.search(r"Agent +(\S+) +\(assistant id: (\S+)\)", output).groups()
        key_file = Path(re.search(r"Key +in (\S+)", output)[1])
        assert key_file.stat().st_mode & 0o777 == 0o600 and key_file.read_text().strip() not in output
        agent = get_sync_client(url=url, api_key=key_file.read_text().strip())
        thread = agent.threads.create()["thread_id"]
        assert answer(agent.runs.wait(thread, assistant, input=say("Hi"))) == "Hello."

        assert re.search(r"All runs +1 +0 .* \$0\.0", run_mda("usage", "first", home=home).stdout)
        assert run_mda("chat", "first", "-q", "-m", "Hi", home=home).stdout == "Hello.\n"

        assert "workspace typo" in run_mda("list", "--local", "--tenant-id", "typo", home=home, code=1).stderr
        assert "Stopped" in run_mda("host", "stop", home=home).stdout
        # As after a restore from a backup, which leaves environments out.
        for environment in data.glob("deployments/*/builds/*/venv"):
            shutil.rmtree(environment)
        assert url in run_mda("list", "--local", home=home).stdout
        assert len(agent.runs.wait(thread, assistant, input=say("Hi"))["messages"]) == 4
        assert os.listdir(data / "uploads") == []
    finally:
        run_mda("host", "stop", home=home)
