"""What outlasts deploys, rollbacks and failures: saved files and secrets."""

import io
import json
import os
import shutil
import subprocess
import zipfile

import pytest

from benthic.host.running.working_folder import main as lay_out
from support.dcode import write
from support.hosted_shop import look, shop, use
from support.hosting import Host
from support.mda import REPOSITORY
from support.waiting import eventually

pytestmark = [pytest.mark.skipif(not shutil.which("uv"), reason="needs uv"), pytest.mark.timeout(900)]


def test_saved_files_and_rotated_secrets_outlast_a_deploy_and_a_rollback(host, model, tmp_path):
    root, agent = tmp_path / "desk", host.agent("desk")
    shipped = {"data/hours.txt": "nine", "data/seed.txt": "first ", "data/dropped.txt": "old"}
    host.mda("deploy", shop(root, model, "one", shipped, SHOP_TOKEN="leaked", REVOKED="leaked-too"))
    for path in ("bookings.txt", "data/bookings.txt", "data/seed.txt"):
        use(agent, "book", path=path, name="anna")
    use(agent, "book", path="openai.py", name="no Python at all")

    (root / "data/dropped.txt").unlink()
    shop(root, model, "two", {"data/hours.txt": "ten", "data/seed.txt": "second "}, SHOP_TOKEN="rotated")
    assert "The agent has changed data/seed.txt, so it keeps its own" in host.mda("deploy", root)
    assert use(agent, "book", path="bookings.txt", name="ben") == "anna ben"
    assert use(agent, "read_document", path="data/hours.txt") == "read ten"
    eventually(lambda: not (host.folder("desk") / "files/data/dropped.txt").exists(), 60)

    broken = {"data/hours.txt": "never", "agent.py": (root / "agent.py").read_text() + "raise OSError\n"}
    host.mda("deploy", shop(root, model, "three", broken), code=1)
    assert use(agent, "read_document", path="data/hours.txt") == "read ten"

    assert "it had REVOKED, which a later deploy removed" in host.mda("rollback", "desk")
    assert use(agent, "book", path="bookings.txt", name="cleo") == "anna ben cleo"
    kept = {"hours": "nine", "seed": "first anna", "dropped": "old", "bookings": "anna"}
    for name, text in kept.items():
        assert use(agent, "read_document", path=f"data/{name}.txt").strip() == f"read {text}"
    seen = look(agent)
    assert (seen["code"], seen["variables"]["SHOP_TOKEN"]) == ("one", "rotated")
    assert "REVOKED" not in seen["variables"]


def test_a_rollback_takes_the_secrets_of_a_revision_that_is_ahead_of_it_in_the_queue(host, model, tmp_path):
    host.mda("deploy", shop(tmp_path / "queue", model, "one", SHOP_TOKEN="leaked"))
    host.mda("deploy", shop(tmp_path / "queue", model, "two", SHOP_TOKEN="rotated"), "--no-wait")
    host.mda("rollback", "queue", "--to", "1")
    seen = look(host.agent("queue"))
    assert (seen["code"], seen["variables"]["SHOP_TOKEN"]) == ("one", "rotated")


def test_files_that_tools_saved_in_the_builds_of_an_older_host_are_all_kept(tmp_path):
    def build(name, saved=None):
        app = tmp_path / name / "app"
        marker = {"files": ["seed.txt", "langgraph.json", "_mda_build.json"]}
        for file, text in {
            "seed.txt": "seed",
            "langgraph.json": "{}",
            "_mda_build.json": json.dumps(marker),
        }.items():
            write(app / file, text)
            os.utime(app / file, (1, 1))
        write(app.with_name("installed"), "")
        os.utime(app.with_name("installed"), (2, 2))
        for file in ("seed.txt", "bookings.txt") if saved else ():
            write(app / file, saved)
        return str(app)

    (work := tmp_path / "files").mkdir()
    first, second, new = build("first", "anna"), build("second", "ben"), build("new")
    for app, older in ((second, [second]), (new, []), (first, [first]), (new, [])):
        lay_out(str(work), app, "alone", older)
    assert {file.name: file.read_text() for file in work.glob("*.txt*")} == {
        **dict.fromkeys(("seed.txt", "bookings.txt"), "ben"),
        **dict.fromkeys(("seed.txt.from-first", "bookings.txt.from-first"), "anna"),
    }


def test_a_host_takes_over_the_environments_and_saved_files_of_the_released_one(model, tmp_path):
    code = subprocess.run(
        ["git", "archive", "--format=zip", "3097d87:src"], cwd=REPOSITORY, capture_output=True
    )
    if code.returncode:
        pytest.skip("needs the released commit in this clone")
    zipfile.ZipFile(io.BytesIO(code.stdout)).extractall(tmp_path / "released")
    released = {"PYTHONPATH": str(tmp_path / "released")}
    with Host(tmp_path, env=released) as host:
        host.mda("deploy", shop(tmp_path / "shop", model, "one"), env=released)
        assert use(agent := host.agent("shop"), "book", path="bookings.txt", name="anna") == "anna"
        assert use(agent, "read_document", path=str(host.data / "secret.key")).startswith("read")
    host.env = {}
    with host:
        assert use(agent, "book", path="bookings.txt", name="ben") == "anna ben"
        assert not use(agent, "read_document", path=str(host.data / "secret.key")).startswith("read")
        activity = host.http.get(f"/v2/deployments/{host.deployment('shop')['id']}/activity")
        assert activity.json()["schedules"] is None
        assert "keeps no records of runs. Deploy again." in host.mda("runs", "shop", code=1)
        assert "has changed" not in host.mda("deploy", shop(tmp_path / "shop", model, "two"))
        assert use(agent, "book", path="bookings.txt", name="cleo") == "anna ben cleo"
        host.mda("rollback", "shop")
        assert use(agent, "book", path="bookings.txt", name="dora") == "anna ben cleo dora"
        assert not list(host.folder("shop").glob("files/*.from-*"))
