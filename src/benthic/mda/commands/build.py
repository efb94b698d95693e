import argparse

from benthic.base.console import say, warn
from benthic.base.text import counted
from benthic.mda.compiler.build import compile_project
from benthic.mda.compiler.folders import claim_build, staged
from benthic.mda.compiler.project import find_root


def run(args: argparse.Namespace) -> int:
    root = find_root(args.path)
    build = compile_project(root)
    for note in build.notes:
        warn(f"note: {note}")
    with claim_build(root, args.out) as out, staged(build, out) as publish:
        publish()
    files, schedules = counted(len(build.copies), "file"), counted(len(build.crons), "schedule")
    say(f"Built {build.name} in {out}: {files}, {schedules}.")
    return 0
