"""Fits skills and subagents into one budget in the prompt. The model searches for those left out."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from benthic.base.text import one_line
from benthic.knowledge.definitions import MAX_DESCRIPTION, Definition

BUDGET_BYTES = 12_000
_NAMES_BYTES = 3000
_WIDTHS = (MAX_DESCRIPTION, 600, 400, 280, 200, 140)  # any shorter, and a description seldom says when
_NEAREST_FIRST = ("project", "user", "plugin")


@dataclass(frozen=True)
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
    """Shorten descriptions, and then leave out whole groups: a plugin's first, and the project's last."""
    groups = [
        (is_skill, [each for each in found if each.scope == scope])
        for scope in _NEAREST_FIRST
        for is_skill, found in ((False, subagents), (True, skills))
    ]
    kept: dict[bool, list[Definition]] = {True: [], False: []}
    left_out: list[Definition] = []
    fits_whole = _size(skills, subagents, _WIDTHS[-1]) <= BUDGET_BYTES
    budget = BUDGET_BYTES if fits_whole else BUDGET_BYTES - _NAMES_BYTES
    for is_skill, group in groups:
        tried = kept | {is_skill: kept[is_skill] + group}
        if _size(tried[True], tried[False], _WIDTHS[-1]) <= budget:
            kept = tried
        else:
            left_out += group
    width = next(width for width in _WIDTHS if _size(kept[True], kept[False], width) <= budget)

    def shortened(found: Sequence[Definition]) -> list[Definition]:
        return [replace(each, description=one_line(each.description, width)) for each in found]

    return Listing(shortened(kept[True]), shortened(kept[False]), left_out)


def _size(skills: Sequence[Definition], subagents: Sequence[Definition], width: int) -> int:
    lines = [f"- {each.name} ({each.file}): {each.description[:width]}" for each in skills]
    lines += [f"- {each.name}: {each.description[:width]}" for each in subagents]
    return len("\n".join(lines).encode(errors="replace"))
