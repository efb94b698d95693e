"""`dcode login`: asks for a provider's key, stores it and exits. Editors run it as their login."""

import argparse
import os
import sys
from pathlib import Path

from benthic.base.errors import UsageError
from benthic.policy.modes import Mode
from benthic.session.launch import LaunchOptions


def run(args: argparse.Namespace) -> int:
    if not (sys.stdin.isatty() and sys.stdout.isatty()) or os.environ.get("TERM") == "dumb":
        raise UsageError("There is no terminal to ask in. Without one, put the key in ~/.deepagents/.env.")
    from benthic.tui.app import run_login

    return run_login(
        LaunchOptions(cwd=Path.cwd(), env=dict(os.environ), mode=Mode.ASK, model=args.model, agent=args.agent)
    )
