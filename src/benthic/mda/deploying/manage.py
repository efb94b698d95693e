"""`mda list`, `logs`, `rollback` and `delete`."""

import argparse
import functools
import json
import sys
import time
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from benthic.base.console import print_table, say, warn
from benthic.base.errors import BenthicError
from benthic.host.protocol import DEPLOYED, FAILED, local_time, moment
from benthic.mda.deploying.control_plane import (
    ControlPlaneClient,
    Json,
    agent_url,
    await_revision,
    is_own_host,
    label,
    open_deployment,
)
from benthic.mda.deploying.target import Variables, choose_target
from benthic.web.client import ApiUnreachable

_BATCH = 1000


def run_list(args: argparse.Namespace) -> int:
    """`mda list`: deployments, or the revisions of one."""
    if args.name:
        plane, deployment = open_deployment(args)
        found = plane.revisions(deployment)
        heading = ("REVISION", "STATUS", "CREATED", "NOTE")
        rows = [_revision(each, deployment.get("active_revision_id")) for each in found]
    else:
        plane = ControlPlaneClient(choose_target(args, Variables(Path())))
        found = plane.deployments()
        heading, rows = ("NAME", "STATUS", "UPDATED", "URL"), [_deployment(each) for each in found]
    if args.json:
        print(json.dumps(found, indent=2))
    elif rows:
        print_table([heading, *rows])
    else:
        say(f"There are no {'revisions' if args.name else 'deployments'} at {plane.target.url} yet.")
    return 0


def _deployment(deployment: Json) -> tuple[str, ...]:
    status = deployment.get("status") or ""
    if (latest := deployment.get("benthic", {}).get("latest_status")) and latest != DEPLOYED:
        status = f"{status} (latest: {latest})" if deployment["active_revision_id"] else latest
    return deployment["name"], status, local_time(deployment.get("updated_at")), agent_url(deployment) or ""


def _revision(revision: Json, live: str | None) -> tuple[str, ...]:
    status = revision["status"]
    if status == DEPLOYED and live:
        status = "LIVE" if revision["id"] == live else "REPLACED"
    note = f"restores {revision['restores']}" if revision.get("restores") else ""
    if status in FAILED:
        note = revision.get("status_message") or note
    return label(revision), status, local_time(revision.get("created_at")), note


def run_logs(args: argparse.Namespace) -> int:
    """`mda logs`: what a deployment printed."""
    plane, deployment = open_deployment(args)
    kind, revision = "build" if args.build else "deploy", None
    if args.revision:
        revision = plane.named_revision(deployment, args.revision)
    elif args.build:
        revision = plane.latest_revision(deployment)
    wanted = {"run": args.run, "min_level": args.level, "query": args.search}
    wanted |= {
        "start_time": args.since and args.since.isoformat(),
        "end_time": args.until and args.until.isoformat(),
    }
    filters = {name: value for name, value in wanted.items() if value is not None}
    read = functools.partial(plane.log_page, deployment, revision, kind, **filters)
    page = read(order="desc", limit=args.lines, **({"offset": args.before} if args.before else {}))
    if "follow_offset" not in page and (args.run or args.level):
        raise BenthicError(f"{plane.target.url} can't filter a log by run or level. Try --search.")
    shown = page["logs"][::-1]
    _note_what_is_missing(page)
    _show(shown)
    if len(runs := {line["run_id"] for line in shown if args.run}) > 1:
        warn(f"note: these are the lines of {len(runs)} runs. Give more of an id, or its end, to see one.")
    if not (shown or args.follow):
        warn("No line matches." if filters or args.before else "The log is empty.")
    while args.follow:
        time.sleep(0 if page.get("has_more") else 1)
        with suppress(ApiUnreachable):  # the host may be restarting
            onward, page = _after(page, shown, is_own_host(deployment)), page | {"has_more": False}
            page = read(order="asc", limit=_BATCH, **onward)
            _show([line for line in page["logs"] if line not in shown])
            shown = page["logs"] or shown
    return 0


def _note_what_is_missing(page: Json) -> None:
    if page.get("has_more"):
        warn(f"note: there are earlier lines. To see them, pass --before {page['next_offset']}.")
    elif cut := page.get("cut"):
        level, until = cut["level"].lower(), local_time(cut["until"])
        warn(
            f"note: the log was full, so older lines are gone. The last was of the level {level}, at {until}."
        )


def _after(page: Json, shown: Sequence[Json], by_id: bool) -> Json:
    """The query for the lines that follow. Lines may share a time, so asking by that brings some again."""
    if "follow_offset" in page:
        return {"offset": page["follow_offset"]}
    if not shown:
        return {}
    if by_id or not (written := moment(shown[-1].get("timestamp"))):
        return {"offset": shown[-1].get("id")}
    return {"start_time": written.isoformat()}


def _show(lines: Sequence[Json]) -> None:
    for line in lines:
        revision = f" r{line['revision']}" if "revision" in line else ""
        message = str(line.get("message", "")).replace("\n", "\n    ")
        say(f"{local_time(line.get('timestamp'))}{revision} {line.get('level') or '':<5} {message}")


def run_rollback(args: argparse.Namespace) -> int:
    """`mda rollback`: makes a new revision that is a copy of an earlier one."""
    plane, deployment = open_deployment(args)
    name = deployment["name"]
    old = (
        plane.named_revision(deployment, args.to) if args.to else _previous(plane.revisions(deployment), name)
    )
    new = plane.redeploy(deployment, old)
    say(f"Restoring revision {label(old)} of {name} as revision {label(new)}.")
    keeps_secrets = is_own_host(deployment) and "secrets" in new  # which an older host doesn't say
    if keeps_secrets and (gone := [each["name"] for each in old["secrets"] if each not in new["secrets"]]):
        warn(f"note: it had {', '.join(gone)}, which a later deploy removed, so it runs without.")
    if not keeps_secrets:
        warn("note: this host may bring back the secrets that the revision had, even those replaced since.")
    if not args.no_wait:
        await_revision(plane, deployment, new)
        staying = (
            "Secrets, threads, callers' memory and saved files" if keeps_secrets else "Threads and memory"
        )
        say(f"{name} runs revision {label(old)} again. {staying} stay.")
    if not is_own_host(deployment):
        warn("note: on LangSmith, schedules and org memory are no part of a revision, so they stay.")
    return 0


def _previous(revisions: list[Json], name: str) -> Json:
    """The one that was live when the present code was first deployed, so that two rollbacks go back two."""
    good = [each for each in revisions if each["status"] == DEPLOYED]
    if good and (origin := good[0].get("restores")):
        good = [good[0], *(each for each in good if each["number"] < origin)]
    if len(good) < 2:
        raise BenthicError(f"{name} has no earlier revision to go back to.")
    return good[1]


def run_delete(args: argparse.Namespace) -> int:
    """`mda delete`: removes a deployment for good."""
    plane, deployment = open_deployment(args)
    name = deployment["name"]
    losses = "threads, memory, files and secrets" if is_own_host(deployment) else "threads and secrets"
    if not args.yes:
        if not sys.stdin.isatty():
            raise BenthicError(f"This would delete {name} with its {losses}, for good. To do so, pass --yes.")
        warn(f"This deletes {name} at {plane.target.url} with its {losses}, for good.")
        answer = ""
        with suppress(EOFError):
            answer = input("Type its name to go on: ").strip()
        if answer != name:
            raise BenthicError("That is not its name, so nothing was deleted.")
    plane.delete(deployment)
    say(f"Deleted {name}." + ("" if is_own_host(deployment) else " Its repos stay in the Context Hub."))
    return 0
