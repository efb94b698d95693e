"""`mda logs`: what a deployment printed."""

import argparse
import time
from collections.abc import Sequence
from contextlib import suppress

from benthic.base.console import say, warn
from benthic.mda.deploying.control_plane import Json, is_own_host, open_deployment
from benthic.mda.times import local_time, moment
from benthic.web.client import ApiUnreachable

_BATCH = 1000


def run(args: argparse.Namespace) -> int:
    plane, deployment = open_deployment(args)
    kind, revision = "build" if args.build else "deploy", None
    if args.revision:
        revision = plane.named_revision(deployment, args.revision)
    elif args.build:
        revision = plane.latest_revision(deployment)
    shown = plane.logs(deployment, revision, kind, order="desc", limit=args.lines)[::-1]
    _show(shown)
    if not (shown or args.follow):
        warn("The log is empty.")
    while args.follow:
        time.sleep(1)
        with suppress(ApiUnreachable):  # the host may be restarting
            onward = _after(shown[-1], is_own_host(deployment)) if shown else {}
            lines = plane.logs(deployment, revision, kind, order="asc", limit=_BATCH, **onward)
            _show([line for line in lines if line not in shown])
            shown = lines or shown
    return 0


def _after(line: Json, by_id: bool) -> Json:
    """Lines may share a time, so asking by that brings some of them again."""
    if by_id or not (written := moment(line.get("timestamp"))):
        return {"offset": line.get("id")}
    return {"start_time": written.isoformat()}


def _show(lines: Sequence[Json]) -> None:
    for line in lines:
        revision = f" r{line['revision']}" if "revision" in line else ""
        message = str(line.get("message", "")).replace("\n", "\n    ")
        say(f"{local_time(line.get('timestamp'))}{revision} {line.get('level') or '':<5} {message}")
