import os

import pytest

from benthic.base.errors import UsageError
from benthic.session.commands.knowledge import skill_prompt
from benthic.settings.trust import Trust
from support.dcode import write
from support.knowledge import add_skill, knowledge_at, link, prompt_at


@pytest.fixture
def own(home):
    return home / ".deepagents/agent/skills"


def active(cwd):
    return {skill.name: skill.description for skill in knowledge_at(cwd).skills() if skill.active}


def test_each_of_the_six_folders_outranks_those_before_it(home, project, own):
    roots = [own, home / ".agents/skills", project / ".deepagents/skills", project / ".agents/skills"]
    roots += [home / ".claude/skills", project / ".claude/skills"]
    for rank, root in enumerate(roots):
        add_skill(root, "review", f"Version {rank}")
        assert active(project) == {"review": f"Version {rank}"}
    skills = knowledge_at(project).skills()
    assert [skill.shadowed_by for skill in skills] == [roots[-1] / "review"] * 5 + [None]


def test_the_prompt_has_only_names_and_descriptions(project, own):
    file = add_skill(own, "review", "Reviews code.", "SECRET STEPS")
    add_skill(own, "deploy", "Ships it.\ndisable-model-invocation: true")
    prompt = prompt_at(project)
    assert f"- review ({file}): Reviews code." in prompt
    assert "SECRET STEPS" not in prompt and "Ships it" not in prompt
    assert "deploy" in active(project)
    assert "review" not in prompt_at(project, skills=False)


def test_skills_load_as_people_save_them(project, own):
    write(own / "windows/SKILL.md", "\ufeff---\r\nname: windows\r\ndescription: Use when: x\r\n---\r\nBody")
    write(own / "unnamed/skill.md", "---\ndescription: [a] [b]\n---")
    write(own / "My Skill/SKILL.md", "---\nname: My Fine Skill\ndescription: Spaced.\n---")
    write(own / "README.md", "not a skill")
    assert active(project) == {"windows": "Use when: x", "unnamed": "[a] [b]", "My-Skill": "Spaced."}
    assert knowledge_at(project).notices() == []


def test_the_users_links_are_followed_in_every_shape_and_count_once(home, project, own):
    store = home / "store"
    link(own / "folder", add_skill(store, "folder").parent)
    link(own / "file/SKILL.md", add_skill(store, "file"))
    link(home / ".claude/skills", add_skill(home / "more", "root").parents[1])
    link(home / ".agents/skills/folder", store / "folder")
    link(project / ".deepagents/skills/folder", store / "folder")
    knowledge = knowledge_at(project)
    assert (
        sorted(skill.name for skill in knowledge.skills())
        == sorted(active(project))
        == ["file", "folder", "root"]
    )
    assert knowledge.untrusted() == []
    assert {store / "folder", store / "file/SKILL.md", home / "more"} <= set(knowledge.local_folders())


def test_a_projects_link_to_the_outside_waits_for_trust(project):
    link(project / ".agents/skills/far", add_skill(project.parent / "store", "far").parent)
    link(project / ".agents/skills/near", add_skill(project / "tools", "near").parent)
    knowledge = knowledge_at(project)
    assert list(active(project)) == ["near"]
    with pytest.raises(UsageError, match="dcode trust"):
        skill_prompt(knowledge.settings, "far", "")
    Trust(knowledge.settings.paths, project).approve(knowledge.untrusted())
    assert list(active(project)) == ["far", "near"]


def test_each_skipped_skill_has_its_reason_and_hides_no_other(project, own):
    root = project / ".deepagents/skills"
    add_skill(own, "bare", "The sound one.")
    write(root / "bare/SKILL.md", "# No frontmatter")
    write(root / "huge/SKILL.md", "---\ndescription: " + "x" * 5_000_000)
    write(root / "empty/notes.txt", "")
    os.mkfifo(write(root / "pipe/x", "").with_name("SKILL.md"))
    link(root / "dangling", "nowhere")
    link(root / "loop", "loop")
    link(project / ".claude/skills", "skills")
    knowledge = knowledge_at(project)
    reasons = {skill.name: skill.skipped for skill in knowledge.skills() if skill.skipped}
    expected = {"bare": "description", "huge": "no closing", "empty": "no SKILL.md", "pipe": "regular file"}
    expected |= {"dangling": "leads nowhere", "loop": "leads nowhere", "skills": "can't be listed"}
    assert reasons.keys() == expected.keys()
    assert all(expected[name] in reason for name, reason in reasons.items())
    assert active(project) == {"bare": "The sound one."}
    assert knowledge.notices()[3:] == ["Skipped 3 more. See `dcode skills list`."]


def test_long_descriptions_are_shortened_before_any_skill_is_left_out(project, own):
    for number in range(30):
        add_skill(own, f"s{number}", "word " * 400)
    listed = knowledge_at(project).sections()["Skills"]
    assert listed.count("\n- s") == 30 and len(listed) < 12_200


def test_skills_load_from_categories_collections_and_packages(home, project):
    add_skill(project / ".claude/skills/backend", "migrate")
    add_skill(project / ".claude/skills/backend/migrate/examples", "part-of-migrate")
    add_skill(home / ".agents/skills/teampack/skills", "review")
    add_skill(home / ".agents/skills/teampack/node_modules", "foreign")
    link(home / ".agents/skills/teampack/again", ".")
    add_skill(project / ".agents/skills", "test", "The root's.")
    add_skill(project / "packages/web/.agents/skills", "test", "The package's.")
    add_skill(project / "packages/api/.agents/skills", "other")
    (project / "packages/web/src").mkdir()
    found = active(project / "packages/web/src")
    assert sorted(found) == ["migrate", "review", "test"] and found["test"] == "The package's."


def test_starting_a_skill_gives_its_body_folder_and_arguments(project, own):
    file = add_skill(own, "review", body="Check $ARGUMENTS for $HOME.")
    settings = knowledge_at(project).settings
    prompt = skill_prompt(settings, "Review", "the auth module")
    (context,) = prompt.context
    assert prompt.text == "/skill:review the auth module"
    assert "Check the auth module for $HOME." in context and str(file.parent) in context
    assert "description:" not in context
    with pytest.raises(UsageError, match="Did you mean review"):
        skill_prompt(settings, "reveiw", "")


def test_subagents_are_read_from_both_folders(home, project):
    user, shared = home / ".deepagents/agent/agents", project / ".deepagents/agents"
    write(user / "critic/AGENTS.md", "---\ndescription: Mine\n---\nMy prompt")
    write(user / "scout/AGENTS.md", "---\ndescription: Finds: things\nmodel: openai:small\n---\nLook.")
    write(shared / "x/AGENTS.md", "---\nname: critic\ndescription: Ours\nmodel: inherit\n---\nOur prompt")
    write(shared / "vague/AGENTS.md", "No description")
    write(shared / "scripted/AGENTS.md", "---\ndescription: x\nmodel: Replay:steps.json\n---\n")
    knowledge = knowledge_at(project)
    assert [(each.name, each.description, each.model, each.body()) for each in knowledge.subagents()] == [
        ("scout", "Finds: things", "openai:small", "Look."),
        ("critic", "Ours", "", "Our prompt"),
    ]
    scripted, vague = knowledge.notices()
    assert "scripted model" in scripted and "description" in vague


def test_a_skill_in_another_encoding_is_skipped_with_a_reason(project, own):
    (own / "check").mkdir(parents=True)
    (own / "check/SKILL.md").write_bytes("---\ndescription: Prüft alles\n---\nLos.\n".encode("cp1252"))
    (skill,) = knowledge_at(project).skills()
    assert not skill.active and "save it as UTF-8" in skill.status
