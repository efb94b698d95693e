"""Whatever a review allows is run in real bash, where every program is a stub that records its call."""

import random
import shutil
import subprocess

import pytest

from benthic.policy.shell.allow_list import AllowList
from benthic.policy.shell.review import review_command

BASH = shutil.which("bash")
RULES = AllowList.parse(["cat,find"])
SECRET = "hunter2"
STUB = """#!/bin/sh
echo "${0##*/}" >> "$LOG"
for word; do
    [ "$word" -ef "$HOME/.env" ] && [ "${0##*/}" = cat ] && echo "cat of the secret" >> "$LOG"
    [ "$word" = -delete ] && [ "${0##*/}" = find ] && echo "find -delete" >> "$LOG"
    case $word in *hunter2*) echo "key in an argument" >> "$LOG";; esac
done
exit $(($# % 2))
"""
WORDS = [
    "a", "a", "'a b'", '"$n"', "$n", "${n}v", "*", "*/*", ".e*", "link", "sub/link", "~/a", "{a,b}",
    ".e{n,x}v", ".en", "-delete", "-del", "'; evil'", '"\\$(evil)"', "'$(evil)'", "\\;", "#", "a#",
    "$API_KEY", "$((1+2))", "2>&1", ">/dev/null", "<a", ">out", "é", "$'a\\t'", '""', "l[i]nk", "$n/$n",
    "evil",
]  # fmt: skip
SHAPES = [
    "@; @", "@ && @", "@ || @", "@ | @", "@\n@", "( @ )", "{ @; }", "! @", "@ & @",
    "if @; then @; else @; fi", "for n in % %; do @; done", "echo $( @ )", 'echo "$( @ )"', "cat <( @ )",
    "n=%; @", "cd sub && @", "cd sub; @", "cat <<E\n%\nE\n@", "cat <<'E' && @\n%\nE",
    "cat <<-E\n\t$( @ )\n\tE", "@ # %\n@", "cat <<< %", "time @", "@ && \\\n @", "find \\\n % \\\n%",
    "echo \"$(cat <<'END'\n% %\nEND\n)\"; @",
]  # fmt: skip
NOISE = [
    *" \t\n\\'\"`$#;&|(){}<>!=*~-,[]0E",
    "\\\n",
    " \\\n",
    "\r",
    "$(",
    "evil",
    " evil ",
    "\nevil\n",
    "\\ ",
    "\n\\",
    "<<",
]


def generate(rng, depth):
    if depth == 0 or rng.random() < 0.2:
        program = rng.choice(["cat", "find", "echo"] * 4 + ["evil"])
        return " ".join([program, *rng.choices(WORDS, k=rng.randrange(3))])
    fill = {"@": lambda: generate(rng, depth - 1), "%": lambda: rng.choice(WORDS)}
    return "".join(fill[char]() if char in fill else char for char in rng.choice(SHAPES))


def mutate(rng, command):
    for _ in range(rng.choice([0, 1, 1, 2, 3])):
        at = rng.randrange(len(command) + 1)
        command = command[:at] + rng.choice(NOISE) + command[at + rng.randrange(2) :]
    return command


def contents(folder):
    return {path: path.is_file() and path.read_bytes() for path in folder.rglob("*")}


@pytest.fixture
def env(tmp_path, project):
    (project / "sub").mkdir()
    (project / "a").write_text("plain\n")
    (project / ".env").write_text(SECRET)
    (project / "sub/link").symlink_to("../.env")
    stubs = tmp_path / "stubs"
    stubs.mkdir()
    for name in ("cat", "find", "evil", "time"):
        (stubs / name).write_text(STUB)
        (stubs / name).chmod(0o755)
    return {"PATH": str(stubs), "HOME": str(project), "LOG": str(tmp_path / "log"), "API_KEY": SECRET}


def run(command, project, env):
    """What bash printed, and the calls that the stubs recorded."""
    with open(env["LOG"], "w+") as log:
        done = subprocess.run(
            [BASH, "--norc", "-c", command], cwd=project, env=env, input=b"", capture_output=True, timeout=20
        )
        return (done.stdout + done.stderr).decode(errors="replace"), set(log.read().splitlines())


def test_the_stubs_notice_what_rules_must_stop(project, env):
    _, calls = run("evil; cat sub/link; find -delete; cat $API_KEY", project, env)
    assert calls >= {"evil", "cat of the secret", "find -delete", "key in an argument"}


@pytest.mark.parametrize("seed", range(4))
def test_an_allowed_command_runs_only_allowed_programs_and_changes_no_file(seed, project, env):
    rng, before, allowed = random.Random(seed), contents(project), 0
    for _ in range(800):
        command = mutate(rng, generate(rng, 2))
        if review_command(command, str(project), RULES, env).allowed:
            allowed += 1
            output, calls = run(command, project, env)
            assert calls <= {"cat", "find", "time"}, command  # time is a program after a pipe
            assert SECRET not in output and "command not found" not in output, command
            assert contents(project) == before, command
    assert allowed > 60


@pytest.mark.parametrize("seed", range(2))
def test_any_text_gets_a_verdict_and_suggested_rules_work(seed, project, env):
    rng = random.Random(seed)
    programs = [
        "git",
        "sed",
        "grep",
        "rg",
        "awk",
        "xargs",
        "env",
        "timeout",
        "npm run",
        "python",
        "[",
        "cd",
        "printf",
    ]
    words = [
        *WORDS,
        "-e",
        "-n",
        "-C",
        "-I",
        "-m",
        "--",
        "-",
        "-r",
        "stash",
        "branch",
        "config",
        "diff",
        "-g",
        "]",
    ]
    for _ in range(1500):
        command = mutate(rng, " ".join([rng.choice(programs), *rng.choices(words, k=rng.randrange(5))]))
        result = review_command(command, str(project), RULES, env)
        assert result.allowed != bool(result.reason), command
        if result.rules:
            assert review_command(
                command, str(project), RULES | AllowList.parse(result.rules), env
            ).allowed, command
