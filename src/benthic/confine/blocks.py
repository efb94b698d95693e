"""Tells from a confined command's output whether the sandbox stopped it, and what would let it through."""

import os
import re
import sys
from collections.abc import Callable, Collection

from benthic.base.secrets import is_secret
from benthic.confine.bubblewrap import host_ports
from benthic.policy.actions import RunCommand
from benthic.policy.gate import Gate
from benthic.policy.grants import known_needs
from benthic.policy.modes import Access
from benthic.workspace.shell import CommandResult

_NO_ROUTE = re.compile(
    r"\bE(NETUNREACH|AI_AGAIN|NOTFOUND)\b|network is unreachable|(could not|unable to) resolve (host|proxy)"
    r"|temporary failure (in name resolution|resolving)|name or service not known|nodename nor servname"
    r"|dns error|UnknownHostException|dial tcp: lookup |failed to connect to (?!localhost|127\.)[\w.]+ port",
    re.IGNORECASE,
)
_NO_LOGIN = re.compile(r"could not read Username for|Host key verification failed|denied \(publickey")
_REFUSED = re.compile(r"ECONNREFUSED|connection refused|(failed to|couldn't) connect", re.IGNORECASE)
_LOOPBACK_PORT = re.compile(r"(?:localhost|127\.0\.0\.1|::1\]?)'?(?::|,?[^\d]{0,20}port[=: ]+|, )(\d{1,5})")
_SILENT_DOWNLOAD = re.compile(r"\b(curl|wget) [^\n;|&]*https?://(?!localhost|127\.)")
# Seatbelt refuses everything with one error.
_READ_ONLY = (
    r"Operation not permitted|\bEPERM\b" if sys.platform == "darwin" else r"Read-only file system|\bEROFS"
)
_UNWRITABLE = re.compile(
    rf"^.*({_READ_ONLY}|Device or resource busy|\bEBUSY\b).*$", re.IGNORECASE | re.MULTILINE
)
_UNREADABLE = re.compile(
    r"^.*(Permission denied|EACCES|Operation not permitted).*$", re.IGNORECASE | re.MULTILINE
)
_MAX_LINE = 1000
_LEAVE = "If it must have that, send it again with outside_sandbox."


def hint(
    action: RunCommand,
    result: CommandResult,
    lacking: Collection[Access],
    gate: Gate,
    hidden: Callable[[], list[str]],
) -> str:
    """Advice for the model, or "" if nothing was blocked.

    It goes by the output: a pipe hides a command's failure, so the exit code says little.
    """
    text = "\n".join(line[:_MAX_LINE] for line in result.output.text.splitlines())
    denials = " ".join(match[0] for match in _UNREADABLE.finditer(text))
    names = re.findall(r"[^\s'\"`:(),\u2018\u2019]+", denials)
    if names and (
        any(map(is_secret, names)) or {*map(os.path.basename, hidden())} & {*map(os.path.basename, names)}
    ):
        return f"The sandbox keeps secret files unreadable. {_LEAVE}"
    if _NO_LOGIN.search(text) and not gate.only_reads(action):
        return f"The sandbox hides the user's logins. {_LEAVE}"
    needs, unwritable = [], [match[0] for match in _UNWRITABLE.finditer(text)]
    if Access.NETWORK in lacking and _missed_the_network(action.command, text):
        needs.append(Access.NETWORK)
    is_silent = result.exit_code and not text.strip()  # as `git stash` is
    in_git = any(re.search(r"\.git/(?!config|hooks)", line) for line in unwritable)
    if Access.GIT in lacking and (
        in_git or (is_silent and Access.GIT in known_needs(action.command, action.cwd, gate.env))
    ):
        needs.append(Access.GIT)
    if not (needs or unwritable) or gate.only_reads(action):  # it may only have printed a log
        return ""
    if Access.NETWORK in needs and re.search(r"\bgit push\b", action.command):
        return f"The sandbox blocks the network, and hides the logins that a push needs. {_LEAVE}"
    if needs:
        wanted = ", ".join(f'"{each}"' for each in sorted({*needs, *action.access}))
        blocked = " and ".join(
            "the network" if each is Access.NETWORK else "writes to .git" for each in needs
        )
        return f"The sandbox blocked {blocked}. Send it again with needs [{wanted}]."
    return f"The sandbox blocked a write outside the project, or to a part that it protects. {_LEAVE}"


def _missed_the_network(command: str, text: str) -> bool:
    if _NO_ROUTE.search(text) or (not text.strip() and _SILENT_DOWNLOAD.search(command)):
        return True
    if not _REFUSED.search(text):
        return False
    # The sandbox has a loopback of its own, so a server that listens on the host's refuses too.
    ports = {int(port) for port in _LOOPBACK_PORT.findall(f"{text}\n{command}")}
    return bool(ports and ports & host_ports())
