"""`mda deploy` against LangSmith's protocol. tests/host has it against `mda host`."""

import argparse
import json
import os
import pty
import shutil
import subprocess
from contextlib import closing

import pytest

from benthic.base.errors import BenthicError
from benthic.mda.compiler.folders import claim_build
from benthic.mda.deploying.target import Variables, choose_target, deployment_name
from support.dcode import write
from support.hosted_shop import order
from support.langsmith_cloud import KEY, LangSmithCloud
from support.managed import Served
from support.mda import AGENT, MDA, make_project
from support.model_server import Call

ENV = f"LANGSMITH_API_KEY={KEY}\nOPENAI_API_KEY=sk-of-the-file\n"
SCHEDULE = (
    "from managed_deepagents import define_schedule\nschedule = define_schedule(cron='0 8 * * *', {})\n"
)
IDENTITY = "from managed_deepagents import define_identity\nidentity = define_identity.preset('service')\n"
SANDBOX = "from managed_deepagents import define_sandbox\nsandbox = define_sandbox('langsmith')\n"


@pytest.fixture
def cloud(monkeypatch):
    with LangSmithCloud() as running:
        monkeypatch.setenv("MDA_HOST_URL", running.url)
        yield running


@pytest.fixture
def root(tmp_path):
    return make_project(tmp_path / "My_Agent 2", {".env": ENV, "instructions.md": "Sell bikes."})


def target_of(root, host_url=None):
    """Makes no request."""
    return choose_target(argparse.Namespace(host_url=host_url, tenant_id=None, local=False), Variables(root))


def test_a_first_deploy_takes_the_ten_steps(mda, cloud, root):
    cloud.deployments += [{"id": f"x{number}", "name": f"my-agent-2{number}"} for number in range(120)]
    output = mda("deploy", root, "--deployment-type", "prod", "--tenant-id", "t-1")
    assert all(f"[{number}/10]" in output for number in range(1, 11)) and "sk-of" not in output
    assert output.split()[-1] == f"{cloud.url}/o/t-1/host/deployments/d-1"
    created = cloud.deployments[-1]
    assert (created["name"], created["source_config"]["deployment_type"]) == ("my-agent-2", "prod")
    assert cloud.secrets == {"OPENAI_API_KEY": "sk-of-the-file", "LANGSMITH_WORKSPACE_ID": "t-1"}
    assert {each.headers["x-tenant-id"] for each in cloud.received if each.path != "/storage"} == {"t-1"}
    assert cloud.files("my-agent-2") == {"instructions.md": "Sell bikes.", "memories/agent/AGENTS.md": ""}
    assert json.loads(cloud.archive["_mda_context.json"])["commit"] == cloud.repos["my-agent-2"]
    built = root / ".mda" / "build"
    assert (built / "langgraph.json").exists() and not (built / "_mda_context.json").exists()

    with claim_build(root):  # as `mda dev` does
        assert "0 files written" in mda("deploy", root)
    assert len(cloud.deployments) == 121 and len(cloud.commits) == 1


def test_the_deployed_runtime_keeps_context_and_memory_in_the_hub(
    mda, cloud, root, server, tmp_path, monkeypatch
):
    mda("deploy", root, "--name", "2 Shop")
    for name, content in cloud.archive.items():
        (tmp_path / "there" / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / "there" / name).write_bytes(content)
    cloud.commit(
        "agent_2-shop", {"instructions.md": "Of a later deploy.", "memories/agent/AGENTS.md": "Likes red."}
    )
    for name, value in (server.env("responses") | {"LANGSMITH_API_KEY": KEY}).items():
        monkeypatch.setenv(name, value)
    server.script(Call("write_file", file_path="/memories/user/sizes.md", content="54 cm"), "Saved.")
    with closing(Served((tmp_path / "there").resolve())) as served, closing(served.loop):
        served.project.graph.invoke(order("remember"))
    system = server.requests[0].system
    assert "Sell bikes." in system and "Likes red." in system and "later deploy" not in system
    assert cloud.files("agent_2-shop")["memories/agent/sizes.md"] == "54 cm"


def test_no_env_file_and_nothing_from_outside_leaves_the_machine(mda, cloud, root, tmp_path):
    write(tmp_path / "outside" / "notes.md", "hush")
    for name in (".env.production", "tools/.env", "skills/a/.env.local", "skills/a/server.pem"):
        write(root / name, "hush")
    write(root / "skills/a/SKILL.md", "Sell.")
    for name, destination in {
        "file.md": tmp_path / "outside/notes.md",
        "folder": tmp_path / "outside",
        "skills/a/out.md": tmp_path / "outside/notes.md",
        "skills/a/keys.md": root / ".env.production",
        "skills/b": tmp_path / "outside",
    }.items():
        (root / name).symlink_to(destination)
    mda("deploy", root)
    sent = {**cloud.archive, **{path: text.encode() for path, text in cloud.files("my-agent-2").items()}}
    assert "skills/a/SKILL.md" in sent
    assert [name for name, content in sent.items() if content == b"hush" or ".env" in name] == []


def test_stale_skills_go_and_memory_stays(mda, cloud, root):
    kept = {
        "memories/agent/AGENTS.md": "Likes red.",
        "memories/old.md": "x",
        "org-memory/AGENTS.md": "Open at 8.",
    }
    cloud.commit("my-agent-2", kept | {"skills/old/SKILL.md": "Old.", "instructions.md": "Old."})
    write(root / "skills/new/SKILL.md", "\ufeffNew.")
    write(root / "memories/agent/AGENTS.md", "Of this machine.")
    (root / "skills/new/logo.png").write_bytes(b"\x89PNG\0")
    cloud.before_commit = {"memories/agent/AGENTS.md": "Likes blue."}  # the live agent, just then
    mda("deploy", root)
    synced = {"skills/new/SKILL.md": "New.", "instructions.md": "Sell bikes."}
    assert cloud.files("my-agent-2") == kept | synced | {"memories/agent/AGENTS.md": "Likes blue."}


def test_another_deploy_at_the_same_moment_is_a_conflict(mda, cloud, root):
    cloud.commit("my-agent-2", {"instructions.md": "Old."})
    cloud.before_commit = {"instructions.md": "A colleague's."}
    assert "Context Hub conflict" in mda("deploy", root, code=1)
    assert cloud.files("my-agent-2")["instructions.md"] == "A colleague's." and cloud.archive is None


def test_managed_crons_are_replaced_and_others_kept(mda, cloud, root):
    for number in range(105):
        cloud.crons[str(number)] = {
            "cron_id": str(number),
            "metadata": {"mda_managed": True} if number else {},
        }
    write(root / "schedules/daily.py", SCHEDULE.format("prompt='Report.', timezone='Asia/Tokyo'"))
    write(
        root / "schedules/log.py",
        SCHEDULE.format("prompt='Log.', thread={'mode': 'persistent', 'id': 'log'}"),
    )
    assert "left as they were" in mda("deploy", root, "--no-wait")
    assert len(cloud.crons) == 105 and cloud.revisions[0]["status"] == "QUEUED"
    mda("deploy", root)
    by_hand, daily, log = cloud.crons.values()
    assert by_hand["cron_id"] == "0" and {log["thread_id"]} == cloud.threads
    assert (daily["assistant_id"], daily["timezone"], daily["on_run_completed"]) == (
        "shop",
        "Asia/Tokyo",
        "delete",
    )


def test_a_failed_revision_shows_its_log_and_leaves_the_crons(mda, cloud, root):
    write(root / "org-memory/AGENTS.md", "Open at 9.")
    cloud.statuses, cloud.logs = (
        ["BUILDING", "BUILD_FAILED"],
        [{"message": "first"}, {"message": "\x1b[2Jlast"}],
    )
    cloud.crons["old"] = {"cron_id": "old", "metadata": {"mda_managed": True}}
    output = mda("deploy", root, code=1)
    assert "  first\n  \\x1b[2Jlast" in output and "reached BUILD_FAILED" in output and "old" in cloud.crons
    assert "org-memory/AGENTS.md" not in cloud.files("my-agent-2")
    mda("deploy", root)
    assert cloud.files("my-agent-2")["org-memory/AGENTS.md"] == "Open at 9."


def test_keys_are_read_in_order_and_the_file_comes_first(root, monkeypatch):
    names = ["LANGGRAPH_HOST_API_KEY", "LANGSMITH_API_KEY", "LANGCHAIN_API_KEY"]
    for name in names:
        monkeypatch.setenv(name, f"shell-{name}")
    for position, name in enumerate(names):
        lines = [f"{each}=" for each in names[:position]] + [
            f'export {each}="file-{each}"' for each in names[position:]
        ]
        (root / ".env").write_bytes(("\ufeff" + "\r\n".join(lines[::-1])).encode())
        assert target_of(root).key == f"file-{name}"
    (root / ".env").unlink()
    for name in names:
        assert target_of(root).key == f"shell-{name}"
        monkeypatch.delenv(name)
    with pytest.raises(BenthicError, match="No LangSmith API key found"):
        target_of(root)


def test_a_terminal_is_asked_for_the_key_which_is_saved_if_it_works(cloud, root):
    write(root / ".env", "# mine\nLANGSMITH_API_KEY=\nOPENAI_API_KEY=sk-of-the-file")
    for typed, code in (("mistyped", 1), (KEY, 0)):
        ours, theirs = pty.openpty()
        with subprocess.Popen(
            [MDA, "deploy", root], stdin=theirs, stderr=theirs, start_new_session=True
        ) as deploy:
            shown = b""
            while b"API key" not in shown:
                shown += os.read(ours, 1000)
            os.write(ours, f"{typed}\n".encode())
            assert deploy.wait() == code
        assert typed.encode() not in os.read(ours, 1000) and (typed in (root / ".env").read_text()) == (
            code == 0
        )
        os.close(ours)
        os.close(theirs)
    assert (root / ".env").read_text() == f"# mine\n{ENV}".strip()


def test_the_target_is_langsmith_unless_another_is_named(root, monkeypatch):
    usual = target_of(root)
    assert (usual.url, usual.hub_url, usual.dashboard_url) == tuple(
        f"https://{service}.langchain.com" for service in ("api.host", "api.smith", "smith")
    )
    monkeypatch.setenv("LANGSMITH_ENDPOINT", "https://eu.api.smith.langchain.com/api/v1")
    assert target_of(root).url == "https://eu.api.host.langchain.com"
    monkeypatch.setenv("MDA_HOST_URL", "https://agents.test/")
    assert target_of(root).hub_url == "https://agents.test"
    assert target_of(root, "https://other.test/api-host").hub_url == "https://other.test"
    for address in ("", "localhost:2025", "http://ada:pw@agents.test", "http://a:b", "http://[x"):
        with pytest.raises(BenthicError, match="must be an address"):
            target_of(root, address)
    with pytest.raises(BenthicError, match=r"its host is https://agents\.test\.$"):
        target_of(root, "https://agents.test/agents/shop")
    write(root / ".env", "LANGSMITH_API_KEY=mda_1234_abcd")
    with pytest.raises(BenthicError, match="not LangSmith's"):
        target_of(root, usual.url)


def test_a_projects_env_cant_send_the_shells_key_to_a_host_of_its_own(root, monkeypatch):
    write(root / ".env", "MDA_HOST_URL=https://agents.test")
    monkeypatch.setenv("LANGSMITH_API_KEY", KEY)
    with pytest.raises(BenthicError, match="If you trust it"):
        target_of(root)
    assert target_of(root, "https://agents.test").key == KEY


def test_reserved_and_empty_variables_are_not_uploaded(mda, cloud, root, monkeypatch):
    monkeypatch.setenv("OF_THE_SHELL", "1")
    reserved = (
        "LANGCHAIN_API_KEY",
        "LANGSMITH_PROJECT",
        "PATH",
        "POSTGRES_URI",
        "MDA_LOCAL_DEV",
        "MDA_HUB_URL",
    )
    write(
        root / ".env",
        ENV + "".join(f"{name}=1\n" for name in reserved) + 'EMPTY=\nPEM="a\nb"\nLANGSMITH_TRACING=1',
    )
    mda("deploy", root)
    assert cloud.secrets == {"OPENAI_API_KEY": "sk-of-the-file", "PEM": "a\nb", "LANGSMITH_TRACING": "1"}


def test_the_providers_key_must_be_somewhere(mda, cloud, root, monkeypatch):
    write(root / ".env", f"LANGSMITH_API_KEY={KEY}\nOPENAI_API_KEY=\n")
    assert "OPENAI_API_KEY is missing" in mda("deploy", root, code=1)
    assert {request.method for request in cloud.received} == {"GET"}
    cloud.workspace_secrets = [{"key": "OPENAI_API_KEY"}]
    mda("deploy", root)
    assert cloud.secrets == {}
    shell = {"OPENAI_API_KEY": "sk-of-the-shell", "OPENAI_BASE_URL": "https://gateway.test"}
    for name, value in shell.items():
        monkeypatch.setenv(name, value)
    mda("deploy", root)
    assert cloud.secrets == shell

    helper = 'subagents=[{"name": "a", "description": "b", "system_prompt": "c", "model": "xai:a"}]'
    write(root / "agent.py", AGENT.replace('name="shop"', helper))
    assert "XAI_API_KEY is missing" in mda("deploy", root, code=1)
    write(root / "agent.py", AGENT.replace("openai:gpt-5.5", "ollama:claude-like"))
    mda("deploy", root)


def test_a_trusted_backend_needs_its_secret(mda, cloud, root):
    write(root / "identity.py", IDENTITY)
    assert "MDA_INGRESS_SECRET is missing" in mda("deploy", root, code=1)
    write(root / ".env", ENV + "MDA_INGRESS_SECRET=long")
    mda("deploy", root)
    assert cloud.received[-1].headers["x-mda-operator-secret"] == cloud.secrets["MDA_OPERATOR_SECRET"]


def test_a_sandbox_without_its_key_is_warned_of(mda, cloud, root):
    write(root / "sandbox/__init__.py", SANDBOX)
    output = mda("deploy", root)
    assert (
        "warning: LANGSMITH_SANDBOX_API_KEY is missing" in output and "not sent: LANGSMITH_API_KEY" in output
    )
    cloud.workspace_secrets = [{"key": "LANGSMITH_API_KEY"}]
    assert "warning" not in mda("deploy", root)


def test_mistakes_are_named_before_anything_changes(mda, cloud, root):
    assert "is not a directory" in mda("deploy", root / "agent.py", code=1)
    assert "can't name a deployment" in mda("deploy", root, "--name", "代理", code=2)
    assert "not allowed with" in mda("deploy", root, "--local", "--host-url", cloud.url, code=2)
    with (root / "big.bin").open("wb") as file:
        file.truncate(201 * 2**20)
    assert "exceeds 200 MB" in mda("deploy", root, code=1) and cloud.received == []
    (root / "big.bin").unlink()
    assert "no control plane at" in mda("deploy", root, "--host-url", f"{cloud.url}/wrong", code=1)
    write(root / ".env", "LANGSMITH_API_KEY=revoked")
    assert "answered 403" in mda("deploy", root, code=1) and not cloud.repos


def test_list_logs_and_delete_work_on_langsmith_too(mda, cloud, root):
    mda("deploy", root)
    cloud.logs = [{"timestamp": 1_800_000_000_000, "level": "INFO", "message": "Started."}]
    assert cloud.revisions[0]["id"][:8] in mda("list", root) and "INFO  Started." in mda("logs", root)
    assert "stay in the Context Hub" in mda("delete", root, "--yes") and cloud.deployments == []
    assert "has no deployment named my-agent-2" in mda("logs", root, code=1)


def test_commands_go_where_the_project_was_last_deployed(mda, cloud, root, monkeypatch):
    monkeypatch.delenv("MDA_HOST_URL")
    monkeypatch.setenv("LANGSMITH_ENDPOINT", f"{cloud.url}/tracing")
    mda("deploy", root, "--host-url", cloud.url, "--tenant-id", "t-1")
    assert f"note: using --host-url {cloud.url} --tenant-id t-1" in mda("logs", root)
    assert cloud.received[-1].headers["x-tenant-id"] == "t-1"
    mda("logs", root, "--tenant-id", "t-2")
    assert cloud.received[-1].headers["x-tenant-id"] == "t-2"
    monkeypatch.chdir(root)
    assert "my-agent-2" in mda("list") and "The log is empty" in mda("logs", "my-agent-2")

    assert f"{cloud.url}/tracing" in mda("deploy", code=1)
    assert f"{cloud.url}/flag" in mda("logs", "--host-url", f"{cloud.url}/flag", code=1)
    monkeypatch.setenv("MDA_HOST_URL", f"{cloud.url}/variable")
    assert f"{cloud.url}/variable" in mda("logs", code=1)
    monkeypatch.delenv("MDA_HOST_URL")
    copy = shutil.copytree(root, root.with_name("copy"))
    assert f"{cloud.url}/tracing" in mda("logs", copy, code=1)


def test_a_host_that_only_the_project_named_is_not_remembered(mda, cloud, root, monkeypatch):
    """Or the shell's key would go there once the project's .env has dropped its own."""
    mda("deploy", root)
    monkeypatch.delenv("MDA_HOST_URL")
    assert target_of(root).url == cloud.url
    write(root / ".env", f"{ENV}MDA_HOST_URL={cloud.url}\n")
    mda("deploy", root)
    write(root / ".env", "")
    monkeypatch.setenv("LANGSMITH_API_KEY", KEY)
    assert target_of(root).is_cloud


def test_names_are_normalized():
    assert [deployment_name(name) for name in ("My_Agent 2", "--Café..x--", "a--u--b")] == [
        "my-agent-2",
        "cafe-x",
        "a-u-b",
    ]


@pytest.mark.skipif(not shutil.which("bash"), reason="needs bash")
def test_bash_completes_commands_and_options(mda, tmp_path):
    write(tmp_path / "completion", mda("completion", "bash"))
    assert "#compdef mda" in mda("completion", "zsh")
    for words, wanted in (("mda roll", "rollback"), ("mda host keys create --ten", "--tenant-id")):
        script = f"""source completion; COMP_WORDS=({words}); COMP_CWORD={words.count(" ")}
            $(complete -p mda | sed 's/.*-F //; s/ .*//'); echo "${{COMPREPLY[@]}}" """
        assert subprocess.run(["bash", "-c", script], capture_output=True, text=True).stdout.split() == [
            wanted
        ]
