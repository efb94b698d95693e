"""A managed agent's data, under `mda dev` and on a host. Its model makes the calls that messages name."""

import io
import shutil
import subprocess
import zipfile
from types import SimpleNamespace

import pytest
from langsmith import Client
from langsmith.schemas import FileEntry
from released.packing import unpack

from support.hosted_shop import order
from support.hosting import Host, answer, say
from support.mda import REPOSITORY, Dev

needs_uv = pytest.mark.skipif(not shutil.which("uv"), reason="needs uv")


def ask(agent, message, thread=None):
    return answer(agent.runs.wait(thread, "shop", input=message))


def check_memory_and_files(agent, facts):
    prompt = ask(agent, say("Recite."))
    assert "Sell bicycles." in prompt and "Ana rides a tandem." in prompt
    assert "Open at nine." in ask(agent, order("read_file", file_path="/memories/org/hours.md"))
    assert "900 euros" in ask(agent, order("read_file", file_path="/quote.txt"), facts["finished"])


def check_that_work_goes_on(agent, facts):
    edit = order("edit_file", file_path="/memories/user/AGENTS.md", old_string="tandem", new_string="trike")
    ask(agent, edit, facts["finished"])
    assert "Ana rides a trike." in ask(agent, say("Recite."))
    approval = {"resume": {"decisions": [{"type": "approve"}]}}
    assert answer(agent.runs.wait(facts["paused"], "shop", command=approval)) == "Refunded 30."


def check_secrets(agent):
    for name, value in (("SHOP_TOKEN", "of-the-deployment"), ("TEAM_TOKEN", "of-the-workspace")):
        # The released build shows the value. Ours masks it, which it can do only if it has it.
        assert ask(agent, order("variable", key=name)) in (value, f"[masked secret {name}]")


def test_memory_thread_files_and_a_paused_run_go_on_under_mda_dev(restore, root):
    facts = restore("0.1.0/managed")
    with Dev(root / "shop") as dev:
        agent = dev.ready().client(headers=facts["caller"])
        check_memory_and_files(agent, facts)
        check_that_work_goes_on(agent, facts)
        stranger = dev.client(headers=facts["caller"] | {"x-mda-actor-id": "bo"})
        assert stranger.threads.search() == [] and "Ana" not in ask(stranger, say("Recite."))


def remake_wheel(wheel, commit):
    """The released code that the build carried. False in a clone without that commit."""
    command = ["git", "archive", "--format=zip", f"{commit}:src"]
    code = subprocess.run(command, cwd=REPOSITORY, capture_output=True)
    if code.returncode:
        return False
    version, content = wheel.name.split("-")[1], io.BytesIO(code.stdout)
    headers = {
        # One dependency is enough: each wheel of the host's test index leads to all that is installed.
        "METADATA": f"Metadata-Version: 2.1\nName: benthic\nVersion: {version}\nRequires-Dist: langgraph\n",
        "WHEEL": "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n",
        "RECORD": "",
    }
    with zipfile.ZipFile(content, "a") as archive:
        for name, text in headers.items():
            archive.writestr(f"benthic-{version}.dist-info/{name}", text)
    wheel.write_bytes(content.getvalue())
    return True


@pytest.fixture
def hosted(root):
    facts = unpack("0.1.0/host", root)
    has_released_code = remake_wheel(root / facts["wheel"]["path"], facts["wheel"]["commit"])
    host = Host(root)
    host.key = facts["key"]
    return SimpleNamespace(host=host, facts=facts, has_released_code=has_released_code)


@needs_uv
def test_a_host_still_runs_the_released_revision(hosted):
    if not hosted.has_released_code:
        pytest.skip("needs the released commit in this clone")
    with hosted.host as host:
        agent = host.agent("shop", headers=hosted.facts["caller"])
        check_memory_and_files(agent, hosted.facts)
        check_secrets(agent)


@needs_uv
def test_a_host_keeps_its_records_and_a_new_revision_takes_over_the_data(hosted, root):
    facts = hosted.facts
    with hosted.host as host:
        deployment = host.deployment("shop")
        assert deployment["latest_revision_id"] == facts["revision"]
        assert host.caller(facts["other_key"]).get("/v2/deployments").json()["resources"] == []
        assert host.http.get("/api/v1/workspaces/current/secrets").json() == [{"key": "TEAM_TOKEN"}]

        hub = Client(api_url=host.url, api_key=host.key, auto_batch_tracing=False)
        parent = hub.pull_agent("notes").commit_hash
        hub.push_agent("notes", files={"b.md": FileEntry(content="Second.")}, parent_commit=parent)
        files = hub.pull_agent("notes").files
        assert {path: file.content for path, file in files.items()} == {"a.md": "First.", "b.md": "Second."}

        host.mda("deploy", root / "shop")
        revisions = host.http.get(f"/v2/deployments/{deployment['id']}/revisions").json()["resources"]
        assert [revision["id"] for revision in revisions][1:] == [facts["revision"]]
        agent = host.agent("shop", headers=facts["caller"])
        check_memory_and_files(agent, facts)
        check_secrets(agent)
        check_that_work_goes_on(agent, facts)
