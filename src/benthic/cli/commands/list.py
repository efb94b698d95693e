"""`dcode list`."""

import argparse
from pathlib import Path

from benthic.base.console import print_table, say
from benthic.knowledge.agents import agent_folders
from benthic.knowledge.memories import Memories
from benthic.settings.paths import UserPaths


def run(args: argparse.Namespace) -> int:
    rows = [
        (folder.name, str(len(Memories(folder / "memories").names())), str(folder))
        for folder in agent_folders(UserPaths(Path.home().resolve()))
    ]
    if rows:
        print_table([("AGENT", "MEMORIES", "FOLDER"), *rows])
    else:
        say("No agents yet. Each is made when it first starts: `dcode`, or `dcode --agent NAME`.")
    return 0
