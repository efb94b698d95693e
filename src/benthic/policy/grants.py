"""Says which confined commands need the network or git's folder, and whether the user's rules grant that."""

from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from typing import TYPE_CHECKING

from benthic.policy.modes import Access
from benthic.policy.shell.allow_list import AllowList
from benthic.policy.shell.syntax import Uncovered

if TYPE_CHECKING:
    from benthic.policy.shell.review import Review

MEANINGS = {Access.NETWORK: "the network", Access.GIT: "git's own folder, but not its hooks or config"}
_RULE_STARTS = {Access.NETWORK: "network for: ", Access.GIT: "git folder for: "}

# What a grant for plain `git` covers. gc, prune, reflog and the like, which lose history, need their own.
_GIT_WRITES = (
    "add", "am", "apply", "bisect", "branch", "checkout", "cherry-pick", "commit", "fetch", "merge", "mv",
    "notes", "pull", "rebase", "reset", "restore", "revert", "rm", "stash", "switch", "tag",
)  # fmt: skip
_DOWNLOADS = {
    "npm": "install i ci add update outdated audit view",
    "pnpm": "install i add update",
    "yarn": "install add upgrade",
    "bun": "install add update",
    "pip": "install download",
    "pip3": "install download",
    "uv": "add sync lock",
    "poetry": "install add update lock",
    "cargo": "add fetch update",
    "go": "get",
    "bundle": "install add update",
    "composer": "install require update",
    "git": "clone fetch pull ls-remote",
}
_NEEDING: dict[Access, set[tuple[str, ...]]] = {
    Access.GIT: {("git", each) for each in _GIT_WRITES},
    Access.NETWORK: {
        *((program, each) for program, subcommands in _DOWNLOADS.items() for each in subcommands.split()),
        *(("go", "mod", "tidy"), ("go", "mod", "download")),
    },
}
_OFFLINE = {"--offline", "--no-index", "--help"}


def grant_rule(access: Access, prefix: str) -> str:
    return _RULE_STARTS[access] + prefix


def saved_grants(rules: Iterable[str]) -> AllowList:
    pairs = ((access, rule, start) for rule in rules for access, start in _RULE_STARTS.items())
    return AllowList(
        grants=frozenset(
            (access, rule[len(start) :]) for access, rule, start in pairs if rule.startswith(start)
        )
    )


def known_needs(command: str, cwd: str, env: Mapping[str, str]) -> set[Access]:
    """What a command is sure to fail without, as far as the names of its parts tell."""
    from benthic.policy.shell.calls import from_subcommand
    from benthic.policy.shell.git import git

    needs: set[Access] = set()
    for words in map(from_subcommand, _parts(command, cwd, env)):
        with suppress(Uncovered, ValueError):
            if not _OFFLINE & set(words) and (words[0] != "git" or git(words[1:], cwd).extras):
                needs |= {access for access in Access if _needs(access, words)}
    return needs


def granted(command: str, cwd: str, env: Mapping[str, str], allowed: AllowList) -> set[Access]:
    """What the rules give a command whose parts all either have the grant or only read."""
    from benthic.policy.shell.calls import from_subcommand

    found = set()
    for access in Access:
        holders = _holders(access, allowed)
        parts = _parts(command, cwd, env) if holders.patterns else []
        named = any(holders.matches(words) or holders.matches(from_subcommand(words)) for words in parts)
        if named and review_grant(access, command, cwd, env, allowed).allowed:
            found.add(access)
    return found


def review_grant(
    access: Access, command: str, cwd: str, env: Mapping[str, str], allowed: AllowList
) -> "Review":
    """Check a command against the grants. It will be confined, so the sandbox guards the secrets."""
    from benthic.policy.shell.review import review_command

    return review_command(command, cwd, _holders(access, allowed), env, guards_secrets=False)


def prefixes_to_grant(
    access: Access, command: str, cwd: str, env: Mapping[str, str], allowed: AllowList
) -> list[str]:
    """The prefixes whose grants would let this command have `access`. Empty if no rule could or should."""
    prefixes: list[str] = []
    if (
        access is Access.GIT
        and access in known_needs(command, cwd, env)
        and (access, "git") not in allowed.grants
    ):
        prefixes.append("git")
        allowed |= AllowList(grants=frozenset([(access, "git")]))
    review = review_grant(access, command, cwd, env, allowed)
    return [*prefixes, *review.rules] if review.allowed or review.rules else []


def _holders(access: Access, allowed: AllowList) -> AllowList:
    prefixes = {prefix for each, prefix in allowed.grants if each is access}
    if access is Access.GIT and "git" in prefixes:
        prefixes = prefixes - {"git"} | {f"git {each}" for each in _GIT_WRITES}
    # To allow `git commit` is to allow what it can't work without.
    plain = {*(" ".join([*prefix, "*"]) for prefix in allowed.prefixes), *allowed.patterns}
    patterns = {f"{prefix} *" for prefix in prefixes} | {
        each for each in plain if _needs(access, each.split())
    }
    return AllowList(recommended=True, patterns=frozenset(patterns))


def _needs(access: Access, words: Sequence[str]) -> bool:
    if words[0] == "uv" and words[1:2] == ["pip"]:
        words = words[1:]
    return tuple(words[:2]) in _NEEDING[access] or tuple(words[:3]) in _NEEDING[access]


def _parts(command: str, cwd: str, env: Mapping[str, str]) -> list[list[str]]:
    from benthic.policy.shell.calls import calls_in  # loads the bash grammar

    try:
        return calls_in(command, cwd, env).commands
    except Uncovered:
        return []
