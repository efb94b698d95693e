"""Where `mda chat` connects, and which credentials go there. None goes anywhere that it isn't meant for."""

import argparse
import os
import re
import shlex
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager, suppress
from dataclasses import replace
from pathlib import Path
from urllib.parse import urlsplit

from benthic.base.children import Child, Watchdog
from benthic.base.console import warn
from benthic.base.errors import BenthicError, UsageError
from benthic.base.proxies import is_loopback
from benthic.chat.server import Destination
from benthic.host.folder import DataFolder
from benthic.mda.compiler.project import find_root, is_project, work_folder
from benthic.mda.deploying.control_plane import agent_url, open_deployment
from benthic.mda.deploying.target import Target, Variables, choose_target
from benthic.mda.dev.address import running_url, start_problem

_SECRET = "MDA_INGRESS_SECRET"
_CLOUD_DEPLOYMENT = re.compile(r"https://[a-z0-9.-]+\.langgraph\.app")
_STOP_SECONDS = 15
_REPEATED = ("host_url", "tenant_id", "user", "user_tenant", "key_env", "token_env", "secret_env")


@contextmanager
def opened_place(args: argparse.Namespace) -> Iterator[Destination]:
    """A dev server that had to be started ends with the block."""
    with ExitStack() as started:
        folder, names_host = Path(args.name or "."), args.local or args.host_url or args.tenant_id
        if args.url and args.name:
            raise UsageError("Give a name or --url, not both.")
        if url := args.url or (args.name if "://" in (args.name or "") else None):
            place = _at_url(url, args)
        elif not is_project(folder):
            if args.name and (os.sep in args.name or args.name.startswith(".")):
                find_root(folder)  # it can't be a deployment's name, so say what is wrong with the folder
            place = _deployment(args, None)
        elif not names_host and (url := running_url(folder)):
            place = Destination(url, "mda dev", "")
        elif names_host or (folder / ".mda/deployed.json").exists() or Variables(folder).find("MDA_HOST_URL"):
            place = _deployment(args, folder)
        else:
            place = Destination(
                started.enter_context(_dev_server(folder.resolve())), "mda dev, for this chat", ""
            )
        yield _with_caller(place, args)


def _at_url(url: str, args: argparse.Namespace) -> Destination:
    """A workspace key goes along only if the address is on the host that the key is for."""
    url = url.strip().rstrip("/")
    if not _origin(url) or re.search(r"[\s@?#]", url):
        raise UsageError(
            "The URL must be an address such as https://agents.example.com/agents/shop, with no login."
        )
    origin, variables = _origin(url), Variables(Path())
    is_local = origin == _origin(DataFolder().running_url() or "")
    is_named = origin == _origin(args.host_url or variables.get("MDA_HOST_URL") or "")
    place = Destination(url, "", f"--url {shlex.quote(url)}")
    if args.key_env or not (is_local or is_named):
        return place
    with suppress(BenthicError):  # the agent may need no key
        target = choose_target(argparse.Namespace(**vars(args) | {"local": not is_named}), variables)
        place = replace(place, headers=_key_headers(target))
    return place


def _deployment(args: argparse.Namespace, project: Path | None) -> Destination:
    try:
        plane, deployment = open_deployment(args)
    except BenthicError as error:
        if project is None:
            raise
        raise BenthicError(f"{error}\nTo talk to the project's own files, start `mda dev` first.") from error
    target, name, url = plane.target, deployment["name"], (agent_url(deployment) or "").rstrip("/")
    if not _origin(url):
        raise BenthicError(f"{name} has no address yet. See `mda list {name}{target.flags}`.")
    is_hosts_own = _origin(url) == _origin(target.url) or (
        target.is_cloud and _CLOUD_DEPLOYMENT.fullmatch(url)
    )
    if not is_hosts_own:
        warn(f"note: {url} is not on {target.url}, so it gets no key. To send one, pass --key-env VARIABLE.")
    headers = _key_headers(target) if is_hosts_own else {}
    variables = Variables(project or Path())
    for named in filter(None, (args.key_env, args.token_env, args.secret_env)):
        if named not in variables.in_file or variables.expands_others():
            target.refuse_shell_value("your credential")
    # The shell's value, or that of another project, could be the secret of another agent.
    if project and args.user and is_hosts_own and (secret := variables.in_file.get(_SECRET)):
        if variables.expands_others():
            target.refuse_shell_value("whatever its ${...} names")
        headers["x-mda-ingress-secret"] = _header_value(_SECRET, secret)
    return Destination(url, f"the deployment {name}", "", headers)


def _key_headers(target: Target) -> dict[str, str]:
    return {"x-api-key": target.key} | ({"x-tenant-id": target.tenant} if target.tenant else {})


def _with_caller(place: Destination, args: argparse.Namespace) -> Destination:
    """Add what the command line says of the caller. A variable is named there, to keep its value out."""
    if (args.user_tenant or args.secret_env) and not args.user:
        raise UsageError("--user-tenant and --secret-env need --user.")
    folder = Path(args.name or ".")
    variables, headers = Variables(folder if is_project(folder) else Path()), dict(place.headers)
    for name, header, prefix in (
        (args.key_env, "x-api-key", ""),
        (args.token_env, "authorization", "Bearer "),
        (args.secret_env, "x-mda-ingress-secret", ""),
    ):
        if name:
            if not (value := variables.get(name)):  # the name isn't shown, since it may be the key itself
                raise UsageError(f"The variable named for {header} is not set, in .env or in the shell.")
            headers[header] = prefix + _header_value(name, value.removeprefix(prefix))
    if headers.keys() - place.headers.keys() and place.url.startswith("http:") and not is_loopback(place.url):
        warn(f"warning: {place.url} has no TLS, so your credentials cross the network as plain text.")
    for value, header in ((args.user, "x-mda-actor-id"), (args.user_tenant, "x-mda-tenant-id")):
        headers |= {header: value} if value else {}
    words = [args.name] if args.name and not place.flags else []
    words += [f"--{name}" for name in ("local", "guest") if getattr(args, name)]
    words += [
        w
        for name in _REPEATED
        if (value := getattr(args, name))
        for w in (f"--{name.replace('_', '-')}", value)
    ]
    flags = f"{place.flags} {shlex.join(words)}".strip()
    return replace(place, flags=flags, headers=headers, as_guest=args.guest, caller=args.user or "")


def _header_value(name: str, value: str) -> str:
    if not (value.isascii() and value.isprintable()):
        raise BenthicError(f"{name} holds a character that doesn't belong. Copy it again.")
    return value.strip()


def _origin(url: str) -> tuple[str, str, int] | None:
    with suppress(ValueError):
        parts = urlsplit(url)
        if parts.scheme in ("http", "https") and parts.hostname and url.isprintable():
            return parts.scheme, parts.hostname, parts.port or (443 if parts.scheme == "https" else 80)
    return None


@contextmanager
def _dev_server(root: Path) -> Iterator[str]:
    log = work_folder(root) / "chat.log"
    warn(f"Starting `mda dev` for this chat. Its log is {log}")
    command = [sys.executable, "-P", "-m", "benthic.mda", "dev", str(root), "--port", "0"]
    with closing(Watchdog()) as watchdog, log.open("w") as output:
        dev = Child(command, watchdog, stdin=subprocess.DEVNULL, stdout=output, stderr=output)
        try:
            while (problem := start_problem(root)) is None and dev.poll() is None:
                time.sleep(0.05)
            if problem != "":
                cause = problem or log.read_text(errors="replace")
                raise BenthicError(f"The agent can't start. {cause.strip()}")
            yield running_url(root) or ""
        finally:
            dev.terminate()
            with suppress(subprocess.TimeoutExpired):
                dev.wait(_STOP_SECONDS)
            dev.end()
