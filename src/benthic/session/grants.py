"""Everything that a project asks for and the user has not yet allowed."""

from collections.abc import Iterator, Sequence

from benthic.knowledge.knowledge import Knowledge
from benthic.mcp.config import mcp_grants
from benthic.settings.load import Settings
from benthic.settings.trust import Grant, Trust


def waiting_grants(settings: Settings) -> list[Grant]:
    """It walks the project in search of links, so call it only when the user asks."""
    trust = Trust(settings.paths, settings.project.root)
    servers = [
        grant for grant in mcp_grants(settings.paths, settings.project.root) if not trust.covers(grant)
    ]
    return [*settings.untrusted, *servers, *Knowledge(settings).untrusted()]


def describe_grants(grants: Sequence[Grant]) -> Iterator[str]:
    for grant in grants:
        yield f"The {grant.kind} in {grant.file}:"
        yield from ("  " + detail.replace("\n", "\n  | ") for detail in grant.details)
