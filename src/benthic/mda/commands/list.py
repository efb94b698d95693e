"""`mda list`: deployments, or the revisions of one."""

import argparse
import json
from pathlib import Path

from benthic.base.console import print_table, say
from benthic.host.protocol import DEPLOYED, FAILED
from benthic.mda.deploying.control_plane import ControlPlaneClient, Json, agent_url, label, open_deployment
from benthic.mda.deploying.target import choose_target
from benthic.mda.deploying.variables import Variables
from benthic.mda.times import local_time


def run(args: argparse.Namespace) -> int:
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
    note = revision.get("status_message") or note if status in FAILED else note
    return label(revision), status, local_time(revision.get("created_at")), note
