import os
import re
import subprocess

import pytest

from benthic.base.errors import UsageError
from benthic.settings.trust import Trust
from support.dcode import write
from support.knowledge import conversation_at, knowledge_at, link, prompt_at


def allow_links(project):
    knowledge = knowledge_at(project)
    Trust(knowledge.settings.paths, project).approve(knowledge.untrusted())


def test_files_load_from_general_to_specific_from_any_subfolder(home, project):
    write(home / ".deepagents/agent/AGENTS.md", "rule-global")
    write(home / ".deepagents/other/AGENTS.md", "rule-of-another-agent")
    for folder in ("", ".deepagents", "src", "src/api", "src/api/deeper", "web"):
        write(project / folder / "AGENTS.md", f"rule-in/{folder}")
    write(project / ".deepagents/schema.md", "rule-read-on-demand")
    assert re.findall(r"rule-\S+", prompt_at(project / "src/api")) == [
        "rule-global",
        "rule-in/",
        "rule-in/.deepagents",
        "rule-in/src",
        "rule-in/src/api",
    ]
    assert prompt_at(project, memory=False) == ""


def test_a_worktree_has_its_own_root(tmp_path):
    def git(*args):
        subprocess.run(["git", "-c", "user.name=a", "-c", "user.email=a@b", *args], cwd=main, check=True)

    main = write(tmp_path / "main/.deepagents/AGENTS.md", "committed rule").parents[1]
    write(main / "src/a.py", "")
    for args in (["init", "-q"], ["add", "."], ["commit", "-qm", "x"], ["worktree", "add", "-q", "../tree"]):
        git(*args)
    write(main / "AGENTS.md", "only in the main checkout")
    prompt = prompt_at(tmp_path / "tree/src")
    assert "committed rule" in prompt and "only in the main" not in prompt


def test_a_file_saved_on_windows_or_linked_twice_reads_the_same(project):
    write(project / "AGENTS.md", "One\ntwo é\n")
    clean = prompt_at(project)
    write(project / "AGENTS.md", "\ufeff\r\nOne\r\ntwo é\r\n\r\n")
    link(project / ".deepagents/AGENTS.md", "../AGENTS.md")
    assert prompt_at(project) == clean


def test_sections_hold_still_until_a_file_changes(project):
    file, knowledge = write(project / "AGENTS.md", "old"), knowledge_at(project)
    knowledge.start()
    before = knowledge.sections()
    assert knowledge.sections() == before
    write(file, "newer")
    assert [name for name, text in knowledge.sections().items() if before[name] != text] == [str(file)]


@pytest.mark.parametrize(
    ("make", "notice"),
    [
        (os.mkfifo, "not a regular file"),
        (os.mkdir, "not a regular file"),
        (lambda file: file.symlink_to(file), "its link leads nowhere"),
        (lambda file: file.write_text("rule", encoding="utf-16"), "save it as UTF-8"),
        (lambda file: file.write_text("café", encoding="cp1252"), "Save it as UTF-8"),
        (lambda file: file.write_text("long line\n" * 500_000), "only the first 100 kB"),
    ],
)
def test_an_odd_file_is_reported_and_the_start_goes_on(project, make, notice):
    make(project / "AGENTS.md")
    write(project / ".deepagents/AGENTS.md", "the sound one")
    (told,) = knowledge_at(project).start()
    assert notice in told and str(project / "AGENTS.md") in told
    assert "the sound one" in prompt_at(project) and len(prompt_at(project)) < 103_000


@pytest.mark.parametrize("target", ["../notes.md", ".env", ".git/config"])
def test_a_link_to_the_outside_or_to_a_secret_waits_for_trust(project, target):
    write(project / target, "private text")
    file = link(project / "AGENTS.md", target)
    assert "private text" not in prompt_at(project)
    assert "dcode trust" in knowledge_at(project).notices()[0]
    allow_links(project)
    assert "private text" in prompt_at(project)
    file.unlink()
    link(file, write(project.parent / "other.md", "other text"))
    assert "other text" not in prompt_at(project)


def test_a_linked_config_folder_waits_for_trust_too(project):
    link(project / ".deepagents", write(project.parent / "elsewhere/AGENTS.md", "private text").parent)
    assert "private text" not in prompt_at(project)


def test_links_within_the_project_and_the_users_own_are_followed(home, project):
    link(project / "AGENTS.md", write(project / "CLAUDE.md", "shared rule").name)
    link(home / ".deepagents/agent/AGENTS.md", write(home / "dotfiles/rules.md", "dotfile rule"))
    assert "shared rule" in prompt_at(project) and "dotfile rule" in prompt_at(project)


def test_a_subfolders_file_comes_once_with_the_first_call_there(project):
    for folder in ("", "api", "api/v1", "web", "api/node_modules/x", ".deepagents/agents/x"):
        write(project / folder / "AGENTS.md", f"rule-in/{folder}")
        write(project / folder / "a.py", "code")
    chat = conversation_at(project)

    def rules(result):
        return re.findall(r"rule-\S+", result.text)

    assert rules(chat.read("a.py")) == []
    assert rules(chat.read("api/v1/a.py")) == ["rule-in/api", "rule-in/api/v1"]
    assert rules(chat.edit("api/a.py", "code", "other")) == []
    assert rules(chat.read("api/node_modules/x/a.py")) == rules(chat.read(".deepagents/agents/x/a.py")) == []
    assert rules(chat.read("web/AGENTS.md")) == ["rule-in/web"]
    assert rules(chat.run("ls", path="web")) == []
    assert rules(conversation_at(project / "api").read("v1/a.py")) == ["rule-in/api/v1"]


def test_a_subfolders_link_waits_for_trust(project):
    link(project / "api/AGENTS.md", write(project.parent / "notes.md", "private text"))
    write(project / "api/a.py", "code")
    chat = conversation_at(project)
    text = chat.read("api/a.py").text
    assert "private text" not in text and "dcode trust" in text
    allow_links(project)
    assert "private text" in chat.read("api/a.py").text


@pytest.mark.parametrize("name", ["..", "../x", "a/b", "/etc", ".benthic", "", "config.toml", "hooks.json"])
def test_an_agents_name_stays_in_its_folder(project, name):
    with pytest.raises(UsageError, match="can't be an agent's name"):
        knowledge_at(project, name)


def test_the_fixed_text_stays_small(project):
    assert len(prompt_at(project).replace(os.environ["HOME"], "/home/user").encode()) < 1200
