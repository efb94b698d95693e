"""`dcode trust`."""

import argparse
from pathlib import Path

from benthic.base.console import confirm, say, warn
from benthic.session.grants import describe_grants, waiting_grants
from benthic.settings.load import load_settings
from benthic.settings.paths import ProjectContext
from benthic.settings.trust import Trust


def run(args: argparse.Namespace) -> int:
    settings = load_settings(ProjectContext.from_user_cwd(Path.cwd()))
    root = settings.project.root
    trust = Trust(settings.paths, root)
    if args.revoke:
        trust.revoke()
        say(f"Nothing in {root} is trusted now.")
        return 0
    waiting = waiting_grants(settings)
    if not waiting:
        say(f"Nothing in {root} is waiting for approval.")
        return 0
    say("\n".join(describe_grants(waiting)))
    if not args.yes and not confirm("Allow these?"):
        warn("Nothing was allowed. To allow without being asked, pass --yes.")
        return 1
    trust.approve(waiting)
    say("Allowed, until their content changes.")
    return 0
