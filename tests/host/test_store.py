"""On SQLite, and under .ci/postgres on PostgreSQL too."""

import shutil
from contextlib import closing
from datetime import timedelta
from pathlib import Path

import pytest
import sqlalchemy as sa
from alembic.autogenerate import compare_metadata
from alembic.runtime.migration import MigrationContext
from cryptography.fernet import Fernet

from benthic.base.errors import BenthicError
from benthic.db.engines import migrate
from benthic.db.queries import now
from benthic.host.folder import DataFolder
from benthic.host.store import accounts, deployments, logs, tables
from benthic.host.store.accounts import SecretCipher
from benthic.host.store.database import VERSION_TABLE, HostStore
from support.postgres import needs_postgres, new_database

NEXT_FORMAT = """import sqlalchemy as sa
from alembic import op
revision, down_revision = "next", "3"
def upgrade():
    op.add_column("host_keys", sa.Column("note", sa.Text))
"""


@pytest.fixture(params=["sqlite", pytest.param("postgresql", marks=needs_postgres)])
def url(request):
    return new_database() if request.param == "postgresql" else None


@pytest.fixture
def folder(tmp_path):
    return DataFolder(tmp_path / "data")


@pytest.fixture
def store(folder, url):
    with closing(HostStore(folder, url)) as opened:
        yield opened


def new_deployment(store, workspace="one"):
    store.transact(accounts.create_key, workspace, "")
    return store.transact(deployments.create, workspace, "shop", type="dev", secrets="", database_password="")


def test_the_migrations_make_exactly_the_tables_that_the_code_uses(store):
    with store.engine.connect() as db:
        context = MigrationContext.configure(db, opts={"version_table": VERSION_TABLE})
        assert compare_metadata(context, tables.schema) == []


def test_an_upgrade_is_whole_or_nothing_and_shuts_older_versions_out(store, folder, url, tmp_path):
    _, key = store.transact(accounts.create_key, "one", "")
    scripts = shutil.copytree(Path(tables.__file__).with_name("migrations"), tmp_path / "scripts")
    (scripts / "next.py").write_text(NEXT_FORMAT + "    raise OSError\n")
    with pytest.raises(OSError):
        store.transact(migrate, str(scripts), version_table=VERSION_TABLE)
    HostStore(folder, url).close()

    (scripts / "next.py").write_text(NEXT_FORMAT)
    store.transact(migrate, str(scripts), version_table=VERSION_TABLE)
    assert store.transact(accounts.workspace_of_key, key) == "one"
    with pytest.raises(BenthicError, match="newer Benthic"):
        HostStore(folder, url)


def test_a_folder_stays_with_its_kind_of_database(store, folder, url):
    with pytest.raises(BenthicError, match="--database-url"):
        HostStore(folder, None if url else "postgresql://127.0.0.1:1/none")


def test_a_lost_or_wrong_secret_key_is_noticed(store, folder, monkeypatch):
    sealed, file = store.transact(SecretCipher, folder).seal({"A": "plain"}), folder.path / "secret.key"
    assert "plain" not in sealed and file.stat().st_mode & 0o777 == 0o600
    key = file.read_text()
    file.write_bytes(Fernet.generate_key())
    with pytest.raises(BenthicError, match="is not the key"):
        store.transact(SecretCipher, folder)
    file.unlink()
    with pytest.raises(BenthicError, match="is missing"):
        store.transact(SecretCipher, folder)
    monkeypatch.setenv("MDA_HOST_SECRET_KEY", key)
    assert store.transact(SecretCipher, folder).open(sealed) == {"A": "plain"} and not file.exists()


def test_a_session_ends_with_its_time_or_its_key(store):
    key_id, key = store.transact(accounts.create_key, "one", "")
    stale = store.transact(accounts.sign_in, key)
    store.transact(
        lambda db: db.execute(tables.sessions.update().values(expires_at=now() - timedelta(seconds=1)))
    )
    assert store.transact(accounts.workspace_of_session, stale) is None
    fresh = store.transact(accounts.sign_in, key)
    assert store.transact(accounts.workspace_of_session, fresh) == "one"
    store.transact(accounts.revoke_key, key_id)
    assert store.transact(accounts.workspace_of_session, fresh) is None


def test_old_revisions_go_with_their_logs_but_never_the_live_one(store, monkeypatch):
    monkeypatch.setattr(deployments, "REVISIONS_KEPT", 2)
    monkeypatch.setattr(logs, "LINES_KEPT", {"INFO": 3})
    deployment = new_deployment(store)["id"]
    with store.engine.begin() as db:
        for number in range(1, 6):
            revision = deployments.add_revision(db, deployment, "build", "", None)
            deployments.set_status(db, revision, "DEPLOYED" if number == 1 else "BUILD_FAILED")
            line = {"revision_id": revision["id"], "kind": "build", "time": now(), "level": "INFO"}
            logs.append(db, [line | {"message": f"{number}.{each}"} for each in range(5)])
            logs.trim(db, revision["id"], "build")
        assert [each["number"] for each in deployments.forget_old_revisions(db, deployment)] == [5, 4, 1]
        assert db.scalar(sa.select(sa.func.count()).select_from(tables.logs)) == 9
        first = logs.read(db, deployment, None, "build", logs.Query(order="asc", limit=2))
        rest = logs.read(
            db, deployment, None, "build", logs.Query(order="asc", limit=2, offset=first[-1]["id"])
        )
        assert [line["message"] for line in first + rest] == ["1.2", "1.3", "1.4", "4.2"]
