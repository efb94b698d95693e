"""What was taken from an agent, what was left out and why, and what its owner should look at."""

import shutil
import textwrap
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from benthic.base.text import one_line

_FEW = 3


@dataclass
class Report:
    home: Path
    taken: dict[str, list[str]] = field(default_factory=lambda: defaultdict(list))  # names, by their kind
    left_out: dict[str, list[str]] = field(default_factory=lambda: defaultdict(list))  # by the reason
    to_review: dict[str, list[str]] = field(default_factory=lambda: defaultdict(list))  # by the reason
    personal: list[str] = field(default_factory=list)  # lines that were taken, each after its place
    variables: dict[str, str] = field(default_factory=dict)  # what each is for

    def leave(self, what: object, reason: str) -> None:
        self.left_out[reason].append(str(what))

    def review(self, what: str, reason: str) -> None:
        self.to_review[reason].append(what)

    def lines(self) -> Iterator[str]:
        sections = {
            "Taken": [
                line
                for kind, names in self.taken.items()
                for line in self._wrapped(f"{kind}: {_listed(names)}")
            ],
            "Left out": [line for why, what in self.left_out.items() for line in self._explained(what, why)],
            "Review": [line for why, what in self.to_review.items() for line in self._explained(what, why)],
            "These lines may be about you, and any caller can have the agent read them out": self.personal,
            "Fill in .env": [one_line(f"{name}: {purpose}") for name, purpose in self.variables.items()],
        }
        for title, rows in sections.items():
            if rows:
                yield from (title, *(f"  {row}" for row in rows), "")

    def _explained(self, what: Sequence[str], why: str) -> list[str]:
        """A long list comes after its reason."""
        if len(set(what)) <= _FEW:
            return self._wrapped(f"{_listed(what)}: {why}")
        return self._wrapped(f"each of these {len(set(what)):,}: {why}. They are {_listed(what)}")

    def _wrapped(self, row: str) -> list[str]:
        text, width = (
            one_line(row.replace(f"{self.home}/", "~/"), len(row) * 8),
            shutil.get_terminal_size((110, 0)).columns,
        )
        return textwrap.wrap(
            text, max(width - 3, 40), subsequent_indent="    ", break_long_words=False, break_on_hyphens=False
        )


def _listed(names: Sequence[str]) -> str:
    return ", ".join(dict.fromkeys(names))
