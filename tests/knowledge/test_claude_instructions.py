import re

import pytest

from benthic.settings.trust import Trust
from support.dcode import write
from support.knowledge import add_skill, conversation_at, knowledge_at, link, prompt_at


def rules(text):
    return re.findall(r"rule-[\w/]+", text)


def test_claude_md_stands_in_for_agents_md_folder_by_folder(home, project):
    write(home / ".claude/CLAUDE.md", "rule-user")
    write(project / "CLAUDE.md", "\ufeffrule-root\r\n")
    write(project / ".claude/CLAUDE.md", "rule-hidden")
    write(project / ".claude/rules/style/naming.md", "rule-naming")
    write(project / "CLAUDE.local.md", "rule-local")
    write(project / "api/AGENTS.md", "rule-api")
    write(project / "api/CLAUDE.md", "rule-beaten")
    expected = ["rule-user", "rule-root", "rule-hidden", "rule-naming", "rule-local", "rule-api"]
    assert rules(prompt_at(project / "api")) == expected
    assert knowledge_at(project / "api").notices() == ["Not used here: CLAUDE.md. See `dcode doctor`."]

    write(project / "api/CLAUDE.md", "See @AGENTS.md")
    write(home / ".deepagents/config.toml", "[claude]\nuser_files = false")
    assert rules(prompt_at(project / "api")) == expected[1:]
    assert knowledge_at(project / "api").notices() == []


def test_subfolders_bring_their_files_rules_and_skills_once(project):
    write(project / "web/CLAUDE.md", "rule-web @notes.md")
    write(project / "web/notes.md", "rule-notes")
    write(project / ".claude/rules/ts.md", '---\npaths:\n  - "**/*.{ts,tsx}"\n---\nrule-typescript')
    skill = add_skill(project / "web/.claude/skills", "storybook")
    for name in ("a.py", "web/a.css", "web/a.tsx", "web/b.ts"):
        write(project / name, "code")
    chat = conversation_at(project)
    assert rules(prompt_at(project)) == rules(chat.read("a.py").text) == []
    first = chat.read("web/a.css").text
    assert rules(first) == ["rule-web", "rule-notes"] and f"storybook ({skill})" in first
    assert rules(chat.read("web/a.tsx").text) == ["rule-typescript"]
    last = chat.read("web/b.ts").text
    assert rules(last) == [] and "storybook" not in last


def test_imports_nest_and_load_once_but_code_and_handles_are_text(project):
    text = (
        "See @docs/a.md, (@my\\ notes.txt) and @docs/a.md#top. Ask @alice or a@quoted.md about @types/node.\n"
        "`@quoted.md`\n```\n@quoted.md\n```\n<!-- @quoted.md -->\n@gone.md @~/.claude/optional.md"
    )
    write(project / "CLAUDE.md", text)
    write(project / "docs/a.md", "rule-a @b.rst @../CLAUDE.md")
    write(project / "docs/b.rst", "rule-b @a.md")
    write(project / "my notes.txt", "rule-spaced")
    write(project / "quoted.md", "rule-quoted")
    assert rules(prompt_at(project)) == ["rule-a", "rule-b", "rule-spaced"]
    (notice,) = knowledge_at(project).notices()
    assert "gone.md" in notice and "no such file" in notice


def test_imports_have_limits(project):
    write(project / "AGENTS.md", "@1.md @big.md @bigger.md")
    for number in range(1, 8):
        write(project / f"{number}.md", f"rule-{number} @{number + 1}.md")
    for name in ("big", "bigger"):
        write(project / f"{name}.md", f"rule-{name} " + "x" * 60_000)
    assert rules(prompt_at(project)) == [*(f"rule-{number}" for number in range(1, 6)), "rule-big"]
    deep, large = knowledge_at(project).notices()
    assert "5 deep" in deep and "100 kB" in large


@pytest.mark.parametrize("name", [".env", "../outside.md", "~/notes.md", ".git/config", "innocent.md"])
def test_an_import_of_a_secret_or_from_outside_waits_for_trust(home, project, name):
    for file in (project / ".env", project / ".git/config", project.parent / "outside.md", home / "notes.md"):
        write(file, "# private text")
    link(project / "innocent.md", ".env")
    write(project / "CLAUDE.md", "@docs.md")
    write(project / "docs.md", f"@{name}")
    knowledge = knowledge_at(project)
    assert "private text" not in prompt_at(project) and "dcode trust" in knowledge.notices()[0]
    Trust(knowledge.settings.paths, project).approve(knowledge.untrusted())
    assert "private text" in prompt_at(project)


def test_the_users_imports_reach_anywhere_but_lend_that_to_no_project(home, project):
    write(home / ".claude/CLAUDE.md", f"@~/style.md @~/.aws/credentials @{project}/README.md")
    write(project / "README.md", "rule-readme @~/diary.md")
    for name in ("style.md", "diary.md", ".aws/credentials"):
        write(home / name, f"rule-{name.strip('.')}")
    assert rules(prompt_at(project)) == ["rule-style", "rule-readme"]


def test_a_project_can_neither_import_nor_link_what_may_not_be_read(home, project):
    write(home / ".deepagents/config.toml", '[permissions]\ndeny = ["Read(./private/**)"]')
    write(project / "private/pay.md", "rule-private")
    write(project / "open.md", "rule-open")
    write(project / "CLAUDE.md", "@private/pay.md @open.md")
    link(project / "CLAUDE.local.md", "private/pay.md")
    assert rules(prompt_at(project)) == ["rule-open"]
    assert ["the rule Read(./private/**)" in each for each in knowledge_at(project).notices()] == [True] * 2


def test_trust_covers_an_import_in_a_subfolders_local_file(project):
    write(project.parent / "outside.md", "text")
    write(project / "web/CLAUDE.local.md", "@../../outside.md")
    assert [grant.content for grant in knowledge_at(project).untrusted()] == [
        str(project.parent / "outside.md")
    ]
