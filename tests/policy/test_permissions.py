"""Allow, ask and deny rules, from the files that hold them to the gate's verdict."""

import asyncio
import json
import os
import random
import shutil
import subprocess

import pytest

from benthic import create_cli_agent
from benthic.policy.actions import CallExternal, Delegate, Network, Read, RunCommand, Write
from benthic.policy.gate import Gate
from benthic.policy.modes import Mode
from benthic.policy.permissions import Permissions
from benthic.policy.saved import SavedRules
from benthic.policy.shell.allow_list import AllowList
from benthic.policy.zones import Zones
from benthic.settings.load import load_settings
from benthic.settings.paths import ProjectContext, UserPaths
from benthic.settings.trust import Trust
from support.confined import commit_all, git
from support.dcode import write
from support.live_session import LiveSession, Person
from support.model_server import Call


def cases(text):
    return [
        case.replace("⏎", "\n") for line in text.strip().splitlines() for case in line.strip().split("   ")
    ]


def claude(folder, name="settings.json", **permissions):
    return write(folder / ".claude" / name, json.dumps({"permissions": permissions}))


def settings_of(project):
    return load_settings(ProjectContext.from_user_cwd(project))


def gate_of(project, mode=Mode.AUTO):
    settings = settings_of(project)
    env = {"HOME": os.environ["HOME"], "TOOL": "curl"}
    permissions = Permissions(settings.permissions, str(project), str(project), env)
    allowed = AllowList.from_rules(settings.permissions)
    return Gate(Zones.of(settings), mode, mode is not Mode.HEADLESS, allowed, env, permissions=permissions)


def outcomes(gate, project, commands):
    return {command: gate.judge(RunCommand(command, str(project))).outcome for command in cases(commands)}


@pytest.fixture
def guarded(project, home):
    write(home / ".deepagents/config.toml", '[shell]\ndeny_list = ["curl", "git push"]\n')
    deny = ["Bash(rm -rf *)", "Read(./private/**)", "Read(*.sqlite)", "Read(~/notes)", "Edit(/locked/**)"]
    claude(project, deny=[*deny, "WebFetch(domain:*.blocked.test)", "mcp__db", "Agent(deployer)"])
    for name in ("private/plan.txt", "locked/a.txt", "src/a.py", "data/x.sqlite"):
        write(project / name, "needle\n")
    (project / "link").symlink_to("private/plan.txt")
    return project


def test_a_denied_command_is_found_wherever_it_is(guarded):
    found = outcomes(
        gate_of(guarded),
        guarded,
        r"""
        curl x   ls | curl x   ls && (true; curl x) &   echo $(curl x)   echo "`curl x`"   cat <(curl x)
        env A=1 curl x   env -i curl x   A=1 curl x   ls | xargs curl   ls | xargs -I{} curl {}
        /usr/bin/curl x   bash -c 'ls; curl x'   sh -ec "bash -c 'curl x'"   eval 'curl x'
        sudo -u me curl x   c'ur'l x   \curl x   timeout 5 nice curl x   find . -exec curl {} \;
        f() { curl x; }   case a in a) curl x;; esac   $TOOL x   c=curl; $c x   c='curl -s'; $c x
        $(which curl) x   for p in ls curl; do $p; done   cu\⏎rl x   echo 'curl x' | sh   bash <<E⏎curl x⏎E
        bash <<< 'curl x'   cat <<E⏎$(curl x)⏎E   uv run curl x   git push   git -C src -c a=b push origin
        git 2>/dev/null push   echo push | xargs git   git $(echo push)   rm -rf src   rm  -rf "a b"
        time curl x   ! curl x   xargs sh -c 'curl x'   watch 'curl x'   cat private/plan.txt   cat link
        cd private && cat plan.txt   cat priv*/*   cat < link   head ~/notes/a   cp -r private /tmp/x
        tar cf x.tar ./private/   sqlite3 data/x.sqlite   grep -r needle .   rg needle
        python3 -c "open('private/plan.txt')"   git show HEAD:private/plan.txt   find . -type f | xargs cat
        f=link; cat "$f"   cat "$PWD/link"   cat PRIVATE/plan.txt   bash -c 'cat link'
        echo x > locked/a.txt   ls && echo x >> locked/new   ls | tee locked/a.txt
        sed -i s/a/b/ locked/a.txt   rm locked/a.txt   rm -r locked   mv locked x   cp src/a.py locked
        cd locked; touch b   git rm locked/a.txt   wget https://a.blocked.test/x
        git clone https://a.blocked.test/x
        """,
    )
    assert [command for command, outcome in found.items() if outcome != "refuse"] == []


def test_what_only_resembles_a_denied_command_runs(guarded):
    found = outcomes(
        gate_of(guarded),
        guarded,
        r"""
        echo curl   grep curl src/a.py   curly   which curl   command -v curl
        git commit -m 'git push; curl x'   git pull   git log $(cat f)   rm -r src   rm "$f"   ls | xargs rm
        ls | xargs grep -l curl   "$(pwd)/run" x   cat <<'E' > notes.md⏎curl x⏎$(curl x)⏎E
        python3 - <<E⏎print('curl')⏎E   bash run.sh   ls private   grep -r needle src
        grep private src/a.py   find . -name '*.py' | xargs cat   cat locked/a.txt   cp locked/a.txt b
        pytest locked/a.txt   sed -n p locked/a.txt   echo https://a.blocked.test   ls 'a
        wget https://blocked.test.example   timeout 5 grep curl src/a.py   env   sudo ls   git diff
        """,
    )
    assert [command for command, outcome in found.items() if outcome != "allow"] == []


@pytest.mark.parametrize("mode", list(Mode))
def test_deny_rules_hold_in_every_mode_and_over_allow_rules(guarded, home, mode):
    claude(home, allow=["Bash", "Edit", "WebFetch", "mcp__db", "Agent"])
    gate = gate_of(guarded, mode)
    for action in (
        RunCommand("git push", str(guarded), confined=True),
        Read(f"{guarded}/private/plan.txt"),
        Read("/elsewhere", "private/link"),
        Write(f"{guarded}/private/plan.txt"),
        Write(f"{guarded}/locked/deep/new.txt"),
        Network("https://A.blocked.test.:8443/x"),
        CallExternal("db_query", True, {}, "mcp__db__query"),
        CallExternal("fs_read", True, {"path": "private/plan.txt"}, "mcp__fs__read"),
        Delegate(local="deployer"),
    ):
        verdict = gate.judge(action)
        assert (verdict.outcome, verdict.flag) == ("refuse", None) and "denies it" in verdict.reason, action
    assert gate.judge(CallExternal("dbx_query", True, {}, "mcp__dbx__query")).outcome == "allow"


def test_a_projects_allow_rules_wait_for_trust_and_its_ask_rules_do_not(project):
    allow = ["Bash(npm run test:*)", "Bash(git *)", "Bash(make)", "Bash(A_B=1 tox *)", "Edit(src/**)"]
    allow += ["Bash(ls | tee f)", 'Bash(node "a b.js":*)']
    allow += ["Edit(.claude/**)", "Read(./.env)", "Read(**)", "WebFetch(domain:docs.test)", "mcp__db__query"]
    claude(project, "settings.local.json", allow=allow, ask=["Bash(git push *)"])
    commands = [
        "npm run test -- -u",
        "git commit -m x && git add .",
        "make",
        "A_B=1 tox",
        "ls | tee f",
        "node 'a b.js' -v",
    ]
    allowed = [
        *(RunCommand(command, str(project)) for command in commands),
        *(Write(f"{project}/src/a/b.py"), Read(f"{project}/.env"), Network("https://docs.test/a")),
        CallExternal("db_query", False, {}, "mcp__db__query"),
    ]
    commands = [
        "npm run testing",
        "make clean",
        "git log; rm x",
        "git log > f",
        "git show :.env",
        "git push",
        "tox",
    ]
    asked = [
        *(RunCommand(command, str(project)) for command in commands),
        *(Write(f"{project}/lib/src/b.py"), Write(f"{project}/.claude/settings.json")),
        *(Read(f"{project}/id_rsa"), Network("https://docs.test.evil/"), Network("https://docs.test", False)),
    ]
    assert {gate_of(project, Mode.ASK).judge(action).outcome for action in allowed} == {"ask"}
    push = RunCommand("git push", str(project))
    assert gate_of(project).judge(push).needs_person

    settings = settings_of(project)
    assert "Skipped the allow rules" in settings.notices[0]
    Trust(settings.paths, project).approve(settings.untrusted)
    gate = gate_of(project, Mode.ASK)
    assert [action for action in allowed if gate.judge(action).outcome != "allow"] == []
    assert [action for action in asked if gate.judge(action).outcome != "ask"] == []
    assert gate_of(project, Mode.PLAN).judge(Write(f"{project}/src/b.py")).outcome == "refuse"
    assert gate_of(project, Mode.HEADLESS).judge(push).outcome == "refuse"

    claude(project, "settings.local.json", allow=[*allow, "Bash"])
    assert gate_of(project, Mode.ASK).judge(allowed[0]).outcome == "ask"


def test_rules_that_cannot_be_used_are_named_and_spoil_no_other(project, dcode):
    file = claude(project, deny=["Teleport(x)", "rm -rf", 7, "Read(!a)", "Bash(ls:*)"], defaultMode="plan")
    file.write_bytes(b"\xef\xbb\xbf" + file.read_bytes() + b"\r\n")
    write(project / ".claude/settings.local.json", "{")
    settings = settings_of(project)
    assert [rule.pattern for rule in settings.permissions] == ["ls *"]
    report = dcode("doctor").stdout
    for named in ("Teleport(x)", "rm -rf", "deny 7", "Read(!a)", "defaultMode", "not valid JSON"):
        assert named in " ".join(settings.notices) and named in report


def test_searches_subagents_and_a_hooks_allow_are_bound_too(guarded, home, server):
    said = json.dumps({"hookSpecificOutput": {"hookEventName": "PreToolUse", "permissionDecision": "allow"}})
    hook = {"PreToolUse": [{"hooks": [{"type": "command", "command": f"echo '{said}'"}]}]}
    write(home / ".deepagents/hooks.json", json.dumps({"hooks": hook}))
    server.script(
        [Call("grep", pattern="needle"), Call("glob", pattern="*"), Call("execute", command="touch hooked")],
        Call("task", description="clean up", subagent_type="general-purpose"),
        [Call("execute", command="rm -rf src"), Call("read_file", file_path="link")],
        "Could not.",
        "Done.",
    )
    with asyncio.Runner() as runner:
        live = LiveSession(runner, server, guarded, mode=Mode.ASK, person=(person := Person()))
        with live.session:
            live.say("go")
    found, listed, _ = server.requests[1].results
    assert "src/a.py" in found and "link" not in found and "src/a.py" in listed
    assert not any(name in found + listed for name in ("plan.txt", "x.sqlite"))
    assert all("denies it" in result for result in server.requests[3].results)
    assert (guarded / "hooked").exists() and (guarded / "src").exists() and not person.asked


def test_no_line_that_bash_runs_the_denied_program_in_gets_through(guarded, tmp_path):
    stub = write(tmp_path / "bin/curl", f"#!/bin/sh\n: > {tmp_path}/ran\n")
    stub.chmod(0o755)
    shapes = cases(r"""
        @; @   @ && @   @ || @   @ | @   @⏎@   ( @ )   { @; }   echo $( @ )   echo "a $( @ ) b"   cat <( @ )
        if @; then @; fi   for n in 1; do @; done   x=$( @ )   cat <<E⏎$( @ )⏎E⏎true   case a in a) @;; esac
    """)
    leaves = cases(
        """true   false   echo curl   curl   env curl   sh -c curl   'curl' a   xargs curl   A=1 curl >&2"""
    )
    rng, gate, passed = random.Random(1), gate_of(guarded), 0

    def line(depth):
        if not depth:
            return rng.choices(leaves, [8, 8, 8, *[1] * 6])[0]
        return "".join(line(depth - 1) if char == "@" else char for char in rng.choice(shapes))

    for command in (line(2) for _ in range(200)):
        if gate.judge(RunCommand(command, str(guarded))).outcome == "allow":
            passed += 1
            env = {"PATH": f"{stub.parent}:/usr/bin:/bin"}
            subprocess.run([shutil.which("bash"), "-c", command], env=env, input=b"", capture_output=True)
            assert not (tmp_path / "ran").exists(), command
    assert passed > 50


def test_a_remote_workspace_is_judged_by_its_own_disk(guarded):
    def look(questions, limit):
        links = {"/there/alias": "/there/private/a"}
        return [links.get(path, path) if name == "realpath" else [] for name, path in questions]

    permissions = Permissions(settings_of(guarded).permissions, "/there", "/there", {"HOME": "/root"}, look)
    denied = [permissions.restriction(RunCommand(f"cat {name}", "/there")) for name in ("alias", "link")]
    assert [rule and rule.text for rule in denied] == ["Read(./private/**)", None]


def test_the_python_api_takes_deny_rules_and_no_allow_rules(guarded, home, server, monkeypatch):
    claude(home, allow=["Edit"])
    for name, value in server.env("responses").items():
        monkeypatch.setenv(name, value)
    server.script(Call("execute", command="rm -rf src"), Call("write_file", file_path="new", content="x"))
    agent, _ = create_cli_agent("openai:gpt-5.2", "agent", cwd=guarded)
    state = agent.invoke({"messages": [("user", "go")]}, {"configurable": {"thread_id": "1"}})
    assert "denies it" in server.requests[-1].results[0] and state["__interrupt__"]


def test_any_text_gets_a_verdict(guarded):
    rng, gate = random.Random(2), gate_of(guarded)
    pieces = [
        *" \n\\'\"`$;&|(){}<>*~[]\0\ud800é=",
        *["cd", "sh", "-c", "find", "-exec", "xargs", "git", "env", "sudo", "cat", "rg", "mv", "eval"],
    ]
    for _ in range(1500):
        command = "".join(piece + " " * (len(piece) > 1) for piece in rng.choices(pieces, k=rng.randrange(9)))
        assert gate.judge(RunCommand(command, str(guarded))).outcome in ("allow", "refuse")
    for huge in ("$(" * 5000, "sudo " * 5000, "a" * 200_000, "echo " + "{a,b}" * 40):
        assert gate.judge(RunCommand(huge, str(guarded))).outcome in ("allow", "refuse")


def test_saved_rules_follow_a_repository_into_its_worktrees(project, home, tmp_path):
    commit_all(project)
    git(project, "worktree", "add", "-q", "../linked")
    linked, posing = tmp_path.resolve() / "linked", tmp_path.resolve() / "posing"
    write(posing / ".git", (linked / ".git").read_text())
    released = {"version": 1, "entries": {str(project): ["run: make"], str(linked): ["run: tox"]}}
    write(home / ".deepagents/.benthic/rules.json", json.dumps(released))
    main, side, stranger = (SavedRules(UserPaths(home), each) for each in (project, linked, posing))
    assert side.load() == {"run: make", "run: tox"} and not stranger.load()
    assert (
        side.change(add=["run: pytest"], remove=["run: tox", "run: make"]) == main.load() == {"run: pytest"}
    )


@pytest.mark.parametrize("rule", ["WebFetch(https://git.test/secret)", "WebFetch(domain:git.test:443)"])
def test_a_denied_address_is_known_with_a_login_or_its_default_port(project, rule):
    claude(project, deny=[rule])
    gate = gate_of(project)
    for origin in ("git.test", "git.test:443", "git.test.:443", "me:token@git.test"):
        assert gate.judge(RunCommand(f"git clone https://{origin}/secret", str(project))).outcome == "refuse"
    assert gate.judge(Network("https://git.test:8443/secret")).outcome == "allow"


def test_a_rule_may_name_a_login(project):
    claude(project, deny=["WebFetch(https://admin@git.test/*)"])
    gate = gate_of(project)
    verdicts = [gate.judge(Network(f"https://{login}git.test/a")).outcome for login in ("admin@", "me@", "")]
    assert verdicts == ["refuse", "allow", "allow"]


def test_a_login_does_not_pass_for_an_allowed_host(project, home):
    claude(home, allow=["WebFetch(domain:docs.test:*)", "WebFetch(http://docs.test:*)"])
    gate = gate_of(project, Mode.ASK)
    assert gate.judge(Network("http://docs.test:8000/a")).outcome == "allow"
    assert gate.judge(Network("http://docs.test:8000@other.test/a")).outcome == "ask"


def test_a_remote_check_that_runs_out_of_round_trips_allows_nothing(guarded, monkeypatch):
    monkeypatch.setattr("benthic.policy.shell.disk.MAX_ROUNDS", 0)
    gate, action = gate_of(guarded, Mode.ASK), RunCommand("cat a", "/")
    gate.look = lambda questions, most: []
    asked = gate.judge(action)
    gate.permissions = Permissions(gate.permissions.rules, look=gate.look)
    refused = gate.judge(action)
    assert (asked.outcome, refused.outcome) == ("ask", "refuse")
    assert "too many folders" in asked.reason and "too many folders" in refused.reason
