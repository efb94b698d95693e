"""A revision's process: the agent server on a Unix socket, which other users of the machine can't reach.

It is the build's own copy of this module that runs, so hosts of other versions rely on these arguments.
"""

import argparse
import os
import socket
import sys

from benthic.base.errors import BenthicError
from benthic.server.options import ServeOptions, add_arguments
from benthic.web.logs import RunOutput

READY = "Benthic revision ready"


def _announce(_url: str) -> None:
    print(READY, flush=True)
    sys.stdout, sys.stderr = RunOutput(sys.stdout), RunOutput(sys.stderr)


def main() -> None:
    from benthic.host.running.activity import operator_routes
    from benthic.server.serve import serve

    parser = argparse.ArgumentParser()
    parser.add_argument("--socket", required=True)
    add_arguments(parser)
    args = parser.parse_args()
    listener = socket.socket(socket.AF_UNIX)
    listener.bind(args.socket)
    args.revision = int(os.environ.get("MDA_HOST_REVISION", 0)) or None  # an older build would refuse a flag
    options = ServeOptions.from_arguments(args)
    routes = operator_routes(options.data_folder, options.database_url)
    try:
        serve(options, routes=routes, listener=listener, on_ready=_announce)
    except BenthicError as error:
        sys.exit(f"Error: {error}")


if __name__ == "__main__":
    main()
