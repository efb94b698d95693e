"""git's reading forms."""

import os
import re
from collections.abc import Sequence

from benthic.policy.shell import disk
from benthic.policy.shell.disk import FolderSearch, ancestors, repository_of
from benthic.policy.shell.options import Use, among, scan
from benthic.policy.shell.syntax import Uncovered

_SHOW_NAMES = {"status", "ls-files", "ls-tree", "check-ignore", "rev-parse", "merge-base", "count-objects"}
_SHOW_CONTENT = {
    "diff", "log", "show", "blame", "grep", "shortlog", "describe", "rev-list", "cat-file", "diff-tree",
    "show-ref", "for-each-ref", "name-rev", "version", "--version", "whatchanged", "cherry", "show-branch",
    "diff-files", "diff-index", "range-diff", "check-attr", "annotate",
}  # fmt: skip
# Subcommands that read only with one of these next; "" stands for nothing at all.
_VERBS = {
    "stash": {"list", "show"},
    "worktree": {"list"},
    "submodule": {"status"},
    "reflog": {"", "show"},
    "remote": {"", "get-url"},
    "sparse-checkout": {"list"},
}
_LISTING = """-l --list --contains --no-contains --merged --no-merged --points-at= --sort= --format= --color
    --no-color --column --no-column"""
_LISTS = {
    "branch": f"{_LISTING} -arv --all --remotes --verbose --show-current",
    "tag": f"{_LISTING} -n0123456789",
}
_GREP = """-nilLwvhHIEFPGcoqpWz -efmABC= --cached --line-number --ignore-case --word-regexp --count
    --name-only --files-with-matches --fixed-strings --extended-regexp --perl-regexp
    --heading --break --color --no-color"""
_QUIET_GLOBALS = ("--no-pager", "-P", "--no-optional-locks")
_QUIET_SETTING = re.compile(r"(color\.\w+|core\.quotepath)=\w+|core\.pager=(cat)?", re.IGNORECASE)


def locate(arguments: Sequence[str], cwd: str) -> tuple[list[str], str]:
    """Take off the leading options that change nothing but the folder or the looks."""
    rest = list(arguments)
    while True:
        match rest:
            case ["-C", folder, *rest]:
                cwd = os.path.join(cwd, folder)
            case ["-c", setting, *_] if _QUIET_SETTING.fullmatch(setting):
                del rest[:2]
            case [flag, *_] if flag in _QUIET_GLOBALS:
                del rest[0]
            case _:
                break
    for folder in ancestors(cwd):
        if os.path.basename(folder) == ".git" or disk.isfile(os.path.join(folder, ".git", "HEAD")):
            break
        # Ordinary project files can pose as a bare repository, whose config names programs to run.
        if disk.lexists(os.path.join(folder, "HEAD")) and any(
            disk.exists(os.path.join(folder, name)) for name in ("objects", "commondir")
        ):
            raise Uncovered("would take its configuration from a bare repository, which can run any program")
    return rest, cwd


def git(arguments: Sequence[str], cwd: str) -> Use:
    if not arguments:
        return Use()
    subcommand, *rest = arguments
    use = Use(
        _without_prose(rest), among(rest, "--output --ext-diff --help --upload-pack --receive-pack --exec")
    )
    if subcommand in _SHOW_NAMES:
        use.files = ()
    elif subcommand == "grep":
        options = scan(rest, _GREP)
        use.extras += options.unknown_flags
        if not options.unknown_flags and not options.has("-f"):
            use.files = options.operands if options.has("-e") else options.operands[1:]
    elif subcommand == "diff":
        use.searches = _compared_folders(rest, cwd)
    elif subcommand in _VERBS:
        verb = next((word for word in rest if word not in ("-v", "--verbose")), "")
        if subcommand == "reflog" and all(re.fullmatch(r"-.*|[0-9]+|HEAD", word) for word in rest):
            verb = ""
        if verb not in _VERBS[subcommand] or (subcommand == "stash" and verb != rest[0]):
            use.extras.append(subcommand if subcommand == "stash" else f"{subcommand} {verb}")
    elif subcommand in _LISTS:
        options = scan(rest, _LISTS[subcommand])
        lists = options.has("-l --list --contains --no-contains --merged --no-merged")
        if options.unknown_flags or (options.operands and not lists):
            use.extras += options.unknown_flags or [f"{subcommand} NAME"]
    elif subcommand == "symbolic-ref":
        options = scan(rest, "-q --quiet --short")
        if options.unknown_flags or len(options.operands) != 1:
            use.extras.append(subcommand)
    elif subcommand == "config":
        options = scan(rest, "--get --get-all --global --local", in_order=True)
        if (
            options.unknown_flags
            or len(options.operands) > 1
            or not all("." in key for key in options.operands)
        ):
            use.extras += options.unknown_flags or [" ".join([subcommand, *options.operands[:1]])]
    elif subcommand not in _SHOW_CONTENT:
        use.extras.append(subcommand)
    return use


def _without_prose(arguments: Sequence[str]) -> list[str]:
    """Leave out the text that log searches for: `-S self.key` names no file."""
    return [
        argument
        for before, argument in zip(["", *arguments], arguments, strict=False)
        if not argument.startswith("--grep=")
        and not (before in ("-S", "-G", "--grep") and re.fullmatch(r"\w+\.(key|env)", argument))
    ]


def _compared_folders(arguments: Sequence[str], cwd: str) -> list[FolderSearch]:
    """With --no-index, or a path outside the repository, git diff compares untracked files too."""
    repository = repository_of(cwd)
    inside = all(repository in ancestors(os.path.join(cwd, argument)) for argument in arguments)
    leaves = any(argument.startswith(("/", "../")) or "/../" in argument for argument in arguments)
    if inside and not leaves and not among(arguments, "--no-index"):
        return []
    return [FolderSearch(argument, follows_links=False) for argument in arguments if argument]
