"""`--local`: the host in the default data folder, which is started if it isn't running."""

import os
import socket
import subprocess
import sys
import time
from contextlib import closing, suppress
from pathlib import Path
from urllib.parse import urlsplit

import httpx2

from benthic import network
from benthic.base.console import warn
from benthic.base.errors import BenthicError
from benthic.base.proxies import network_variables
from benthic.base.storage import (
    locked,
    write_private,
)
from benthic.host.folder import DEFAULT_PORT, DataFolder
from benthic.host.protocol import DEFAULT_WORKSPACE
from benthic.mda.arguments import workspace_id
from benthic.mda.deploying.target import Target

_START_SECONDS = 120


def local_target(workspace: str, flags: str, *, may_create: bool) -> Target:
    folder = DataFolder()
    folder.make()
    key_file = folder.path / f"{workspace_id(workspace)}.key"
    was_used = key_file.exists() or (workspace == DEFAULT_WORKSPACE and folder.address_file.exists())
    if not (may_create or was_used):
        raise BenthicError(f"Nothing has been deployed with --local to the workspace {workspace}.")
    with locked(folder.path / "local.lock"):  # two commands at once must not start two hosts
        started = None if folder.running_pid() else _start(folder)
        url = _await_host(folder, started)
        if started:
            warn(f"Started a host at {url}. It runs until `mda host stop`.")
        if not (key_file.exists() and _is_accepted(url, key_file.read_text().strip())):
            _make_key(folder, workspace, key_file)
    return Target(url, key_file.read_text().strip(), flags=flags, key_file=key_file)


def _start(folder: DataFolder) -> subprocess.Popen[bytes]:
    command = [sys.executable, "-P", "-m", "benthic.mda", "host", "--port", str(_port(folder))]
    with (folder.path / "host.log").open("w") as log:
        return subprocess.Popen(
            command,
            cwd=folder.path,
            env=os.environ | network_variables(),
            stdin=subprocess.DEVNULL,
            stdout=log,
            stderr=log,
            start_new_session=True,
        )


def _port(folder: DataFolder) -> int:
    """The last one, so that URLs stay the same, unless something else has taken it."""
    file = folder.address_file
    port = urlsplit(file.read_text().strip()).port or 0 if file.exists() else DEFAULT_PORT
    try:
        socket.create_server(("127.0.0.1", port)).close()
    except OSError:
        warn(f"note: something else has port {port}, so the host and its agents get another.")
        return 0
    return port


def _await_host(folder: DataFolder, started: subprocess.Popen[bytes] | None) -> str:
    deadline, log = time.monotonic() + _START_SECONDS, folder.path / "host.log"
    while time.monotonic() < deadline:
        if started and started.poll() is not None:
            raise BenthicError(f"The local host didn't start:\n{log.read_text(errors='replace').strip()}")
        if url := folder.running_url():
            with suppress(httpx2.TransportError), network.client() as client:
                if client.get(f"{url}/ok").is_success:
                    return url
        time.sleep(0.1)
    raise BenthicError(f"The local host doesn't answer. See {log}, and run `mda host stop`.")


def _is_accepted(url: str, key: str) -> bool:
    with network.client(timeout=60) as client:
        return client.get(f"{url}/settings", headers={"x-api-key": key}).is_success


def _make_key(folder: DataFolder, workspace: str, file: Path) -> None:
    from benthic.host.store import accounts
    from benthic.host.store.database import HostStore

    with closing(HostStore(folder, folder.database_url(None))) as store:
        write_private(file, store.transact(accounts.create_key, workspace, "mda --local")[1] + "\n")
