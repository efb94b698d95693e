"""How paths and sizes are put to the model."""

from benthic.base.text import counted, visible
from benthic.workspace.files import Files

MAX_OUTPUT_BYTES = 50_000


def printable(name: str) -> str:
    return visible(name.replace("\n", "\\n"))


def short_path(files: Files, path: str) -> str:
    """Relative where that can be passed back to a tool."""
    relative = path.removeprefix(files.cwd.rstrip("/") + "/")
    return printable("./" + relative if relative.startswith("~") else relative)


def size_text(size: int) -> str:
    for unit, scale in (("GB", 10**9), ("MB", 10**6), ("kB", 10**3)):
        if size >= scale:
            return f"{size / scale:.1f} {unit}"
    return counted(size, "byte")


def fitting(lines: list[str]) -> list[str]:
    """As many lines from the start as one result may hold."""
    size = 0
    for count, line in enumerate(lines):
        size += len(line.encode()) + 1
        if size > MAX_OUTPUT_BYTES:
            return lines[:count]
    return lines
