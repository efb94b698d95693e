"""Hands the terminal to the user's editor."""

import asyncio
import shlex
import tempfile
from collections.abc import Mapping
from pathlib import Path

from prompt_toolkit.application import in_terminal

from benthic.base.errors import BenthicError


async def edit_file(path: Path, env: Mapping[str, str]) -> None:
    editor = env.get("VISUAL", "").strip() or env.get("EDITOR", "").strip() or "vi"
    async with in_terminal():
        # As for git, the variable is a shell command, and may hold options.
        process = await asyncio.create_subprocess_shell(f"{editor} {shlex.quote(str(path))}", env=env)
        code = await process.wait()
    if code:
        raise BenthicError(f"The editor ({editor}) ended with code {code}. Set EDITOR to choose another.")


async def edit_text(text: str, env: Mapping[str, str]) -> str:
    with tempfile.TemporaryDirectory(prefix="benthic-") as folder:
        file = Path(folder, "message.md")
        file.write_text(text, encoding="utf-8", errors="replace")
        await edit_file(file, env)
        return file.read_text(encoding="utf-8-sig", errors="replace").rstrip("\n")
