"""`mda host` and `mda serve`."""

import argparse
import os
import re
import signal
import time
from collections.abc import Sequence
from contextlib import closing

from benthic.base.console import print_table, say, warn
from benthic.base.errors import BenthicError
from benthic.host.folder import DataFolder
from benthic.host.protocol import DEFAULT_WORKSPACE, local_time
from benthic.server.options import ServeOptions

_STOP_SECONDS = 60
_STUDIO = re.compile(r"https://([a-z]+\.)?smith\.langchain\.com")


def run_host(args: argparse.Namespace) -> int:
    """`mda host`: runs a host, stops it, or manages its keys."""
    {None: _serve, "stop": _stop, "keys": _keys}[args.action](args, DataFolder(args.data))
    return 0


def _serve(args: argparse.Namespace, folder: DataFolder) -> None:
    from benthic.base.proxies import is_loopback
    from benthic.host.running.deployment import HostServices
    from benthic.host.serve import serve
    from benthic.host.store import accounts

    def announce(services: HostServices) -> None:
        say(f"Hosting on {services.url}, with data in {folder.path}")
        if not is_loopback(f"//[{args.hostname}]" if ":" in args.hostname else f"//{args.hostname}"):
            warn(
                "warning: other machines can reach this host, and it has no TLS. Put a proxy in front of it."
            )
        if problem := services.isolation.problem:
            warn(f"warning: deployments can read the host's data, so it serves one workspace only: {problem}")
        if not services.store.transact(accounts.list_keys, None):
            warn("It has no keys yet. Make one with `mda host keys create`, and the same --data.")

    serve(
        folder, args.hostname, args.port, folder.database_url(args.database_url), args.allowed_hosts, announce
    )


def _stop(args: argparse.Namespace, folder: DataFolder) -> None:
    if not (pid := folder.running_pid()):
        return say(f"No host is running in {folder.path}.")
    os.kill(pid, signal.SIGTERM)
    deadline = time.monotonic() + _STOP_SECONDS
    while folder.running_pid() == pid:
        if time.monotonic() > deadline:
            raise BenthicError(
                f"The host, process {pid}, is still running. Run this again to end it at once."
            )
        time.sleep(0.1)
    return say("Stopped the host. Its agents come back when it starts again.")


def _keys(args: argparse.Namespace, folder: DataFolder) -> None:
    from benthic.host.isolation import create_key
    from benthic.host.store import accounts
    from benthic.host.store.database import HostStore

    if args.key_action != "create" and not folder.path.is_dir():
        raise BenthicError(f"There is no host's data in {folder.path}. Pass the host's --data.")
    with closing(HostStore(folder, folder.database_url(args.database_url))) as store:
        if args.key_action == "create":
            workspace = args.tenant_id or DEFAULT_WORKSPACE
            key_id, key = create_key(folder, store, workspace, args.name)
            print(key, flush=True)
            warn(f"Made the key {key_id} for the workspace {workspace}. It won't be shown again.")
        elif args.key_action == "revoke":
            revoked = store.transact(accounts.revoke_key, args.key.strip())
            say(f"Revoked the key {revoked['id']} of the workspace {revoked['workspace']}.")
        else:
            rows = [
                (
                    key["id"],
                    key["workspace"],
                    *map(local_time, (key["created_at"], key["revoked_at"])),
                    key["name"],
                )
                for key in store.transact(accounts.list_keys, args.tenant_id)
            ]
            print_table([("ID", "WORKSPACE", "CREATED", "REVOKED", "NAME"), *rows])


def run_serve(args: argparse.Namespace) -> int:
    """`mda serve`: runs a build, or any other `langgraph.json` app, on the agent server."""
    from benthic.server.serve import announce, serve

    def on_ready(url: str) -> None:
        announce(url)
        announce_studio(url, args.allowed_origins)

    serve(ServeOptions.from_arguments(args), on_ready=on_ready)
    return 0


def announce_studio(url: str, origins: Sequence[str]) -> None:
    for origin in filter(_STUDIO.fullmatch, origins):
        say(f"Studio: {origin}/studio/?baseUrl={url}")
