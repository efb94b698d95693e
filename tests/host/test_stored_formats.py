"""Revisions whose Benthics differ in their tables. Under .ci/postgres, on PostgreSQL too."""

import shutil
from pathlib import Path

import pytest

import benthic
from benthic.server.backends.sqlite import STORE_FORMAT
from support.dcode import write
from support.hosted_shop import ask, shop
from support.hosting import Host
from support.postgres import needs_postgres, new_database, with_least_rights
from support.waiting import eventually

pytestmark = [pytest.mark.skipif(not shutil.which("uv"), reason="needs uv"), pytest.mark.timeout(900)]
MIGRATION = """import sqlalchemy as sa
from alembic import op
revision, down_revision = "next", "LATEST"
def upgrade():
    op.add_column("threads", sa.Column("colour", sa.Text))
"""
# By then the tables have been migrated.
BEFORE_READY = """
import os, pathlib, time
def print(*args, _print=print, **options):
    if os.environ.get("FATE") == "crash":
        os._exit(3)
    if os.environ.get("FATE") == "stall":
        (pathlib.Path.home() / "stalled").touch()
        time.sleep(600)
    _print(*args, **options)
"""


def test_a_deployments_formats_change_only_by_migrations():
    """A host counts a build's migrations, so a new format of the store needs one too, if an empty one."""
    assert STORE_FORMAT == 1


def newer_benthic(folder):
    """The variables with which `mda` deploys a Benthic that has one more migration."""
    source = Path(benthic.__file__).parents[1]
    for package in ("benthic", "managed_deepagents"):
        shutil.copytree(source / package, folder / package)
    scripts = folder / "benthic/server/storage/migrations"
    latest = str(len(list(scripts.glob("format_*.py"))))
    write(scripts / "format_next.py", MIGRATION.replace("LATEST", latest))
    child = folder / "benthic/host/running/child.py"
    child.write_text(child.read_text().replace("\ndef main", BEFORE_READY + "\ndef main"))
    return {"PYTHONPATH": str(folder)}


@pytest.mark.parametrize("database", ["sqlite", pytest.param("postgresql", marks=needs_postgres)])
def test_a_newer_benthic_can_fail_or_be_rolled_back_and_no_thread_is_lost(model, tmp_path, database):
    newer, root = newer_benthic(tmp_path / "newer"), tmp_path / "shop"
    with Host(tmp_path, with_least_rights(new_database()) if database == "postgresql" else None) as host:
        agent, threads = host.agent("shop"), []

        def check(version):
            threads.append(agent.threads.create()["thread_id"])
            assert ask(agent, threads[-1]) == f"instructions-{version} skill-{version}"
            assert all(len(agent.threads.get_state(each)["values"]["messages"]) == 2 for each in threads)

        def crash_the_host():
            host.process.kill()
            host.process.wait()
            host.start()

        host.mda("deploy", shop(root, model, "one"))
        check("one")
        assert "exit code 3" in host.mda("deploy", shop(root, model, "two", FATE="crash"), env=newer, code=1)
        check("one")

        host.mda("deploy", shop(root, model, "two", FATE="stall"), "--no-wait", env=newer)
        eventually((host.folder("shop") / "home/stalled").exists, 180)
        crash_the_host()
        check("one")

        host.mda("deploy", shop(root, model, "two"), env=newer)
        check("two")
        assert "it runs on the newer Benthic" in host.mda("rollback", "shop")
        check("one")
        crash_the_host()
        check("one")
        assert not list(host.folder("shop").glob("data?*"))
