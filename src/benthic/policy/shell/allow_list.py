"""The shell commands that the user allows without being asked."""

import re
from collections.abc import Iterable
from dataclasses import dataclass

from benthic.base.errors import UsageError
from benthic.base.text import one_line

RULE_WORD = re.compile(r"[\w./:@%+=^-]+")


@dataclass(frozen=True)
class AllowList:
    prefixes: frozenset[tuple[str, ...]] = frozenset()
    recommended: bool = False
    allows_all: bool = False

    @classmethod
    def parse(cls, entries: Iterable[str]) -> "AllowList":
        rules = {tuple(rule.split()) for entry in entries for rule in entry.split(",") if rule.strip()}
        keywords = {rule: rule[0].lower() for rule in rules if rule[0].lower() in ("all", "recommended")}
        for rule in sorted(rules):
            plain = all(RULE_WORD.fullmatch(word) for word in rule) and not rule[0].startswith("-")
            if not plain or (rule in keywords and len(rule) > 1):
                raise UsageError(
                    f"'{one_line(' '.join(rule), 80)}' is not a shell rule. Give program names (pytest), "
                    "prefixes (git status), recommended or all, separated by commas, "
                    "with no wildcards or shell syntax."
                )
        return cls(
            frozenset(rules - keywords.keys()),
            recommended="recommended" in keywords.values(),
            allows_all="all" in keywords.values(),
        )

    def __or__(self, other: "AllowList") -> "AllowList":
        return AllowList(
            self.prefixes | other.prefixes,
            self.recommended or other.recommended,
            self.allows_all or other.allows_all,
        )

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
        return " and ".join(kinds) + "; no redirection into files" if kinds else "no commands"
