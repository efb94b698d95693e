"""`dcode undo`: takes back this project's last turn, whichever thread it was in."""

import argparse
from pathlib import Path

from benthic.base.console import confirm, say, warn
from benthic.settings.load import load_settings
from benthic.settings.paths import ProjectContext
from benthic.undo.session import Undo


def run(args: argparse.Namespace) -> int:
    undo = Undo(load_settings(ProjectContext.from_user_cwd(Path.cwd())))
    plan = undo.plan_redo() if args.command == "redo" else undo.plan_undo()
    say("\n".join(undo.preview(plan)))
    if not args.yes and not confirm("Go ahead?"):
        warn("Nothing was changed. To go ahead without being asked, pass --yes.")
        return 1
    outcome = undo.apply(plan)
    say("\n".join(undo.report(plan, outcome)))
    return 1 if outcome.failed else 0
