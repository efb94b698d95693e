"""The `[confinement]` table of the user's config.toml. A project's own files can't set it."""

import os
from dataclasses import dataclass
from pathlib import Path

from benthic.settings.load import Settings


@dataclass(frozen=True)
class ConfinementSettings:
    writable: tuple[str, ...]  # absolute, with links resolved
    network: bool


def confinement_settings(settings: Settings) -> ConfinementSettings:
    table, home = settings.config.table("confinement"), settings.paths.home
    writable = []
    for entry in table.strings("writable"):
        path = Path(f"{home}{entry[1:]}" if f"{entry}/".startswith("~/") else entry)
        if "\0" in entry or not path.is_absolute():
            raise table.error("writable", f"holds {entry!r}; start each path with / or ~/")
        resolved = os.path.realpath(path)
        if home.is_relative_to(resolved):
            raise table.error("writable", f"holds {entry!r}, your whole home folder; name folders inside it")
        writable.append(resolved)
    return ConfinementSettings(tuple(writable), table.get("network", bool) or False)
