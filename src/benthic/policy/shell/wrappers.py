"""Programs and assignments that only set the scene for another command."""

import re
from collections.abc import Sequence

from benthic.policy.shell.options import scan
from benthic.policy.shell.syntax import Uncovered

WRAPPERS = {
    "env": "",
    "time": "-p",
    "timeout": "-v -ks= --kill-after= --signal= --foreground --preserve-status",
    "nice": "-n= --adjustment=",
    "nohup": "",
    "stdbuf": "-ioe=",
    "command": "",
    "xargs": "-0rt -nPLdI= --null --no-run-if-empty --max-args= --max-procs=",
}
# These run a command that we don't pick out, so only a rule that spells it out allows them.
LAUNCHERS = {
    "sudo", "doas", "su", "eval", "exec", "builtin", "trap", "watch", "setsid", "ionice", "taskset", "chrt",
    "flock", "chroot", "unshare", "nsenter", "strace", "ltrace", "busybox", "parallel", "caffeinate",
    "script",
}  # fmt: skip

_HARMLESS_ASSIGNMENT = re.compile(
    r"(CI|DEBUG|VERBOSE|NO_COLOR|FORCE_COLOR|CLICOLOR|TERM|COLUMNS|LINES|NODE_ENV|RAILS_ENV|RUST_BACKTRACE|RUST_LOG"
    r"|CARGO_TERM_COLOR|CGO_ENABLED|GOOS|GOARCH|PYTHON(UNBUFFERED|DONTWRITEBYTECODE|HASHSEED|UTF8))=[\w,:=*.-]*"
    r"|TZ=[\w+/-]*|(LANG|LC_[A-Z]+)=(C|POSIX|\w+\.(?i:utf-?8))|(GIT_)?PAGER=(cat)?"
)


def is_harmless(assignment: str) -> bool:
    return bool(_HARMLESS_ASSIGNMENT.fullmatch(assignment))


def unwrap(name: str, arguments: Sequence[str]) -> tuple[list[str], list[str]]:
    """The assignments that a wrapper makes, and the command that it runs."""
    options = scan(arguments, WRAPPERS[name], in_order=True)
    if options.unknown_flags:
        raise Uncovered(f"gives {name} the flag {options.unknown_flags[0]}, which rules don't cover")
    command, assignments = options.operands[1:] if name == "timeout" else options.operands, []
    while name == "env" and command and "=" in command[0]:
        assignments.append(command.pop(0))
    if not command:
        raise Uncovered(
            "would print the environment, which holds keys" if name == "env" else "names no command"
        )
    if any(marker in command[0] for marker in options.values("-I")):
        raise Uncovered("takes the name of a program from its input")
    return assignments, command
