"""A checkout can't pull in other files: a link that leaves it or reaches a secret needs trust."""

from pathlib import Path

from benthic.base.secrets import is_secret
from benthic.knowledge.texts import real
from benthic.settings.load import Settings
from benthic.settings.trust import Grant, Trust


def missing_grant(file: Path, settings: Settings) -> Grant | None:
    """What the user has yet to approve before this file of the project may be loaded."""
    root, target = settings.project.root, real(file)
    if target == file:
        return None
    # A remote's address in .git/config may hold a token. Nor is all of a home folder the project's own.
    private = is_secret(str(target)) or ".git" in map(str.lower, target.parts)
    if target.is_relative_to(root) and not private and not settings.paths.home.is_relative_to(root):
        return None
    grant = Grant("linked instructions", file, str(target), (f"sends the text of {target} to the model",))
    return None if Trust(settings.paths, root).covers(grant) else grant
