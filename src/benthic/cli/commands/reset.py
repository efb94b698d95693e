"""`dcode reset`."""

import argparse
from pathlib import Path

from benthic.base.console import say
from benthic.base.errors import UsageError
from benthic.knowledge.agents import reset_agent
from benthic.settings.paths import UserPaths


def run(args: argparse.Namespace) -> int:
    if args.agent is None:
        raise UsageError("Name the agent to reset with --agent NAME. See `dcode list`.")
    paths = UserPaths(Path.home().resolve())
    if args.target is None and not paths.agent(args.agent).exists():
        say(f"There is no agent {args.agent!r}, so there is nothing to clear. See `dcode list`.")
        return 0
    backup = reset_agent(paths, args.agent, args.target)
    if args.target is None:
        say(f"Cleared the memory of {args.agent}. Its skills and subagents were kept.")
    else:
        say(f"{args.agent} now has a copy of the memory of {args.target}.")
    if backup:
        say(f"Its old AGENTS.md and memories are in {backup}")
    return 0
