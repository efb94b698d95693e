"""`python -m benthic.server DIR`: `mda serve` without the rest of the command."""

import argparse
import sys

from benthic.base.errors import BenthicError
from benthic.server.options import ServeOptions, add_arguments
from benthic.server.serve import serve

parser = argparse.ArgumentParser(prog="python -m benthic.server", description="Serve a langgraph.json app.")
add_arguments(parser)
try:
    serve(ServeOptions.from_arguments(parser.parse_args()))
except BenthicError as error:
    sys.exit(f"Error: {error}")
