import os

import pytest

from benthic.session.mentions import MAX_CHARS, attach_mentions
from benthic.tui.suggestions import FileIndex, rank
from benthic.workspace.local_files import LocalFiles
from support.dcode import write


def attach(text, project):
    return attach_mentions(text, LocalFiles(project), accepts_images=True)


@pytest.mark.parametrize("text", ['@"a b.txt"', r"see @a\ b.txt.", "(@c.txt)", "@c.txt, @c.txt?"])
def test_a_mention_is_found_as_people_write_it(project, text):
    write(project / "a b.txt", "\ufeffinside\r\n")
    write(project / "c.txt", "inside\n")
    prompt = attach(text, project).prompt
    assert prompt.text == text
    assert ["1|inside\n" in part for part in prompt.context] == [True]


def test_other_uses_of_the_sign_are_just_text(project):
    write(project / "c.txt", "inside")
    attached = attach(f"me@c.txt @cache @ @\0 @{'x' * 5000} @~nobody-at-all/x", project)
    assert (attached.prompt.context, attached.notes) == ([], [])


def test_secrets_and_pipes_are_neither_offered_nor_attached(project):
    write(project / ".env", "KEY=hunter2")
    write(project / "env.py", "")
    (project / "link").symlink_to(".env")
    os.mkfifo(project / "pipe")
    attached = attach("@.env @link @pipe", project)
    assert not attached.prompt.context
    assert ["not attached" in note for note in attached.notes] == [True] * 3
    assert FileIndex(LocalFiles(project)).search("env") == ["env.py"]


def test_what_is_attached_is_bounded(project):
    for number in range(6):
        write(project / f"{number}.txt", ("x" * 99 + "\n") * 5000)
    attached = attach(" ".join(f"@{number}.txt" for number in range(6)), project)
    assert 0 < sum(map(len, attached.prompt.context)) < MAX_CHARS + 1000
    assert "not attached" in attached.notes[-1]


def test_a_folder_is_attached_as_its_listing(project):
    write(project / "src" / "deep" / "a.py", "")
    assert "deep/" in attach("@src", project).prompt.context[0]


def test_names_outrank_folders_and_scattered_letters():
    paths = ["m/a/i/n.py", "main/x.py", "my_brain.py", "domain.py", "src/main.py", "other.py", "a]^-\\.py"]
    found = [paths[number] for number in rank("main", paths, 10)]
    assert found == ["src/main.py", "domain.py", "main/x.py", "my_brain.py", "m/a/i/n.py"]
    assert rank("]^-\\", paths, 10) == [6]
