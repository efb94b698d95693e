"""`dcode tour`: a scripted model fixes a sample project, with the real tools, in a scratch folder."""

import argparse
import os
import shutil
import sys
import tempfile
from pathlib import Path

from benthic.base.console import say
from benthic.cli.headless import HeadlessJob, run_headless
from benthic.cli.printers import ProgressPrinter
from benthic.policy.modes import Mode
from benthic.session.launch import LaunchOptions

TOUR = Path(__file__).parent.parent / "tour"
PROMPT = "fix the failing test"


def run(args: argparse.Namespace) -> int:
    with tempfile.TemporaryDirectory(prefix="benthic-tour-") as scratch:
        project = Path(scratch, "tides")
        shutil.copytree(TOUR / "project", project, ignore=shutil.ignore_patterns("__pycache__"))
        # The user's own settings and threads are neither read nor touched, and our Python runs the tests.
        path = os.pathsep.join([str(Path(sys.executable).parent), os.environ.get("PATH", os.defpath)])
        options = LaunchOptions(
            cwd=project,
            env={"HOME": scratch, "PATH": path, "PYTHONDONTWRITEBYTECODE": "1"},
            mode=Mode.HEADLESS,
            model=f"replay:{TOUR / 'script.json'}",
            shell_allow_list=["python3 -m unittest"],
        )
        say(f"$ dcode -n '{PROMPT}' -S 'python3 -m unittest'")
        code = run_headless(options, HeadlessJob(PROMPT), ProgressPrinter(stream=True))
    say("\nThe scratch folder is gone. For real work, set a key and run dcode in a project of your own.")
    return code
