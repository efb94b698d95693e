"""Fits skills and subagents into one budget in the prompt. The model searches for those left out."""

from bisect import bisect
from collections.abc import Sequence
from dataclasses import replace
from itertools import accumulate

from benthic.base.frozen import frozen
from benthic.base.text import one_line
from benthic.knowledge.definitions import MAX_DESCRIPTION, Definition

BUDGET_BYTES = 12_000
_NAMES_BYTES = 3000
_WIDTHS = (MAX_DESCRIPTION, 600, 400, 280, 200, 140)  # any shorter, and a description seldom says when
_NEAREST_FIRST = ("project", "user", "plugin")


@frozen
class Listing:
    skills: Sequence[Definition]  # with descriptions as short as they had to be
    subagents: Sequence[Definition]
    left_out: Sequence[Definition]

    @property
    def remainder(self) -> str:
        """What the model is told of those that are left out."""
        if not self.left_out:
            return ""
        names = ", ".join(each.name for each in self.left_out).encode()
        listed = names if len(names) <= _NAMES_BYTES else names[:_NAMES_BYTES].rpartition(b", ")[0] + b", ..."
        return (
            f"{len(self.left_out):,} more skills and subagents are not described. Before a task that needs "
            f"special know-how, search for one by keywords. They are: {listed.decode()}"
        )


def fit(skills: Sequence[Definition], subagents: Sequence[Definition]) -> Listing:
    """Shorten descriptions, and then leave some out: a plugin's first, and the project's last."""
    entries = [_Entry(each, each.name) for each in subagents]
    entries += [_Entry(each, f"{each.name} ({each.file})", is_skill=True) for each in skills]
    widths = (width for width in _WIDTHS if sum(entry.size(width) for entry in entries) <= BUDGET_BYTES)
    width, count = next(widths, None), len(entries)
    if width is None:
        width = _WIDTHS[-1]
        entries.sort(key=lambda entry: _NEAREST_FIRST.index(entry.definition.scope))
        count = bisect(list(accumulate(entry.size(width) for entry in entries)), BUDGET_BYTES - _NAMES_BYTES)
    return Listing(
        [entry.shortened(width) for entry in entries[:count] if entry.is_skill],
        [entry.shortened(width) for entry in entries[:count] if not entry.is_skill],
        [entry.definition for entry in entries[count:]],
    )


@frozen
class _Entry:
    definition: Definition
    heading: str
    is_skill: bool = False

    def size(self, width: int) -> int:
        return len(f"- {self.heading}: {self.definition.description[:width]}\n".encode(errors="replace"))

    def shortened(self, width: int) -> Definition:
        return replace(self.definition, description=one_line(self.definition.description, width))
