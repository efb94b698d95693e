"""What the user has allowed for good in one project. Kept in our state folder, not in the project."""

from collections.abc import Iterable
from pathlib import Path
from urllib.parse import urlsplit

from benthic.policy.shell.allow_list import AllowList
from benthic.settings.json_store import JsonStore
from benthic.settings.paths import UserPaths

EDIT_PROJECT = "edit: files in this project"
START_SUBAGENTS = "task: any subagent"
_RUN = "run: "


def run_rule(prefix: str) -> str:
    return _RUN + prefix


def network_rule(url: str) -> str:
    address = urlsplit(url)
    return f"network: {address.scheme}://{address.netloc.rpartition('@')[2].lower()}"


def allowed_commands(rules: Iterable[str]) -> AllowList:
    return AllowList.parse(rule.removeprefix(_RUN) for rule in rules if rule.startswith(_RUN))


class SavedRules:
    def __init__(self, paths: UserPaths, project: Path) -> None:
        self._store = JsonStore(paths, "rules.json")
        self._project = str(project)

    def load(self) -> frozenset[str]:
        return frozenset(self._store.read().get(self._project, ()))

    def change(self, *, add: Iterable[str] = (), remove: Iterable[str] = ()) -> frozenset[str]:
        with self._store.update() as projects:
            rules = frozenset({*projects.get(self._project, ()), *add} - set(remove))
            projects[self._project] = sorted(rules)
        return rules
