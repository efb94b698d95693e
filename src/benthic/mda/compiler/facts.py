"""What a build learns from a project, in either language."""

from dataclasses import dataclass, field
from typing import Any

DEFAULT_NAME = "agent"
RUNTIME = "__runtime__"


@dataclass(frozen=True)
class ProjectFacts:
    name: str
    models: list[str]  # those that are given by name, the lead's first
    has_identity: bool
    sandbox_vendors: set[str]
    schedules: dict[str, dict[str, Any]]  # by file
    packages: set[str] = field(default_factory=set)  # Python packages that its imports need
    generated: dict[str, bytes] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)
