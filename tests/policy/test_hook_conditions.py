from pathlib import Path

import pytest

from benthic.policy.hook_conditions import Fit, HookedCall
from benthic.settings.paths import ProjectContext

NONE, PART, WHOLE = Fit.NONE, Fit.PART, Fit.WHOLE


def fit(condition, tool, spelling="", **given):
    project = ProjectContext(Path("/p/app"), Path("/p"))
    return HookedCall([tool], given, spelling, project, Path("/me")).fit(condition)


@pytest.mark.parametrize(
    ("pattern", "command", "expected"),
    [
        ("git *", "FOO=bar git push", PART),
        ("git *", "npm test && git push", PART),
        ("git *", "git add . && git push", WHOLE),
        ("git *", "git log > ~/.bashrc", PART),
        ("git *", "gitk", NONE),
        ("rm *", "echo $(rm -rf x)", PART),
        ("rm *", "echo `rm -rf x`", PART),
        ("rm *", "echo $(date)", NONE),
        ("rm *", "echo rm x; ls *.py; [ -f a ]; env; A=1", NONE),
        ("rm *", "for f in a b; do if true; then (rm $f) & fi; done", PART),
        ("rm *", "cat <<END\n$(rm x)\nEND", PART),
        ("rm *", "ls | xargs -0 rm", PART),
        ("rm *", "timeout 5 nice /bin/'r'm x", PART),
        ("rm *", "timeout 5 ls", NONE),
        ("rm *", "find . -exec rm {} +", PART),
        ("rm *", "bash -c 'rm x'", PART),
        ("rm *", "sudo rm x", PART),
        ("rm *", "$TOOL x", PART),
        ("rm *", "{rm,x}", PART),
        ("rm *", "case a in a) rm x;; esac", PART),
        ("rm -rf *", "rm -r?  x", PART),
        ("git push *", "echo $(date)", PART),
        ("git push:*", "git push", WHOLE),
        ("git push:*", "git  'push' origin", WHOLE),
        ("git push:*", "git -C lib --no-pager push", PART),
        ("git push:*", "git -C 'my lib' push", PART),
        ("git push:*", "git -C lib status", NONE),
        ("git push:*", "git commit -m 'git push'", NONE),
        ("git push:*", "touch ok.txt", NONE),
        ("npm test", "npm test -- a", NONE),
        ("* --force*", "ls; git push --force-with-lease", PART),
        ("curl * | python", "curl x | python", PART),
        ("run_in_background:true", "ls", PART),
    ],
)
def test_commands(pattern, command, expected):
    assert fit(f"Bash({pattern})", "Bash", command=command) is expected


@pytest.mark.parametrize(
    ("pattern", "path", "expected"),
    [
        ("*.ts", "/p/app/a/b.ts", WHOLE),
        ("*.ts", "/elsewhere/b.ts", PART),
        ("*.ts", "/p/app/B.TS", PART),
        ("*.ts", "/p/app/b.py", NONE),
        ("src/**", "/p/app/src/a/b", WHOLE),
        ("src/**", "/p/app/lib/src/b", NONE),
        ("**/src/**", "/p/app/lib/src/b", WHOLE),
        ("secrets/", "/p/app/lib/secrets/b", WHOLE),
        ("./.env", "/p/app/.env", WHOLE),
        ("./.env", "/p/app/lib/.env", NONE),
        ("/docs/*", "/p/docs/a", WHOLE),
        ("~/.ssh/**", "/me/.ssh/id", WHOLE),
        ("//etc/**", "/etc/hosts", WHOLE),
        ("../docs/*", "/p/docs/a", PART),
    ],
)
def test_files(pattern, path, expected):
    assert fit(f"Edit({pattern})", "Write", file_path=path) is expected


def test_a_link_is_known_by_both_its_names():
    assert fit("Read(.env)", "Read", ".env", file_path="/p/app/values.txt") is PART


def test_other_tools():
    assert fit("Bash(rm *)", "Write", file_path="/p/rm x") is NONE
    assert fit("Read(.env)", "Grep", pattern="KEY") is PART
    assert fit("WebFetch(domain:example.com)", "WebFetch", url="https://EXAMPLE.com./a") is WHOLE
    assert fit("WebFetch(domain:example.com)", "WebFetch", url="https://example.org") is NONE
    assert fit("Task(reviewer)", "Task", subagent_type="scout") is NONE
    assert fit("mcp__db", "mcp__db__drop") is fit("mcp__db__*", "mcp__db__drop") is WHOLE
    assert fit("mcp__db", "mcp__dbx__drop") is NONE


@pytest.mark.parametrize("condition", ["Bash(rm *", "Bash(rm *) || Bash(mv *)", "Bash(rm *)|Edit(*.ts)"])
def test_a_rule_that_cannot_be_read_spares_no_call(condition):
    assert fit(condition, "Bash", command="ls") is PART
