"""Where a project's snapshots go, and how much room they have."""

from dataclasses import dataclass
from pathlib import Path

from benthic.settings.load import Settings
from benthic.settings.paths import UserPaths
from benthic.undo import coverage
from benthic.undo.coverage import Coverage
from benthic.undo.store import store_folder

DEFAULT_DISK_MB = 2000


def snapshots_folder(paths: UserPaths) -> Path:
    return paths.state / "snapshots"


@dataclass(frozen=True)
class UndoSettings:
    enabled: bool
    max_bytes: int  # for all projects together
    project: str
    folder: Path
    scopes: tuple[Coverage, ...]  # the first that fits is used

    @classmethod
    def of(cls, settings: Settings) -> "UndoSettings":
        table = settings.config.table("undo")
        megabytes = table.get("max_disk_mb", int)
        if megabytes is not None and megabytes < 1:
            raise table.error("max_disk_mb", "must be 1 or more. To turn undo off, set undo.enabled = false")
        max_bytes = (megabytes or DEFAULT_DISK_MB) * 10**6
        cwd, private = str(settings.project.user_cwd), str(settings.paths.state.resolve())
        roots = coverage.possible_roots(str(settings.project.root), cwd, str(settings.paths.home))
        scopes = tuple(
            Coverage(root, cwd, private, file_bytes, max_bytes // 2)
            for root in roots
            for file_bytes in (coverage.FILE_BYTES, coverage.SMALL_FILE_BYTES)
        )
        project = roots[0] if roots else cwd
        folder = store_folder(snapshots_folder(settings.paths), project)
        return cls(table.get("enabled", bool) is not False, max_bytes, project, folder, scopes)
