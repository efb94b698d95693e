"""A real agent server in a process of its own, on loopback."""

import os
import signal
import subprocess
import sys
from pathlib import Path

import httpx
import sqlalchemy as sa
from langgraph_sdk import get_client, get_sync_client

from benthic.db.engines import postgres_url
from support.postgres import new_database


class AgentServer:
    """On SQLite, or under .ci/postgres on a new database there."""

    def __init__(self, app, data, *, env=None, args=(), database_url=None):
        self.database_url = database_url or new_database()
        self.app, self.data, self.args = Path(app), Path(data), list(args)
        home = self.data.with_name(self.data.name + "-home")
        home.mkdir(parents=True, exist_ok=True)
        self.env = {"PATH": os.environ["PATH"], "HOME": str(home), **(env or {})}
        self.env["BENTHIC_DATABASE_URL"] = self.database_url or ""
        self.log_file = home / f"server-{id(self)}.log"
        self.port = 0
        self.process = None

    def command(self):
        place = [str(self.app), "--data", str(self.data), "--port", str(self.port)]
        return [Path(sys.executable).with_name("mda"), "serve", *place, "--grace", "0", *self.args]

    def start(self):
        """Also after `stop` or `kill`, on the same port and data."""
        return self.launch().wait_until_ready()

    def launch(self):
        with self.log_file.open("a") as log:
            self.process = subprocess.Popen(
                self.command(), env=self.env, stdout=subprocess.PIPE, stderr=log, text=True
            )
        return self

    def wait_until_ready(self):
        ready = next((line for line in self.process.stdout if line.startswith("Serving on ")), None)
        assert ready, f"the server didn't start:\n{self.log()}"
        self.url = ready.split()[-1]
        self.port = int(self.url.rpartition(":")[2])
        self.http = httpx.Client(base_url=self.url, timeout=60, trust_env=False)
        return self

    def replica(self):
        """Another process of the same service, not yet started."""
        return AgentServer(self.app, self.data, env=self.env, args=self.args, database_url=self.database_url)

    def activate(self):
        self.process.send_signal(signal.SIGUSR1)
        assert "Active\n" in self.process.stdout, self.log()
        return self

    def execute(self, statement):
        """On the server's tables, behind its back."""
        url = postgres_url(self.database_url) if self.database_url else f"sqlite:///{self.data / 'server.db'}"
        with sa.create_engine(url, poolclass=sa.NullPool).begin() as connection:
            result = connection.execute(statement)
            return result.all() if result.returns_rows else None

    def client(self, headers=None):
        return get_sync_client(url=self.url, api_key=None, headers=headers, timeout=60)

    def async_client(self, headers=None):
        return get_client(url=self.url, api_key=None, headers=headers, timeout=60)

    def log(self):
        return self.log_file.read_text()

    def kill(self):
        self.process.kill()
        return self._reap()

    def stop(self):
        self.process.terminate()
        return self._reap()

    def _reap(self):
        try:
            return self.process.wait(timeout=30)
        finally:
            self.process.kill()
            self.process.stdout.close()
            self.http.close()

    def __enter__(self):
        return self.start()

    def __exit__(self, *_):
        self.kill()
