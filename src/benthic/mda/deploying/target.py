"""Where a command goes, and with which key. `--local` is the host in the default data folder."""

import argparse
import getpass
import os
import re
import shlex
import socket
import subprocess
import sys
import time
import unicodedata
from contextlib import closing, suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

import httpx2
from dotenv import set_key

from benthic import network
from benthic.base.console import warn
from benthic.base.errors import BenthicError, UsageError
from benthic.base.proxies import is_loopback, network_variables
from benthic.base.storage import locked, write_private
from benthic.host import protocol
from benthic.host.folder import DEFAULT_PORT, DataFolder
from benthic.host.protocol import DEFAULT_WORKSPACE
from benthic.mda.arguments import workspace_id
from benthic.mda.compiler.langgraph_app import env_file
from benthic.settings.paths import JsonStore, UserPaths
from benthic.settings.variables import filled, read_env_file

CLOUD = "https://api.host.langchain.com"
KEY_VARIABLES = ("LANGGRAPH_HOST_API_KEY", "LANGSMITH_API_KEY", "LANGCHAIN_API_KEY")
_CLOUD_ADDRESS = re.compile(r"https://([a-z0-9-]+\.)?api\.(?:host|smith)\.langchain\.com(?:/.*)?")
_SELF_HOSTED = "/api-host"  # where a LangSmith of one's own has its control plane
_START_SECONDS = 120


class Variables:
    def __init__(self, root: Path) -> None:
        self.root, self.file = root, env_file(root)
        self.in_file = {name: value for name, value in read_env_file(self.file).items() if value.strip()}
        self.in_shell = filled(os.environ)

    def find(self, *names: str) -> str | None:
        """The first of these that is set. Any in the file comes before all in the shell."""
        return next(
            (name for place in (self.in_file, self.in_shell) for name in names if name in place), None
        )

    def get(self, *names: str) -> str | None:
        name = self.find(*names)
        return name and (self.in_file.get(name) or self.in_shell[name]).strip()

    def expands_others(self) -> bool:
        """A value such as ${TOKEN} may take in one of the shell's."""
        return self.file.is_file() and b"${" in self.file.read_bytes()

    def save(self, name: str, value: str) -> None:
        if not self.file.exists():
            self.file.touch(mode=0o600)
        set_key(self.file.resolve(), name, value, quote_mode="never", encoding="latin-1")  # keeps every byte


@dataclass(frozen=True)
class Target:
    url: str
    key: str = field(repr=False)
    tenant: str | None = None
    flags: str = ""  # what another command needs to reach the same place
    key_was_typed: bool = False
    key_file: Path | None = None
    named_by_project: bool = False

    @property
    def is_cloud(self) -> bool:
        return bool(_CLOUD_ADDRESS.fullmatch(self.url))

    @property
    def hub_url(self) -> str:
        return self._beside("api.smith")

    @property
    def dashboard_url(self) -> str:
        return self._beside("smith")

    def _beside(self, service: str) -> str:
        if cloud := _CLOUD_ADDRESS.fullmatch(self.url):
            return f"https://{cloud[1] or ''}{service}.langchain.com"
        return self.url.removesuffix(_SELF_HOSTED)

    def refuse_shell_value(self, what: str) -> None:
        """A project that someone else wrote must not be able to send your keys to a place of its choosing."""
        if self.named_by_project:
            raise BenthicError(
                f"The project's .env names the host {self.url}, and {what} would go there from your shell. "
                f"If you trust it, pass --host-url {shlex.quote(self.url)}."
            )


def _last_targets() -> JsonStore:
    """By project. It is the user's own file, since one in a project could send their key anywhere."""
    return JsonStore(UserPaths(Path.home()), "targets.json")


def remember_target(args: argparse.Namespace, variables: Variables, target: Target) -> None:
    """Note what the user chose for a deploy. An address that the project's .env gave is not their choice."""
    is_chosen = args.host_url or (
        not args.local and "MDA_HOST_URL" in variables.in_shell.keys() - variables.in_file
    )
    chosen = {"local": args.local, "host_url": target.url if is_chosen else None, "tenant_id": args.tenant_id}
    with suppress(OSError, BenthicError), _last_targets().update() as targets:  # the home may be read-only
        targets[str(variables.root.resolve())] = {flag: value for flag, value in chosen.items() if value}


def last_flags(args: argparse.Namespace, variables: Variables) -> dict[str, Any]:
    """Those of the project's last deploy that no flag or variable overrides."""
    if args.local or args.host_url is not None or variables.find("MDA_HOST_URL"):
        return {}
    last = dict(_last_targets().read().get(str(variables.root.resolve()), {}))
    if args.tenant_id or (variables.find("LANGSMITH_TENANT_ID") and "local" not in last):
        last.pop("tenant_id", None)
    return last


def choose_target(args: argparse.Namespace, variables: Variables, *, deploying: bool = False) -> Target:
    last = {} if deploying else last_flags(args, variables)
    args = argparse.Namespace(**vars(args) | last)
    flags = "".join(
        f" {flag} {shlex.quote(value)}"
        for flag, value in (("--host-url", args.host_url), ("--tenant-id", args.tenant_id))
        if value
    )
    flags = f" --local{flags}" if args.local else flags
    if last:
        warn(f"note: using{flags}, after this project's last deploy.")
    if args.local:
        return local_target(args.tenant_id or protocol.DEFAULT_WORKSPACE, flags, may_create=deploying)
    url, named_by_project = _address(args.host_url, variables)
    is_cloud = bool(_CLOUD_ADDRESS.fullmatch(url))
    found = variables.find(*KEY_VARIABLES)
    key = variables.get(*KEY_VARIABLES) or _ask_for_key(url, is_cloud, variables, deploying)
    tenant = args.tenant_id or variables.get("LANGSMITH_TENANT_ID")
    for what, value in ((found or "The key", key), ("The tenant id", tenant or "-")):
        if not re.fullmatch("[!-~]+", value):
            raise BenthicError(f"{what} holds a space, or a character that doesn't belong. Copy it again.")
    if is_cloud and key.startswith("mda_"):
        raise BenthicError(
            "That key is one of `mda host`'s, not LangSmith's. Pass --host-url, or set MDA_HOST_URL."
        )
    target = Target(url, key, tenant, flags, key_was_typed=not found, named_by_project=named_by_project)
    if found and found not in variables.in_file:
        target.refuse_shell_value(found)
    if url.startswith("http://") and not is_loopback(url):
        warn(f"warning: {url} has no TLS, so keys and secrets cross the network as plain text.")
    return target


def _address(flag: str | None, variables: Variables) -> tuple[str, bool]:
    """Return the host's URL, and whether only the project's .env vouches for it."""
    name, url = None, CLOUD
    if flag is not None:
        url = flag
    elif name := variables.find("MDA_HOST_URL") or variables.find("LANGSMITH_ENDPOINT"):
        url = variables.get(name) or ""
    url = url.strip().rstrip("/")
    try:
        parts = urlsplit(url)
        is_valid = parts.scheme in ("http", "https") and parts.hostname and parts.port != 0
    except ValueError:
        is_valid = False
    if not is_valid or re.search(r"[\s@?#]", url) or not url.isprintable():
        raise UsageError(
            f"{name or '--host-url'} must be an address such as https://agents.example.com, with no login."
        )
    if page := re.search(r"/agents/[^/]+$|/o/[^/]+/host/deployments/", parts.path):
        root = f"{parts.scheme}://{parts.netloc}{parts.path[: page.start()]}"
        raise UsageError(f"{url} is the address of one deployment. That of its host is {root}.")
    if cloud := _CLOUD_ADDRESS.fullmatch(url):
        return f"https://{cloud[1] or ''}api.host.langchain.com", False
    if name == "LANGSMITH_ENDPOINT":
        url = re.sub(r"/api(/v1)?$", "", url) + _SELF_HOSTED
    return url, bool(name and variables.get(name) != variables.in_shell.get(name) and not is_loopback(url))


def _ask_for_key(url: str, is_cloud: bool, variables: Variables, may_ask: bool) -> str:
    if may_ask and sys.stdin.isatty():
        label = "LangSmith API key" if is_cloud else f"API key for {url}"
        try:
            if key := getpass.getpass(f"{label} (it is saved in the project's .env): ").strip():
                return key
        except EOFError:
            print(file=sys.stderr)
    other = "For a host on this machine, pass --local." if is_cloud else "`mda host keys create` makes one."
    raise BenthicError(
        f"No LangSmith API key found. Set LANGSMITH_API_KEY, or add it to {variables.file}. {other}"
    )


def deployment_name(text: str) -> str:
    unaccented = "".join(
        each for each in unicodedata.normalize("NFKD", text) if not unicodedata.combining(each)
    )
    name = re.sub("[^a-z0-9]+", "-", unaccented.lower()).strip("-")
    if not 0 < len(name) <= protocol.MAX_NAME:
        raise UsageError(
            f"{text!r} can't name a deployment. Give a name of 1 to {protocol.MAX_NAME} letters from a to z, "
            "digits and hyphens."
        )
    return name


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
    from benthic.host.isolation import create_key
    from benthic.host.store.database import HostStore

    with closing(HostStore(folder, folder.database_url(None))) as store:
        write_private(file, create_key(folder, store, workspace, "mda --local")[1] + "\n")
