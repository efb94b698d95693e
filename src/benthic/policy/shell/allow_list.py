"""The shell commands that the user allows without being asked."""

import re
from collections.abc import Iterable, Sequence
from fnmatch import fnmatchcase

from benthic.base.errors import UsageError
from benthic.base.frozen import frozen
from benthic.base.text import one_line
from benthic.policy.modes import Access
from benthic.settings.permissions import PermissionRule

RULE_WORD = re.compile(r"[\w./:@%+=^-]+")
_GRANT = re.compile(rf"({'|'.join(Access)}): ?(.*)")


@frozen
class AllowList:
    prefixes: frozenset[tuple[str, ...]] = frozenset()
    recommended: bool = False
    allows_all: bool = False
    patterns: frozenset[str] = frozenset()  # whole commands, with * for any text; they allow every form
    grants: frozenset[tuple[Access, str]] = frozenset()  # what confined commands get, by prefix

    @classmethod
    def parse(cls, entries: Iterable[str]) -> "AllowList":
        rules = {tuple(rule.split()) for entry in entries for rule in entry.split(",") if rule.strip()}
        grants = {rule: grant for rule in rules if (grant := _GRANT.fullmatch(" ".join(rule)))}
        keywords = {rule: rule[0].lower() for rule in rules if rule[0].lower() in ("all", "recommended")}
        for rule in sorted(rules):
            plain = all(RULE_WORD.fullmatch(word) for word in rule) and not rule[0].startswith("-")
            if not plain or (rule in keywords and len(rule) > 1) or (rule in grants and not grants[rule][2]):
                raise UsageError(
                    f"'{one_line(' '.join(rule), 80)}' is not a shell rule. Give program names (pytest), "
                    "prefixes (git status), grants (network:npm install), recommended or all, "
                    "separated by commas, with no wildcards or shell syntax."
                )
        return cls(
            frozenset(rules - keywords.keys() - grants.keys()),
            recommended="recommended" in keywords.values(),
            allows_all="all" in keywords.values(),
            grants=frozenset((Access(grant[1]), grant[2]) for grant in grants.values()),
        )

    @classmethod
    def from_rules(cls, rules: Iterable[PermissionRule]) -> "AllowList":
        patterns = {rule.pattern for rule in rules if (rule.effect, rule.subject) == ("allow", "command")}
        return cls(allows_all="" in patterns, patterns=frozenset(patterns - {""}))

    def __or__(self, other: "AllowList") -> "AllowList":
        return AllowList(
            self.prefixes | other.prefixes,
            self.recommended or other.recommended,
            self.allows_all or other.allows_all,
            self.patterns | other.patterns,
            self.grants | other.grants,
        )

    def matches(self, words: Sequence[str], *, more: bool = False) -> bool:
        """Whether a pattern allows these words, and any `more` that may follow them."""
        return any(fits(" ".join(words), each) for each in self.patterns if not more or each.endswith("*"))

    def spells_out(self, lead: Sequence[str], words: Sequence[str]) -> bool:
        """Whether a pattern allows the command along with the assignments or wrappers that `lead` it."""
        start = " ".join([*lead, ""])
        return any(each.startswith(start) and fits(start + " ".join(words), each) for each in self.patterns)

    def describe(self) -> str:
        if self.allows_all:
            return "any command"
        kinds = []
        if self.recommended:
            kinds.append(
                "read-only commands (ls, cat, grep, rg, find, sed -n, git status/diff/log and the like)"
            )
        if self.prefixes:
            kinds.append(
                "commands that start with " + ", ".join(sorted(f"`{' '.join(p)}`" for p in self.prefixes))
            )
        if self.patterns:
            kinds.append(
                "commands like " + one_line(", ".join(f"`{p}`" for p in sorted(self.patterns)), 1000)
            )
        return " and ".join(kinds) + "; no redirection into files" if kinds else "no commands"


def fits(command: str, pattern: str) -> bool:
    """Match a command's text, where only * is special. `ls *` matches a lone `ls` too."""
    glob = re.sub(r"[?\[]", r"[\g<0>]", pattern)
    return fnmatchcase(command, glob) or fnmatchcase(command, glob.removesuffix(" *"))
