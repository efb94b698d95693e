"""A real PostgreSQL, for tests that run under .ci/postgres."""

import glob
import os
import shutil
import socket
import subprocess
import tempfile
import uuid
from pathlib import Path

import psycopg
import pytest
import sqlalchemy as sa

# Read at import, since each test gets an emptied environment.
URL = os.environ.get("TEST_POSTGRES_URL")
needs_postgres = pytest.mark.skipif(not URL, reason="needs PostgreSQL: run .ci/postgres")


def new_database(server=URL):
    """The URL of an empty database, or None without PostgreSQL."""
    if not server:
        return None
    name = f"test_{uuid.uuid4().hex}"
    with psycopg.connect(server, autocommit=True) as connection:
        connection.execute(f"CREATE DATABASE {name}")
    return sa.make_url(server).set(database=name).render_as_string(hide_password=False)


def with_least_rights(url):
    """The same database, for a role that has only what a host needs."""
    name = sa.make_url(url).database
    with psycopg.connect(url, autocommit=True) as db:
        db.execute(f"CREATE ROLE {name} LOGIN CREATEDB CREATEROLE PASSWORD 'p%w'")
        db.execute(f"ALTER DATABASE {name} OWNER TO {name}")
    return sa.make_url(url).set(username=name, password="p%w").render_as_string(hide_password=False)


class Cluster:
    """A server of one's own on loopback, to stop and start."""

    def __init__(self):
        found = shutil.which("initdb") or max(glob.glob("/usr/lib/postgresql/*/bin/initdb"), default=None)
        assert found, "PostgreSQL's server programs are not installed"
        self._programs = Path(found).resolve().parent
        self._user = "nobody" if os.geteuid() == 0 else None  # it refuses to run as root
        with socket.create_server(("127.0.0.1", 0)) as probe:
            self.port = probe.getsockname()[1]
        self.url = f"postgresql://postgres@127.0.0.1:{self.port}/postgres"

    def _run(self, program, *args):
        command = [self._programs / program, "-D", self._folder / "data", *args]
        done = subprocess.run(command, user=self._user, cwd=self._folder, capture_output=True, text=True)
        assert done.returncode == 0, done.stderr

    def start(self):
        settings = f"-p {self.port} -h 127.0.0.1 -k ''"
        self._run("pg_ctl", "start", "--wait", "-l", self._folder / "log", "-o", settings)

    def stop(self):
        """As a crash does: with no checkpoint, and no word to the clients."""
        self._run("pg_ctl", "stop", "--wait", "-m", "immediate")

    def __enter__(self):
        self._folder = Path(tempfile.mkdtemp(prefix="postgres-"))
        if self._user:
            shutil.chown(self._folder, self._user)
        self._run("initdb", "-U", "postgres", "-A", "trust", "-E", "UTF8", "--no-locale", "--no-sync")
        self.start()
        return self

    def __exit__(self, *_):
        if (self._folder / "data" / "postmaster.pid").exists():
            self.stop()
        shutil.rmtree(self._folder)
