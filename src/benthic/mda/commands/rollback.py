"""`mda rollback`: makes a new revision that is a copy of an earlier one."""

import argparse

from benthic.base.console import say, warn
from benthic.base.errors import BenthicError
from benthic.host.protocol import DEPLOYED
from benthic.mda.deploying.control_plane import Json, is_own_host, label, open_deployment
from benthic.mda.deploying.rollout import await_revision


def run(args: argparse.Namespace) -> int:
    plane, deployment = open_deployment(args)
    name = deployment["name"]
    old = (
        plane.named_revision(deployment, args.to) if args.to else _previous(plane.revisions(deployment), name)
    )
    new = plane.redeploy(deployment, old)
    say(f"Restoring revision {label(old)} of {name} as revision {label(new)}.")
    if not args.no_wait:
        await_revision(plane, deployment, new)
        say(
            f"{name} runs revision {label(old)} again, with the secrets that it had. Threads and memory stay."
        )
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
