import re
import shlex

import pytest
from PIL import Image

from benthic.base.errors import UsageError
from benthic.cli.arguments import build_parser, parse_arguments
from support.dcode import write
from support.model_server import Call
from support.repository import commit, git


def parse(line):
    return parse_arguments(build_parser(), shlex.split(line))


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("'fix the bug'", "fix the bug"),
        ("-y -M gpt-5.2 'undo the change' --mode auto", "undo the change"),
        ("'fix it' -r", "fix it"),
        ("-w 'fix it'", "fix it"),
        ("'- a list'", "- a list"),
        ("修复错误", "修复错误"),
        ("/review", "/review"),
        ("-- hello", "hello"),
        ("-a list threads list -n 3", None),
    ],
)
def test_a_message_is_told_from_a_command(line, message):
    assert parse(line).message == message


@pytest.mark.parametrize(
    ("line", "error"),
    [
        ("thread list", "no command 'thread' (did you mean threads?)"),
        ("docter", "did you mean doctor?"),
        ("resume", "did you mean -r?"),
        ("hello", "pass it to -m"),
        ("fix the bug", "put all of it in quotes"),
        ("''", "no command ''"),
        ("/tmp", "pass it to -C"),
        ("-p hi", "no option -p (did you mean -n?)"),
        ("'fix it' --modell x", "no option --modell (did you mean --model?)"),
        ("--frob ../a", "no option --frob."),
        ("'fix it' now", "'now' was left over"),
        ("-n fix it", "'it' was left over"),
        ("'fix it' -n 'or this'", "'fix it' was left over"),
        ("-C nowhere", "no folder 'nowhere'"),
        ("-i nowhere.png", "no file 'nowhere.png'"),
        ("--add-dir /tmp --sandbox docker", "pass only one"),
        ("-w x -r abc", "leave out --worktree"),
        ("-w x undo", "leave it out with `undo`"),
        ("--acp -w", "leave out --worktree"),
        ("--acp --until true", "leave out --until"),
        ("--acp --output-schema a.json", "leave out --output-schema"),
        ("--acp --keep-jobs", "leave out --keep-jobs"),
    ],
)
def test_a_usage_error_blames_the_right_word(line, error):
    with pytest.raises(UsageError) as raised:
        parse(line)
    assert error in str(raised.value)


def test_a_headless_job_elsewhere_with_an_image_in_a_worktree(dcode, server, project, tmp_path):
    commit(project, **{"src/a_txt": "one"})
    Image.new("RGB", (8, 8)).save(tmp_path / "shot.png")
    server.script("Seen.", Call("write_file", file_path="b.txt", content="new"), "Done.")
    done = dcode("-C", "project/src", "-i", "shot.png", "-w", "side", "-n", "look", cwd=tmp_path)
    worktree = project.with_name("project.worktrees") / "side"
    assert server.requests[0].images == ["image/png"] and f"{worktree}/src" in server.requests[0].system
    assert "Removed the worktree" in done.stderr and not worktree.exists()

    done = dcode("-r", "look", "-n", "write")
    assert "Kept the worktree" in done.stderr
    assert (worktree / "src" / "b.txt").exists() and git(project, "status", "--short") == ""
    assert "not a PNG" in dcode("-i", write(project / "a.png", "text"), "-n", "look", code=2).stderr


def test_a_headless_prompt_attaches_what_it_mentions_but_piped_text_does_not(dcode, server, project, home):
    for name in ("src/x.py", "piped.txt", "asked.txt", ".env"):
        write(project / name, f"first of {name}\nsecond of {name}\n")
    for name in ("given.png", "named.png", "plain.png"):
        Image.new("RGB", (8, 8)).save(project / name)
    write(home / ".deepagents/config.toml", '[permissions]\nask = ["Read(asked.txt)"]\n')
    server.script("Seen.")
    prompt = f"explain @src/x.py:2, @.env @asked.txt @gone.py @named.png and {project}/plain.png"
    done = dcode("-q", "-i", "given.png", "-n", prompt, piped="see @piped.txt")
    [sent] = server.requests[0].user_texts
    assert re.findall(r"\w+ of [\w./]+\.\w+|of \.env", sent) == ["second of src/x.py"]
    assert sent.endswith(f"see @piped.txt\n\n{prompt}") and len(server.requests[0].images) == 2
    assert re.findall(r"note: (\S+) is not attached", done.stderr) == [".env", "asked.txt", "gone.py"]
    assert done.stdout == "Seen.\n"
