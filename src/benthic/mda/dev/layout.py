"""Where `mda dev` keeps things in a project."""

from pathlib import Path

from benthic.base.storage import (
    write_private,
)


class Layout:
    def __init__(self, root: Path) -> None:
        self.root = root
        self.build = root / ".mda" / "build"
        self.staged_env = self.build / ".env"
        self.data = root / ".mda" / "dev"  # outside the build, so that it outlives each one
        self._problem = self.data / "problem.txt"

    def problem(self) -> str:
        return self._problem.read_text(encoding="utf-8")

    def set_problem(self, text: str) -> None:
        write_private(self._problem, text)
