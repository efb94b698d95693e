import os
import shlex

from support.dcode import DCODE, write
from support.knowledge import add_skill, conversation_at
from support.model_server import Call
from support.terminal import Tty


def test_skills_start_from_the_command_line_and_by_name_and_reload(terminal, server, project):
    add_skill(project / ".agents/skills", "code-review", body="Look for races.")
    server.script("First done.", "Second done.")
    tty = terminal("--skill", "code-review", "-m", "review the auth module", until="First done.")
    assert server.requests[0].user_texts[0].endswith("</skill>\n\n/skill:code-review review the auth module")
    tty.wait_idle()

    add_skill(project / ".agents/skills", "Deploy", body="Tag the release.")
    write(project / ".deepagents/agents/critic/AGENTS.md", "---\ndescription: Finds flaws\n---\nJudge.")
    write(project / ".agents/skills/broken/SKILL.md", "No frontmatter")
    tty.submit("/reload")
    tty.wait_for("2 skills, 1 subagent")
    tty.wait_for("Skipped the skill")
    tty.submit("/skill:deploy")
    tty.wait_for("Second done.")
    last = server.requests[-1]
    assert "Tag the release." in last.text and "Look for races." in last.user_texts[0]
    assert b"critic: Finds flaws" in last.raw
    assert "Look for races." not in tty.text
    assert tty.quit() == 0


def test_own_commands_are_offered_and_give_way_to_built_in_ones(terminal, server, project):
    write(
        project / ".claude/commands/team/fix-issue.md", "---\ndescription: Mend an issue\n---\nMend issue $0."
    )
    add_skill(project / ".claude/skills", "version", body="Bump it.")
    server.script("First done.", "Second done.")
    tty = terminal(until="For your own, type /skill:version")
    tty.type("/fix-")
    tty.wait_for("/fix-issue  Mend an issue")
    tty.submit("issue 12")
    tty.wait_for("First done.")
    tty.wait_idle()
    tty.submit("/skill:version")
    tty.wait_for("Second done.")
    assert "Mend issue 12." in server.requests[0].text and "Bump it." in server.requests[1].text
    assert tty.quit() == 0


def test_piped_text_goes_to_a_skill_in_the_terminal(server, project):
    add_skill(project / ".agents/skills", "code-review")
    server.script("Reviewed.")
    command = f"echo a diff | {shlex.quote(DCODE)} --skill code-review -m 'focus on security'"
    tty = Tty(["/bin/sh", "-c", command], project, {**os.environ, **server.env("responses")})
    try:
        tty.wait_for("Reviewed.")
        tty.wait_idle()
        assert tty.quit() == 0
    finally:
        tty.close()
    assert server.requests[0].user_texts[0].endswith("/skill:code-review a diff\n\nfocus on security")


def test_remember_and_init_set_the_agent_to_work_and_show_its_saves(terminal, server, home, project):
    file = home / ".deepagents/agent/memories/style.md"
    server.script(
        Call("write_file", file_path=str(file), content="Prefers tabs.\n"), "Saved one.", "Drafted."
    )
    tty = terminal()
    tty.submit("/remember the tabs")
    tty.wait_for("Saved one.")
    assert "Prefers tabs." in tty.text and file.exists()
    asked = server.requests[0].user_texts[0]
    assert asked.endswith("/remember the tabs") and str(project / ".deepagents/skills") in asked
    tty.wait_idle()
    tty.submit("/init")
    tty.wait_for("Drafted.")
    assert f"Write {project / 'AGENTS.md'}" in server.requests[-1].text


def test_memory_opens_a_file_and_restores_a_version(terminal, server, home, project):
    rules = write(project / "AGENTS.md", "Old rule\n")
    file, chat = home / ".deepagents/agent/memories/api.md", conversation_at(project)
    for text in ("first fact\n", "second fact\n"):
        chat.write(file, text)
    editor = write(home / "editor", '#!/bin/sh\necho "New rule" >> "$1"\n')
    editor.chmod(0o755)
    server.script("One.", "Two.")
    tty = terminal("-m", "hi", env={"EDITOR": str(editor)}, until="One.", columns=200)
    tty.wait_idle()

    tty.submit("/memory")
    tty.wait_for("second fact")
    tty.type("project/AGENTS")
    tty.answer("enter")
    tty.wait_until(lambda: "New rule" in rules.read_text())
    tty.wait_idle()
    tty.submit("/memory restore api")
    tty.wait_for("first fact")
    tty.answer("enter")
    tty.wait_for("Restored.")
    assert file.read_text() == "first fact\n"

    tty.submit("go on")
    tty.wait_for("Two.")
    assert "New rule" in server.requests[-1].text and "first fact" in server.requests[-1].text
