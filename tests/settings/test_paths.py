from benthic.settings.paths import ProjectContext


def test_a_tilde_that_names_no_user_is_part_of_the_name(project, home, monkeypatch):
    monkeypatch.chdir(project)
    assert ProjectContext.from_user_cwd("~drafts").user_cwd == project / "~drafts"
    assert ProjectContext(project).resolve_user_path("~notes.md") == project / "~notes.md"
    assert ProjectContext(project).resolve_user_path("~/notes.md") == home / "notes.md"
