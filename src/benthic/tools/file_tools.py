"""The six file tools over one store."""

from collections.abc import Callable
from typing import Any

from benthic.tools.base import Tool
from benthic.tools.files.finding import Glob, Grep, Ls
from benthic.tools.files.read import ReadFile
from benthic.tools.files.write import EditFile, WriteFile
from benthic.workspace.files import Files


def file_tools(files: Files, hides: Callable[[str], bool] = lambda path: False) -> list[Tool[Any]]:
    return [
        Ls(files),
        Glob(files, hides),
        Grep(files, hides),
        ReadFile(files),
        WriteFile(files),
        EditFile(files),
    ]
