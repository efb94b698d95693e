"""`dcode doctor`."""

import argparse
import logging
import platform
from collections import Counter
from collections.abc import Iterator
from importlib.metadata import version
from pathlib import Path

from benthic.base.console import say
from benthic.base.errors import BenthicError, UsageError
from benthic.base.text import counted
from benthic.cli import checkups
from benthic.cli.checkups import Finding
from benthic.cli.mcp_arguments import mcp_options
from benthic.settings.load import load_settings
from benthic.settings.paths import DEFAULT_AGENT, ProjectContext


def run(args: argparse.Namespace) -> int:
    logging.getLogger().addHandler(logging.NullHandler())  # the MCP SDK logs tracebacks
    say(f"benthic {version('benthic')}, Python {platform.python_version()}, {platform.system()}\n")
    levels: Counter[str] = Counter()
    for area, finding in _examine(args):
        levels[finding.level] += 1
        heading = f"{finding.level:<6}{area:<9}"
        say(heading + finding.text.replace("\n", "\n" + " " * len(heading)))
    say(f"\n{counted(levels['fail'], 'problem')}, {counted(levels['warn'], 'warning')}.")
    return int(levels["fail"] > 0)


def _examine(args: argparse.Namespace) -> Iterator[tuple[str, Finding]]:
    try:
        settings = load_settings(ProjectContext.from_user_cwd(Path.cwd()), args.agent or DEFAULT_AGENT)
    except UsageError:
        raise
    except (BenthicError, OSError) as error:
        yield "config", Finding("fail", f"{error}\nFix that and run this again: the other checks need it.")
        return
    checks = {
        "config": checkups.check_config(settings),
        "keys": checkups.check_keys(settings, args.model),
        "sandbox": checkups.check_sandbox(settings),
        "skills": checkups.check_skills(settings),
        "mcp": checkups.check_mcp(settings, mcp_options(args)),
        "machine": checkups.check_machine(settings),
    }
    seen: set[str] = set()  # one bad setting can stop several checks
    for area, findings in checks.items():
        for finding in _to_the_end(findings):
            if finding.text not in seen:
                seen.add(finding.text)
                yield area, finding


def _to_the_end(findings: Iterator[Finding]) -> Iterator[Finding]:
    try:
        yield from findings
    except BenthicError as error:
        yield Finding("fail", str(error))
    except OSError as error:
        yield Finding("fail", f"{error.strerror}: {error.filename}. Check its owner and permissions.")
