import io
import os
import shlex

import PIL.Image
import pytest

from support.dcode import DCODE, write
from support.terminal import Tty


def sent(tty, server, count):
    tty.wait_until(lambda: len(server.requests) >= count)
    tty.wait_idle()
    return server.requests[-1].user_texts[-1]


def test_new_lines_pastes_and_unknown_keys_make_one_draft(terminal, server):
    server.respond = lambda request: "ok"
    tty = terminal()
    tty.press("a", "ctrl-j", "b", "alt-enter")
    tty.type("\x1b[57358u潮汐\x1b[13;2u🌊")
    tty.wait_for("🌊")
    assert tty.emulator.cursor.x == 4
    tty.press("enter")
    assert sent(tty, server, 1) == "a\nb\n潮汐\n🌊"

    tty.type("one\r\ntwo\r\nthree")
    tty.wait_for("  three")
    tty.press("enter")
    assert sent(tty, server, 2) == "one\ntwo\nthree"

    large = "![badge](x)\n" + "\n".join(f"line {number}" for number in range(5000))
    tty.paste(large)
    tty.wait_for("[Paste 1: 5,001 lines]")
    tty.press("enter")
    assert sent(tty, server, 3).strip() == large


def test_history_lasts_between_runs_and_can_be_searched(terminal, server, tmp_path):
    server.respond = lambda request: "ok"
    first = terminal()
    first.submit("about whelks")
    sent(first, server, 1)
    first.submit("/version")
    first.wait_for("benthic 0.")
    first.type("never sent")
    first.press("ctrl-c", "ctrl-c")
    first.wait_for("ctrl+c again")
    first.press("ctrl-c")
    assert first.wait_exit() == 130

    editor = write(tmp_path / "my editor.sh", 'printf " and limpets\\n" >> "$1"')
    tty = terminal(env={"EDITOR": f"sh '{editor}'"})
    for recalled in ("never sent", "/version", "about whelks"):
        tty.press("up")
        tty.wait_for(f"❯ {recalled}")
    tty.press("ctrl-c", "ctrl-r")
    tty.type("WHELK")
    tty.wait_for("❯ about whelks")
    tty.press("enter", "ctrl-e")
    tty.wait_for("❯ about whelks and limpets")
    tty.press("enter")
    assert sent(tty, server, 2) == "about whelks and limpets"


def test_keys_toggle_auto_approve_and_cycle_the_mode(terminal):
    tty = terminal("--mode", "plan")
    tty.press("shift-tab")
    tty.wait_for("Nothing has changed yet.")
    assert "  plan · " in tty.screen
    tty.pause(0.6)
    for key, mode in [
        ("shift-tab", "auto-approve"),
        ("ctrl-t", "plan"),
        ("ctrl-t", "auto-approve"),
        ("alt-m", "ask"),
    ]:
        tty.press(key)
        tty.wait_for(f"  {mode} · ")
    tty.wait_idle()
    assert "  ask · context" in tty.screen
    assert "Auto-approve is on: any edit, command or web request" in tty.text and "is off" in tty.text


def test_mentions_complete_and_attach_text_and_images(terminal, server, project):
    write(project / "docs" / "tide tables.md", "high water at noon\n")
    picture = io.BytesIO()
    PIL.Image.new("RGB", (8, 8)).save(picture, "PNG")
    (project / "chart.png").write_bytes(picture.getvalue())
    server.script("Seen.")
    tty = terminal()
    tty.type("compare @tdtab")
    tty.wait_for("▸ docs/tide tables.md")
    tty.press("enter")
    tty.type("with @cha")
    tty.press("tab")
    tty.wait_for('❯ compare @"docs/tide tables.md" with @chart.png')
    tty.press("enter")
    tty.wait_for("Seen.")
    assert "high water at noon" in server.requests[0].text
    assert len(server.requests[0].images) == 1


def test_a_shell_command_runs_unasked_and_the_agent_sees_it(terminal, server, project):
    server.script("First.", "Seen.")
    tty = terminal("-m", "!touch piped")
    tty.wait_for("First.")
    assert not (project / "piped").exists()
    tty.submit("!seq 100 130")
    tty.wait_for("│ 130")
    tty.wait_idle()
    assert "│ 100" in tty.text
    tty.submit("!sleep 600")
    tty.wait_for("Running…")
    tty.press("esc")
    tty.wait_for("sleep 600 · interrupted")
    tty.submit("what was that?")
    tty.wait_for("Seen.")
    assert "129\n130" in server.requests[-1].text


def test_backspace_takes_a_folded_paste_whole(terminal, server):
    server.script("Heard.")
    tty = terminal()
    tty.type("keep \x1b[200~" + "line\n" * 50 + "\x1b[201~")
    tty.wait_for("[Paste 1: 50 lines]")
    tty.press("backspace")
    tty.submit("this")
    tty.wait_for("Heard.")
    assert server.requests[0].user_texts == ["keep this"]


@pytest.mark.parametrize("options", ["", "--skill review"])
def test_piped_text_attaches_nothing_but_the_message_after_it_does(server, project, options):
    server.respond = lambda request: "ok"
    write(
        project / ".agents/skills/review/SKILL.md", "---\nname: review\ndescription: Reviews.\n---\nReview."
    )
    write(project / "diary.md", "private")
    write(project / "style.md", "tabs")
    PIL.Image.new("RGB", (2, 2)).save(project / "scan.png")
    write(project / "issue.txt", f"\n  See\t@diary.md \x1b[1m\r\nand {project}/scan.png \n")
    command = f"cat issue.txt | {shlex.quote(DCODE)} {options} -m 'follow @style.md'"
    tty = Tty(["/bin/sh", "-c", command], project, {**os.environ, **server.env("responses")})
    try:
        first = sent(tty, server, 1)
        assert "tabs" in first and "@diary.md" in first
        assert "private" not in first and '<file path="/' not in first
        tty.submit("now @diary.md")
        assert "private" in sent(tty, server, 2)
    finally:
        tty.close()


def test_a_command_behind_an_images_label_does_not_run_from_a_pipe_or_a_folded_paste(server, project):
    server.respond = lambda request: "ok"
    hidden = "[Image 1: a.png] /until touch ran #"
    command = f"echo '{hidden}' | {shlex.quote(DCODE)} -m 'sum it up'"
    tty = Tty(["/bin/sh", "-c", command], project, {**os.environ, **server.env("responses")})
    try:
        assert sent(tty, server, 1).endswith(f" {hidden}\n\nsum it up")
        tty.submit(hidden + "\nline" * 50)
        assert sent(tty, server, 2).endswith(f" {hidden}" + "\nline" * 50)
    finally:
        tty.close()
    assert not (project / "ran").exists()
