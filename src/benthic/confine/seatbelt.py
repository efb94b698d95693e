"""Confinement on macOS. Seatbelt can't mount, so it refuses access to what bubblewrap would replace."""

import re
from collections.abc import Iterable, Iterator, Sequence

from benthic.confine.policy import Policy

PROGRAM = "/usr/bin/sandbox-exec"

# No service that starts programs, holds passwords or reaches the network for its caller is listed.
# Java's query about the processor counts as a write of kern.grade_cputype.
_BASE = """\
(version 1)
(deny default)
(allow process-exec process-fork sysctl-read pseudo-tty ipc-posix-sem ipc-posix-shm user-preference-read)
(allow signal process-info* (target same-sandbox))
(allow sysctl-write (sysctl-name "kern.grade_cputype"))
(allow iokit-open (iokit-registry-entry-class "RootDomainUserClient"))
(allow mach-lookup
  (global-name "com.apple.system.opendirectoryd.libinfo")
  (global-name "com.apple.system.opendirectoryd.membership")
  (global-name "com.apple.system.notification_center")
  (global-name "com.apple.system.logger")
  (global-name "com.apple.bsd.dirhelper")
  (global-name "com.apple.cfprefsd.daemon")
  (global-name "com.apple.cfprefsd.agent")
  (local-name "com.apple.cfprefsd.agent")
  (global-name "com.apple.PowerManagement.control"))
(allow file-read*)
(deny file-read-data (regex #"^/dev/ttys"))
(allow file-write-data file-ioctl (literal "/dev/null") (literal "/dev/zero") (subpath "/dev/fd"))
(allow file-write-data file-ioctl (literal "/dev/ptmx") (literal "/dev/tty"))
(allow file-ioctl (regex #"^/dev/ttys[0-9]+$"))
(allow file-read* file-write* file-ioctl
  (require-all (regex #"^/dev/ttys[0-9]+$") (extension "com.apple.sandbox.pty")))
(allow system-socket (socket-domain AF_UNIX))"""
_LOOPBACK = """\
(allow network-bind network-inbound (local ip "localhost:*"))
(allow network-outbound (remote ip "localhost:*"))"""
# TLS needs SecurityServer, which also serves keychains, so it comes only with the network.
_NETWORK = """\
(allow network-bind network-inbound (local ip "*:*"))
(allow network-outbound (remote ip "*:*") (literal "/private/var/run/mDNSResponder"))
(allow system-socket (socket-domain AF_SYSTEM))
(allow mach-lookup
  (global-name "com.apple.trustd.agent")
  (global-name "com.apple.ocspd")
  (global-name "com.apple.SecurityServer")
  (global-name "com.apple.networkd")
  (global-name "com.apple.SystemConfiguration.configd")
  (global-name "com.apple.SystemConfiguration.DNSConfiguration"))"""
# mktemp ignores $TMPDIR for the user's own temporary folder, and a script that misses its failure goes on to
# `rm -rf "$empty"/*`. Only names like mktemp's are open, since that folder also holds caches that are obeyed.
_RANDOM = "[A-Za-z0-9]"
_MKTEMP = rf"^/private/var/folders/[^/]+/[^/]+/T/[^/.]+(\.X+)?\.{8 * _RANDOM}({2 * _RANDOM})?(/.*)?$"


def seatbelt_argv(policy: Policy) -> list[str]:
    """The sandbox-exec arguments to put before a command. Of the rules that match, the last one wins."""
    private = [folder for folder in policy.replaced.values() if folder]
    hidden = [*policy.hidden_folders, *policy.hidden_files]
    rules = [
        _BASE,
        _NETWORK if policy.network else _LOOPBACK,
        f'(allow file-write* (regex #"{_MKTEMP}"))',
        _rule("allow network-bind network-inbound network-outbound", "subpath", private),
        _rule("deny file-read-data", "subpath", policy.replaced),
        _rule("allow file-read-data", "subpath", [*policy.readable, *policy.writable]),
        _rule("allow file-write*", "subpath", policy.writable),
        _rule("deny file-write*", "subpath", [*policy.read_only, *hidden]),
        *_git_rules(policy),
        _rule("deny file-write-unlink", "literal", [*policy.writable, *policy.pinned(), *policy.git_folders]),
        _rule("deny file-read-data file-link", "subpath", hidden),  # git can still see that nothing changed
    ]
    return [PROGRAM, "-p", "\n".join(filter(None, rules)), "--"]


def _git_rules(policy: Policy) -> Iterator[str]:
    for folder in sorted(policy.git_folders):
        guarded = [*policy.read_only, *policy.hidden_folders, *policy.hidden_files]
        yield _rule("allow file-write*", "subpath", [folder])
        yield _rule(
            "deny file-write*", "subpath", [path for path in guarded if path.startswith(f"{folder}/")]
        )


def quote(text: str) -> str:
    return '"' + re.sub(r'["\\]', r"\\\g<0>", text) + '"'


def _rule(verdict: str, match: str, paths: Iterable[str]) -> str:
    filters = " ".join(f"({match} {quote(path)})" for path in paths)
    return f"({verdict} {filters})" if filters else ""  # with no filter, a rule would match everything


class Seatbelt:
    def argv(self, policy: Policy) -> Sequence[str]:
        return seatbelt_argv(policy)

    def explain(self, output: str) -> str:
        return f"{output.rstrip('.')}. Seatbelt can't start inside another sandbox, so use a plain terminal."

    def close(self) -> None:
        pass
