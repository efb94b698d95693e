"""The six file tools over one store."""

from typing import Any

from benthic.tools.base import Tool
from benthic.tools.files.finding import Glob, Grep, Ls
from benthic.tools.files.read import ReadFile
from benthic.tools.files.write import EditFile, WriteFile
from benthic.workspace.files import Files


def file_tools(files: Files) -> list[Tool[Any]]:
    return [Ls(files), Glob(files), Grep(files), ReadFile(files), WriteFile(files), EditFile(files)]
