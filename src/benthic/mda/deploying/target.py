"""Where a command goes, and with which key."""

import argparse
import getpass
import re
import shlex
import sys
import unicodedata
from dataclasses import dataclass, field
from pathlib import Path
from urllib.parse import urlsplit

from benthic.base.console import warn
from benthic.base.errors import BenthicError, UsageError
from benthic.base.proxies import is_loopback
from benthic.host import protocol
from benthic.mda.deploying.variables import Variables

CLOUD = "https://api.host.langchain.com"
KEY_VARIABLES = ("LANGGRAPH_HOST_API_KEY", "LANGSMITH_API_KEY", "LANGCHAIN_API_KEY")
_CLOUD_ADDRESS = re.compile(r"https://([a-z0-9-]+\.)?api\.(?:host|smith)\.langchain\.com(?:/.*)?")
_SELF_HOSTED = "/api-host"  # where a LangSmith of one's own has its control plane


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


def choose_target(args: argparse.Namespace, variables: Variables, *, deploying: bool = False) -> Target:
    flags = "".join(
        f" {flag} {shlex.quote(value)}"
        for flag, value in (("--host-url", args.host_url), ("--tenant-id", args.tenant_id))
        if value
    )
    if args.local:
        from benthic.mda.deploying.local import local_target

        return local_target(
            args.tenant_id or protocol.DEFAULT_WORKSPACE, f" --local{flags}", may_create=deploying
        )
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
    """Also whether only the project's .env vouches for it."""
    name = (
        None if flag is not None else variables.find("MDA_HOST_URL") or variables.find("LANGSMITH_ENDPOINT")
    )
    url = (variables.get(name) or "" if name else CLOUD if flag is None else flag).strip().rstrip("/")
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
