import json
import shutil

import psycopg
import pytest
import sqlalchemy as sa

from support.hosted_shop import ask, look, remember, shop
from support.hosting import Host, run_mda
from support.postgres import Cluster, needs_postgres, new_database, with_least_rights

pytestmark = [needs_postgres, pytest.mark.skipif(not shutil.which("uv"), reason="needs uv")]


def test_a_server_that_asks_for_no_password_gets_no_second_workspace(tmp_path):
    with Cluster() as cluster:
        host = Host(tmp_path, cluster.url)
        refused = run_mda(
            "host", "keys", "create", *host.place, "--tenant-id", "rival", home=host.home, code=1
        )
    assert "Require passwords in pg_hba.conf" in refused.stderr


@pytest.mark.timeout(600)
def test_each_deployment_has_a_database_of_its_own(model, tmp_path):
    url = with_least_rights(new_database())
    with Host(tmp_path, url) as host:
        root, agent = shop(tmp_path / "shop", model, "one"), host.agent("shop")
        host.mda("deploy", root)
        remember(agent, "fact-kept")
        thread = agent.threads.create()["thread_id"]
        own = sa.make_url(look(agent, thread)["variables"]["BENTHIC_DATABASE_URL"])
        into_the_hosts = own.set(database=sa.make_url(url).database).render_as_string(hide_password=False)
        with psycopg.connect(into_the_hosts) as db, pytest.raises(psycopg.errors.InsufficientPrivilege):
            db.execute("SELECT * FROM host_revisions")

        host.mda("deploy", shop(root, model, "two"))
        host.process.kill()
        host.process.wait()
        host.start()
        assert ask(agent, thread) == "instructions-two skill-two fact-kept"
        assert len(agent.threads.get_state(thread)["values"]["messages"]) == 6
        activity = host.http.get(f"/v2/deployments/{host.deployment('shop')['id']}/activity").json()
        assert [each["name"] for each in activity["schedules"]] == ["report_two"]
        runs = json.loads(host.mda("runs", "shop", "--json"))["runs"]
        assert [run["revision"] for run in runs] == [2, 1, 1]
        assert not list(host.data.rglob("*.db"))

        host.mda("delete", "shop", "--yes")
        with psycopg.connect(url) as db:
            for query in (
                "SELECT 1 FROM pg_database WHERE datname = %s",
                "SELECT 1 FROM pg_roles WHERE rolname = %s",
            ):
                assert db.execute(query, [own.database]).fetchall() == []
