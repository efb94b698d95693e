"""`mda delete`: removes a deployment for good."""

import argparse
import sys
from contextlib import suppress

from benthic.base.console import say, warn
from benthic.base.errors import BenthicError
from benthic.mda.deploying.control_plane import is_own_host, open_deployment


def run(args: argparse.Namespace) -> int:
    plane, deployment = open_deployment(args)
    name = deployment["name"]
    losses = "threads, memory and secrets" if is_own_host(deployment) else "threads and secrets"
    if not args.yes:
        if not sys.stdin.isatty():
            raise BenthicError(f"This would delete {name} with its {losses}, for good. To do so, pass --yes.")
        warn(f"This deletes {name} at {plane.target.url} with its {losses}, for good.")
        answer = ""
        with suppress(EOFError):
            answer = input("Type its name to go on: ").strip()
        if answer != name:
            raise BenthicError("That is not its name, so nothing was deleted.")
    plane.delete(deployment)
    say(f"Deleted {name}." + ("" if is_own_host(deployment) else " Its repos stay in the Context Hub."))
    return 0
