"""Commits a project's instructions and skills to the Context Hub. Memory is left alone."""

from collections.abc import Mapping
from dataclasses import dataclass

from benthic.base.errors import BenthicError
from benthic.hub.store import CommitConflict, Hub
from benthic.managed.context import mirror

_ATTEMPTS = 20
_SEED = "memories/agent/AGENTS.md"


@dataclass(frozen=True)
class Synced:
    commit: str
    written: int
    deleted: int


def sync_context(hub: Hub, repo: str, local: Mapping[str, str], owned: tuple[str, ...]) -> Synced:
    """A live agent commits its memory to the same repo at any time, and that is no conflict."""
    tree = hub.read(repo)
    changes = mirror(tree.files, local, owned)
    deleted = sum(text is None for text in changes.values())
    for _ in range(_ATTEMPTS):
        if tree.commit and not changes:
            return Synced(tree.commit, 0, 0)
        try:
            commit = hub.commit(repo, {**changes, **({} if tree.commit else {_SEED: ""})}, tree.commit)
        except CommitConflict:
            before, tree = tree, hub.read(repo)
            if tree.commit == before.commit or mirror(before.files, tree.files, owned):
                break
        else:
            return Synced(commit, len(changes) - deleted, deleted)
    raise BenthicError(f"Context Hub conflict: the repo {repo} changed during deploy. Re-run `mda deploy`.")
