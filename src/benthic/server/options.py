"""How a server is started. Light to import, for command lines."""

import argparse
import math
import os
import re
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field, fields
from pathlib import Path
from typing import Self

PRIVATE_HOSTS_VARIABLE = "BENTHIC_PRIVATE_WEBHOOK_HOSTS"


@dataclass(frozen=True)
class ServeOptions:
    app: Path
    data: Path | None = None
    host: str = "127.0.0.1"
    port: int = 2024
    allowed_hosts: Sequence[str] = ()
    grace: float = 10.0
    log_format: str = "json"
    log_level: str = "info"
    database_url: str | None = field(default=None, repr=False)
    standby: bool = False
    metrics_port: int | None = None
    allowed_origins: Sequence[str] = ()
    revision: int | None = None

    @property
    def data_folder(self) -> Path:
        app = self.app.resolve()
        # Beside a project's build, since the next one replaces it.
        work = app.parent if app.parts[-2:] == (".mda", "build") else app / ".mda"
        return (self.data or work / "data").resolve()

    @classmethod
    def from_arguments(cls, args: argparse.Namespace) -> Self:
        return cls(**{option.name: getattr(args, option.name) for option in fields(cls)})


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("app", type=Path, nargs="?", default=Path(), metavar="DIR", help="the folder with langgraph.json")
    add("--data", type=Path, metavar="DIR", help="where threads and runs are kept (default: DIR/.mda/data)")
    add(
        "--database-url",
        default=os.environ.get("BENTHIC_DATABASE_URL") or None,
        metavar="URL",
        help="keep them in PostgreSQL instead, with any number of replicas (or set BENTHIC_DATABASE_URL)",
    )
    add("--hostname", "--host", dest="host", default=ServeOptions.host, help="address (default: %(default)s)")
    add("--port", "-p", type=int, default=ServeOptions.port, help="port; 0 picks one (default: %(default)s)")
    add(
        "--allow-host",
        dest="allowed_hosts",
        action="append",
        default=[],
        metavar="NAME",
        help="a host name that callers reach the server by, or * for any; repeatable",
    )
    add_origins(parser)
    add(
        "--grace",
        type=_seconds,
        default=ServeOptions.grace,
        metavar="SECONDS",
        help="how long runs may go on at shutdown, before they are left to another process",
    )
    add("--standby", action="store_true", help="take no runs, and leave the crons alone, until SIGUSR1")
    add("--metrics-port", type=int, metavar="PORT", help="also serve Prometheus metrics on this port")
    add(
        "--revision", type=_revision, metavar="N", help="a number for this version, kept in each run's record"
    )
    add(
        "--log-format", choices=["json", "text"], default=ServeOptions.log_format, help="default: %(default)s"
    )
    add(
        "--log-level",
        choices=["debug", "info", "warning", "error"],
        default=ServeOptions.log_level,
        help="default: %(default)s",
    )


def add_origins(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--allow-origin",
        dest="allowed_origins",
        type=_origin,
        action="append",
        default=[],
        metavar="ORIGIN",
        help="a site whose pages may call the server, such as http://localhost:3000; repeatable",
    )


def _seconds(text: str) -> float:
    with suppress(ValueError):
        if math.isfinite(seconds := float(text)):
            return seconds
    raise argparse.ArgumentTypeError(f"{text!r} is not a number of seconds, such as 10")


def _revision(text: str) -> int:
    if not re.fullmatch("[0-9]{1,9}", text):
        raise argparse.ArgumentTypeError(f"{text!r} is not a whole number of up to nine digits")
    return int(text)


def _origin(text: str) -> str:
    """As a browser spells it. Not `*`: a page that may call can run the agent's tools."""
    origin = re.sub(r"^(http://.*):80$|^(https://.*):443$", r"\1\2", text.strip().lower().removesuffix("/"))
    if not re.fullmatch(r"[a-z-]+://[a-z0-9.:\[\]_-]+", origin):
        raise argparse.ArgumentTypeError(
            f"{text!r} is not one site with no path, such as https://example.com"
        )
    return origin
