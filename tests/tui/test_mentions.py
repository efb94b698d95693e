import os
import random
import re

import pytest
from PIL import Image
from prompt_toolkit.history import InMemoryHistory

from benthic.policy.permissions import Permissions
from benthic.session.mentions import MAX_CHARS, attach_mentions
from benthic.settings.permissions import PermissionRule
from benthic.tui.draft import Draft
from benthic.tui.suggestions import FileIndex, rank
from benthic.workspace.local_files import LocalFiles
from support.dcode import write


def attach(text, project):
    return attach_mentions(text, LocalFiles(project), True, Permissions())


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


@pytest.mark.parametrize("effect", ["deny", "ask"])
def test_a_rule_against_reading_holds_for_mentions(project, effect):
    write(project / "private" / "pay.txt", "salaries")
    Image.new("RGB", (2, 2)).save(project / "private" / "scan.png")
    (project / "link").symlink_to("private/pay.txt")
    rule = PermissionRule(effect, "read", "./private/**", "Read(./private/**)", project / "config.toml")
    text = f"@private/pay.txt:1 @link {project}/private/scan.png"
    attached = attach_mentions(text, LocalFiles(project), True, Permissions([rule], *[str(project)] * 2))
    assert not attached.prompt.context and not attached.prompt.images
    assert ["not attached. The rule Read(./private/**)" in note for note in attached.notes] == [True] * 3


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


@pytest.mark.parametrize("lines", [":2-3", "#L2-3", "#L2-L3", "#L2:3", ":2-3,"])
@pytest.mark.parametrize("name", ['"a b.txt"', r"a\ b.txt"])
def test_only_the_named_lines_are_attached(project, name, lines):
    write(project / "a b.txt", "one\ntwo\nthree\nfour\n")
    attached = attach(f"see @{name}{lines} please", project)
    assert attached.notes == ["a b.txt:2-3 · 2 lines"]
    assert "\n2|two\n3|three\n[" in attached.prompt.context[0] and "one" not in attached.prompt.context[0]


@pytest.mark.parametrize(
    ("text", "note"),
    [
        ("@a.txt:2:7", "a.txt:2 · 1 line"),
        ("@odd:1", "odd:1 · 2 lines"),
        ("@a.txt", "only up to line 1000"),
        ("@a.txt:9000", "The file ends before"),
        ("@a.txt:3-2", "the first comes first"),
        ("@a.txt:0", "count from 1"),
        ("@b.txt:1-2 @src/c", "b.txt:1-2, src/c are not attached. There is no such file."),
        ("@a.txt:2-1900", "1,899 lines"),
        ("@tall.png", "only the top 6 of 11 slices"),
        ("@tall.png:9", "It is an image, which has no lines"),
        ("@book.ipynb", "its cells, up to 50"),
        ("@data.bin", "neither text nor"),
        ("'/no such/shot.png'", "/no such/shot.png is not attached"),
    ],
)
def test_what_is_not_attached_whole_says_so(project, text, note):
    write(project / "a.txt", "line\n" * 2000)
    write(project / "book.ipynb", '{"cells": []}')
    Image.new("1", (100, 16000)).save(project / "tall.png")
    write(project / "odd:1", "a\nb\n")
    write(project / "data.bin", "\0\1\2" * 9)
    assert [note in each for each in attach(text, project).notes] == [True]


def test_a_dropped_image_is_attached_however_the_terminal_writes_it(project):
    rng = random.Random(20)
    for _ in range(25):
        path = project / ("".join(rng.choices("ab '(é&%\u202f", k=6)) + rng.choice([".png", ".JPG"]))
        Image.new("RGB", (2, 2)).save(path)
        escaped, single = re.sub(r"[ '(&]", r"\\\g<0>", str(path)), str(path).replace("'", "'\\''")
        for form in (path, escaped, f"'{single}'", f'"{path}"', path.as_uri(), f'@"{path}"'):
            attached = attach(f"in /etc, what is {form} about?", project)
            assert (len(attached.prompt.images), len(attached.notes)) == (1, 1), form
    assert f"Image {path} " in attach(str(path), project).prompt.context[0]
    assert "can't view" in attach_mentions(str(path), LocalFiles(project), False, Permissions()).notes[0]
    assert attach("https://example.com/a.png, or /etc and then b.png", project).notes == []


def test_a_folded_paste_after_an_image_is_no_command():
    draft = Draft(InMemoryHistory())
    draft.replace("[Image 1: a.png] ")
    draft.paste("/clear\n" * 50)
    assert draft.take().startswith(" [Image 1: a.png] /clear")
