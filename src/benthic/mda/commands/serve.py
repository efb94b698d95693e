"""`mda serve`: runs a build, or any other `langgraph.json` app, on the agent server."""

import argparse

from benthic.server.options import ServeOptions
from benthic.server.serve import serve


def run(args: argparse.Namespace) -> int:
    serve(ServeOptions.from_arguments(args))
    return 0
