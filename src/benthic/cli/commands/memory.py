"""`dcode memory list|history|restore`."""

import argparse
from pathlib import Path

from benthic.base.console import print_table, say
from benthic.knowledge.knowledge import Knowledge
from benthic.knowledge.overview import find_memory_file, history, memory_files
from benthic.knowledge.versions import Versions
from benthic.settings.load import load_settings
from benthic.settings.paths import DEFAULT_AGENT, ProjectContext


def run(args: argparse.Namespace) -> int:
    settings = load_settings(ProjectContext.from_user_cwd(Path.cwd()), args.agent or DEFAULT_AGENT)
    knowledge = Knowledge(settings)
    if args.action == "history":
        print_table(history(knowledge, find_memory_file(knowledge, args.file)))
    elif args.action == "restore":
        file = find_memory_file(knowledge, args.file)
        Versions(settings.paths, file).restore(args.number)
        say(f"Restored {file}. What it held until now is kept as a version too.")
    else:
        say(f"Memories are kept in {knowledge.memories.folder}")
        for name, about in memory_files(knowledge):
            say(f"  {name}: {about}")
    return 0
