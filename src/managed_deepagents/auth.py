"""Ways for callers to authenticate, for `define_identity(auth=...)`."""

from collections.abc import Mapping
from typing import Any

from managed_deepagents import _providers as providers


def langsmith_api_key() -> dict[str, Any]:
    """Callers send a key of the agent's workspace as `x-api-key`. Each key is one caller."""
    return {"mode": "langsmith_api_key"}


def supabase(
    *,
    project_ref: str | None = None,
    url: str | None = None,
    introspect: bool = False,
    regions: Mapping[str, Any] | None = None,
    region_header: str = "x-supabase-region",
) -> dict[str, Any]:
    """Callers send the token of a user who is signed in to Supabase."""
    provider = providers.supabase(
        project_ref=project_ref, url=url, introspect=introspect, regions=regions, region_header=region_header
    )
    return provider | {"claims": {"user": "email"}} | ({} if introspect else {"audience": "authenticated"})
