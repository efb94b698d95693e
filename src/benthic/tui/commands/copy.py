"""/copy."""

import asyncio
import base64
import shutil
import subprocess
from collections.abc import Mapping

from benthic.agent import events
from benthic.base.errors import BenthicError
from benthic.base.text import visible
from benthic.session.command import Command
from benthic.tui.terminal import Terminal

# Each program, with the variable that shows that its clipboard is there.
_COPIERS = [
    (["pbcopy"], "PATH"),
    (["wl-copy"], "WAYLAND_DISPLAY"),
    (["xclip", "-selection", "clipboard"], "DISPLAY"),
    (["xsel", "--clipboard", "--input"], "DISPLAY"),
    (["tmux", "load-buffer", "-w", "-"], "TMUX"),
]


async def copy(terminal: Terminal, argument: str) -> None:
    replies = [event.text for event in await terminal.session.history() if isinstance(event, events.Reply)]
    text = next((text for text in reversed(replies) if text.strip()), None)
    if text is None:
        raise BenthicError("There is no reply to copy yet.")
    data = visible(text).encode()  # it may well be pasted into a terminal
    if program := await asyncio.to_thread(_copy_with_program, data, terminal.options.env):
        terminal.say(f"Copied the last reply with {program}.")
    else:
        terminal.screen.copy(base64.b64encode(data).decode())
        terminal.say("Asked the terminal to copy the last reply. If it doesn't allow that, use /export.")


def _copy_with_program(data: bytes, env: Mapping[str, str]) -> str | None:
    for command, variable in _COPIERS:
        # Over SSH, this machine's clipboard is not the user's.
        if "SSH_TTY" in env and variable == "PATH":
            continue
        if env.get(variable) and shutil.which(command[0], path=env.get("PATH")):
            quiet = subprocess.DEVNULL
            if (
                subprocess.run(command, input=data, stdout=quiet, stderr=quiet, env=env, timeout=5).returncode
                == 0
            ):
                return command[0]
    return None


COMMANDS = [Command("copy", "Copy the last reply", copy)]
