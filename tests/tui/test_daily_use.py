"""The bell and the title, images, and the commands for threads and reviews, each in one long run."""

import os
import re
import sys

import pytest
from PIL import Image

from support.dcode import write
from support.model_server import Call
from support.repository import commit

RESTORE_TITLE = b"\x1b[23;2t"


def bells(tty):
    tty.read()
    return re.sub(rb"\x1b\][^\x07\x1b]*(\x07|\x1b\\)", b"", tty.raw).count(b"\a")


def wait_for_title(tty, title):
    tty.wait_until(lambda: tty.read() or tty.emulator.title.endswith(title))


def test_the_title_and_the_bell_follow_the_work_and_side_questions_stay_out(terminal, server):
    server.script(Call("execute", command="touch made"), "A side answer.", "Made it.", "Watched.", "A plan.")
    tty = terminal("make \x1b]2;it", env={"TERM_PROGRAM": "iTerm.app"})
    topic = r"make \x1b]2;it · project"
    wait_for_title(tty, f"? Waiting for you · {topic}")
    assert bells(tty) == 1 and b"\x1b]9;Benthic: ? Waiting" in tty.raw
    tty.submit("/btw why touch?")
    tty.wait_for("A side answer.")
    tty.answer("y")
    wait_for_title(tty, f"✓ Done · {topic}")
    assert bells(tty) == 2 and "why touch" not in server.requests[-1].text

    tty.submit("/rename my task")
    wait_for_title(tty, "Benthic · my task · project")
    tty.type("\x1b[I")  # the window has the focus
    tty.submit("/fork second try")
    tty.wait_for("You are now in a copy")
    tty.submit("/tmp what is this")
    wait_for_title(tty, "✓ Done · second try · project")
    assert bells(tty) == 2 and len(server.requests[-1].user_texts) == 2

    tty.submit("/resume my task")
    tty.wait_for("▸ my task")
    tty.press("enter")
    wait_for_title(tty, "my task · project")
    tty.submit("/plan a cache")
    tty.wait_for("Start on this plan?")
    assert "a cache" in server.requests[-1].text and "/tmp what" not in server.requests[-1].text
    tty.answer("n")
    for typed, shown in [
        ("/status", "read_file"),
        ("/cost", "In the context"),
        ("/commit", "There is no command /commit. Type"),
        ("/help review", "read-only subagent"),
    ]:
        tty.submit(typed)
        tty.wait_for(shown)
    tty.submit("/permissions")
    tty.wait_for("Pick a saved rule")
    tty.press("esc")
    tty.wait_idle()
    tty.submit("/exit")
    assert tty.wait_exit() == 0
    assert tty.raw.count(b"\x1b[22;2t") == tty.raw.count(RESTORE_TITLE) == 1
    assert tty.raw.rfind(b"\x1b[?1004l") > tty.raw.rfind(b"\x1b[?1004h")


@pytest.mark.skipif(sys.platform != "linux", reason="it would read the real clipboard")
def test_images_and_a_review_with_the_signals_off(terminal, server, project, home, tmp_path):
    write(home / ".deepagents" / "config.toml", "[terminal]\nnotify = false\ntitle = false\n")
    commit(project, a_py="one\n")
    shot = tmp_path / "my shot.png"
    Image.new("RGB", (30, 20)).save(shot)
    write(tmp_path / "bin" / "xclip", f"#!/bin/sh\ncat '{shot}'\n").chmod(0o755)
    write(home / ".claude/commands/match.md", "Match the design.")
    server.script("Three.", "Matched.", "1. `a.py:1` **low** Odd.")
    tty = terminal(
        "-i", shot, env={"DISPLAY": "none", "PATH": f"{tmp_path}/bin:{os.environ['PATH']}"}, until="[Image 1"
    )
    tty.submit("/version")
    tty.wait_for("benthic 0.")
    for label in ("[Image 2: 30x20]", "[Image 3: 30x20]"):
        tty.press("ctrl-v")
        tty.wait_for(label)
    tty.press("backspace", "backspace")
    tty.submit(f"and '{shot}'")
    tty.wait_for("Three.")
    assert server.requests[0].images == ["image/png"] * 3 and "Image 3" not in server.requests[0].text

    tty.wait_idle()
    tty.press("ctrl-v")
    tty.wait_for("[Image 4")
    tty.submit("/match")
    tty.wait_for("Matched.")
    assert len(server.requests[1].images) == 4 and "Match the design." in server.requests[1].user_texts[-1]

    write(project / "a.py", "two\n")
    tty.submit("/diff")
    tty.wait_for("a.py · +1 -1")
    tty.submit("/review")
    tty.wait_for("1. a.py:1 low Odd.")
    assert tty.quit() == 0
    assert bells(tty) == 0 and b"\x1b]2;" not in tty.raw and RESTORE_TITLE not in tty.raw
