import json
import os
import random
import subprocess

import pytest

from benthic.agent.toolbox import compact_schema
from benthic.base.errors import BenthicError
from benthic.tools.files.line_diff import diff
from support.file_conversation import FileConversation


@pytest.fixture
def chat(project):
    return FileConversation(project)


def test_a_new_file_gets_its_folders_and_its_text_as_given(project, chat):
    assert chat.ask("preview", "write_file", file_path="a/b/c", content="x\n")["created"]
    assert not (project / "a").exists()
    assert chat.write("a/b/c", "é\r\nb\n").text == "Created a/b/c (2 lines)."
    assert (project / "a/b/c").read_bytes() == "é\r\nb\n".encode()


def test_paths_may_start_from_home(home, chat):
    chat.write("~/note", "x")
    assert (home / "note").read_text() == "x"


@pytest.mark.parametrize(
    ("before", "after"),
    [
        (b"\xef\xbb\xbfa\r\n", b"\xef\xbb\xbf\xc3\xa9\r\nb\r\n"),
        (b"caf\xe9\n", b"\xe9\nb\n"),
        (b"\xff\xfea\0\r\0\n\0", b"\xff\xfe\xe9\0\r\0\n\0b\0\r\0\n\0"),
        (b"x\ny\nb\r\n", b"\xc3\xa9\nb\r\n"),
        (b"\0\xff", b"\xc3\xa9\nb\n"),
    ],
)
def test_an_overwrite_keeps_mark_encoding_and_line_endings(project, chat, before, after):
    (project / "f").write_bytes(before)
    chat.write("f", "é\nb\n")
    assert (project / "f").read_bytes() == after


@pytest.mark.parametrize("name", ["read_file", "write_file", "edit_file"])
@pytest.mark.parametrize(
    ("path", "message"),
    [
        ("pipe", "not a regular file"),
        ("/dev/null", "not a regular file"),
        (".", "folder"),
        ("a\0b", "valid path"),
    ],
)
def test_what_is_not_a_file_gets_a_clear_error(project, chat, name, path, message):
    os.mkfifo(project / "pipe")
    extra = {"write_file": {"content": "x"}, "edit_file": {"old_string": "a", "new_string": "b"}}.get(
        name, {}
    )
    with pytest.raises(BenthicError, match=message):
        chat.run(name, file_path=path, **extra)


def test_a_failed_edit_makes_no_folders(project, chat):
    with pytest.raises(BenthicError, match="does not exist"):
        chat.edit("new/f", "a", "b")
    assert not (project / "new").exists()


def test_an_overwrite_never_erases_what_another_conversation_added(project, chat):
    (project / "AGENTS.md").write_text("one\n")
    chat.read("AGENTS.md")
    FileConversation(project).edit("AGENTS.md", "one\n", "one\ntwo\n")
    for method in ("preview", "run"):
        with pytest.raises(BenthicError, match="changed since you read it"):
            chat.ask(method, "write_file", file_path="AGENTS.md", content="mine\n")
    assert (project / "AGENTS.md").read_text() == "one\ntwo\n"
    chat.read("AGENTS.md")
    chat.write("AGENTS.md", "mine\n")
    assert (project / "AGENTS.md").read_text() == "mine\n"


def test_a_change_that_keeps_size_and_time_is_noticed_through_a_link(project, chat):
    chat.write("f", "one")
    (project / "link").symlink_to("f")
    status = (project / "f").stat()
    (project / "f").write_text("two")
    os.utime(project / "f", ns=(status.st_atime_ns, status.st_mtime_ns))
    with pytest.raises(BenthicError, match="changed since"):
        chat.write("link", "three")


def test_a_touch_a_deletion_and_our_own_changes_do_not_block_an_overwrite(project, chat):
    chat.write("f", "one")
    chat.edit("f", "one", "two")
    os.utime(project / "f", (1, 1))
    chat.write("f", "three")
    (project / "f").unlink()
    chat.write("f", "four")
    assert (project / "f").read_text() == "four"


def test_an_edit_does_not_pass_off_an_outside_change_as_seen(project, chat):
    chat.write("f", "one\n")
    (project / "f").write_text("one\ntheirs\n")
    assert "other changes" in chat.edit("f", "one", "two").text
    with pytest.raises(BenthicError, match="changed since"):
        chat.write("f", "three\n")


def test_a_changed_file_counts_as_seen_only_when_read_to_its_end(project, chat):
    chat.write("f", "a\nb\nc\n")
    (project / "f").write_text("a\ntheirs\nc\n")
    for offset in (2, 0, 1):
        chat.read("f", offset=offset, limit=1)
        with pytest.raises(BenthicError, match="changed since"):
            chat.write("f", "mine\n")
    chat.read("f", offset=2)
    assert chat.write("f", "mine\n").text.startswith("Overwrote")


def test_a_huge_file_is_not_loaded_to_be_changed(project, chat):
    with open(project / "f", "wb") as stream:
        stream.truncate(2**31)
    with pytest.raises(BenthicError, match="over 50 MB"):
        chat.edit("f", "a", "b")


def test_the_file_tools_cost_little_prompt(chat):
    specs = [
        {"name": tool.name, "description": tool.description, "parameters": compact_schema(tool.arguments)}
        for tool in chat.tools.values()
    ]
    assert len(specs) == 7 and specs[-1]["name"] == "apply_patch"
    assert len(json.dumps(specs[:-1])) <= 3600 and len(json.dumps(specs[-1])) <= 500


def test_git_can_apply_any_diff(tmp_path):
    rng = random.Random(0)
    patch, wanted = "", {}
    for n in range(200):
        words = [f"{k}\n" for k in range(rng.choice([2, 10, 500]))]
        old = rng.choices(words, k=rng.choice([1, 5, 40, 300]))
        new = [line for word in old for line in rng.choices([[word], [], [word, words[0]]], [9, 1, 1])[0]]
        before, after = "".join(old) + rng.choice(["", "end"]), "".join(new) + rng.choice(["", "end"])
        if before != after:
            (tmp_path / str(n)).write_text(before)
            patch += f"--- a/{n}\n+++ b/{n}\n" + diff(str(n), before, after)["diff"]
            wanted[str(n)] = after
    subprocess.run(["git", "apply"], input=patch.encode(), cwd=tmp_path, check=True)
    assert {name: (tmp_path / name).read_text() for name in wanted} == wanted


def test_a_diff_of_two_large_repetitive_files_is_cut_and_says_so():
    rng = random.Random(0)
    before, after = ("".join(rng.choices(["a\n", "b\n"], k=100_000)) for _ in range(2))
    result = diff("f", before, after)
    assert len(result["diff"]) < 110_000
    assert result["diff"].endswith("more changed lines not shown\n")
    assert result["added"] == result["removed"] > 10_000
