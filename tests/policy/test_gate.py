import json

import pytest

from benthic.policy.actions import Delegate, Harmless, Network, Read, RunCommand, Write
from benthic.policy.gate import Gate
from benthic.policy.modes import Mode
from benthic.policy.shell.allow_list import AllowList
from benthic.policy.zones import Zones
from benthic.settings.load import load_settings
from benthic.settings.paths import ProjectContext
from support.dcode import write


def make_gate(project, mode):
    settings = load_settings(ProjectContext.from_user_cwd(project))
    return Gate(Zones.of(settings), mode, mode is not Mode.HEADLESS, AllowList.parse(["make"]), {})


@pytest.mark.parametrize(
    ("kind", "target", "expected"),
    [  # in ask, headless, plan, confined and auto mode
        (Harmless, None, "allow allow allow allow allow"),
        (Read, "/etc/hosts", "allow allow allow allow allow"),
        (Read, "{project}/.env.example", "allow allow allow allow allow"),
        (Read, "{project}/.venv/certifi/cacert.pem", "allow allow allow allow allow"),
        (Read, "{project}/.env", "ask refuse ask ask allow"),
        (Read, "{home}/.ssh/id_ed25519", "ask refuse ask ask allow"),
        (Write, "{home}/.deepagents/agent/memories/api.md", "allow allow refuse allow allow"),
        (Write, "{home}/.deepagents/agent/AGENTS.md", "allow refuse refuse allow allow"),
        (Write, "{home}/.deepagents/other/memories/api.md", "ask refuse refuse ask allow"),
        (Write, "{project}/src/a.py", "ask allow refuse allow allow"),
        (Write, "{project}-sibling/a.py", "ask refuse refuse ask allow"),
        (Write, "{project}/.env", "ask refuse refuse ask allow"),
        (Write, "{project}/vendor/.GIT/hooks/pre-commit", "ask refuse refuse ask allow"),
        (Write, "{project}/.deepagents/hooks.json", "ask refuse refuse ask allow"),
        (RunCommand, "make test", "allow allow refuse allow allow"),
        (RunCommand, "ls", "ask refuse allow ask allow"),
        (RunCommand, "make; rm x", "ask refuse refuse ask allow"),
        (RunCommand, "make '", "ask refuse refuse ask allow"),
        (Network, "https://example.com", "ask refuse ask ask allow"),
        (Delegate, None, "ask allow allow allow allow"),
        (Delegate, "remote", "ask allow ask ask allow"),
    ],
)
def test_each_mode_judges_each_kind_of_action(project, home, kind, target, expected):
    args = [target.format(project=project, home=home)] if target else []
    action = kind(*args, str(project)) if kind is RunCommand else kind(*args)
    modes = (Mode.ASK, Mode.HEADLESS, Mode.PLAN, Mode.CONFINED, Mode.AUTO)
    assert [make_gate(project, mode).judge(action).outcome for mode in modes] == expected.split()


def test_config_behind_a_link_is_still_config(project):
    (project / ".mcp.json").symlink_to("servers.json")
    assert make_gate(project, Mode.HEADLESS).judge(Write(f"{project}/servers.json")).outcome == "refuse"


@pytest.mark.parametrize("name", [".bashrc", ".config/fish/config.fish", ".deepagents/config.toml"])
def test_starting_in_the_home_folder_does_not_open_its_config(home, name):
    assert make_gate(home, Mode.HEADLESS).judge(Write(f"{home}/{name}")).outcome == "refuse"


def test_a_saved_rule_allows_the_like_and_no_more(project):
    gate = make_gate(project, Mode.ASK)
    cases = [
        (
            RunCommand("git push", "/"),
            RunCommand("git push origin", "/"),
            RunCommand("git reset --hard", "/"),
        ),
        (Write(f"{project}/a"), Write(f"{project}/b"), Write(f"{project}/.git/config")),
        (
            Network("https://a.example/x"),
            Network("https://A.example/y"),
            Network("https://a.example@b.example"),
        ),
    ]
    for asked, alike, different in cases:
        gate.saved_rules = frozenset(gate.judge(asked).rules)
        assert (gate.judge(alike).outcome, gate.judge(different).outcome) == ("allow", "ask")


def test_a_confined_command_is_unasked_only_in_confined_mode(project):
    action = RunCommand("rm x", str(project), confined=True)
    outcomes = [
        make_gate(project, mode).judge(action).outcome for mode in (Mode.CONFINED, Mode.ASK, Mode.PLAN)
    ]
    assert outcomes == ["allow", "ask", "refuse"]


def test_leaving_the_sandbox_is_asked_about_whatever_the_rules_allow(project):
    gate = make_gate(project, Mode.CONFINED)
    gate.allow_list, gate.saved_rules = AllowList.parse(["all"]), frozenset(["run: make"])
    action = RunCommand("make", str(project), why_outside="needs\n\x1b[2Jthe network")
    verdict = gate.judge(action)
    assert (verdict.outcome, verdict.rules) == ("ask", ())
    assert "outside the sandbox" in verdict.reason and r"needs \x1b[2Jthe network" in verdict.reason
    gate.attended = False
    assert (gate.judge(action).outcome, gate.judge(action).flag) == ("refuse", "--mode auto")


def test_without_a_sandbox_saved_rules_do_not_stand_in_for_it(project):
    gate = make_gate(project, Mode.CONFINED)
    gate.saved_rules = frozenset(["run: pytest"])
    verdict = gate.judge(RunCommand("pytest", str(project)))
    assert (verdict.outcome, verdict.rules, verdict.flag) == ("ask", (), "-S pytest")
    assert "unconfined" in verdict.reason


@pytest.mark.parametrize("action", [Network("https://a.example", only_reads=False), Delegate("scout")])
def test_no_saved_rule_lets_a_plan_change_things_elsewhere(project, action):
    gate = make_gate(project, Mode.ASK)
    gate.saved_rules = frozenset(gate.judge(action).rules)
    assert gate.judge(action).outcome == "allow"
    gate.mode = Mode.PLAN
    assert (gate.judge(action).outcome, gate.judge(action).rules) == ("ask", ())


def test_a_rule_for_subagents_does_not_cover_remote_ones(project):
    gate = make_gate(project, Mode.ASK)
    gate.saved_rules = frozenset(gate.judge(Delegate()).rules)
    assert gate.judge(Delegate("scout")).outcome == "ask"


@pytest.mark.parametrize("name", [".deepagents/hooks.json", ".deepagents/.mcp.json", ".zshrc"])
def test_the_users_config_is_still_config_in_a_dotfiles_project(project, home, name):
    (home / name).parent.mkdir(exist_ok=True)
    (home / name).symlink_to(project / "kept")
    assert make_gate(project, Mode.HEADLESS).judge(Write(f"{project}/kept")).outcome == "refuse"


@pytest.mark.parametrize("word", ["完" * 100, "loop"], ids=["too long for a name", "a link to itself"])
def test_a_hooks_word_that_can_be_no_file_is_no_script(project, home, word):
    (project / "loop").symlink_to("loop")
    hooks = {"Stop": [{"hooks": [{"command": f"echo {word}"}]}]}
    write(home / ".deepagents/hooks.json", json.dumps({"hooks": hooks}))
    assert make_gate(project, Mode.HEADLESS).judge(Write(f"{project}/a")).outcome == "allow"


def test_a_person_gets_the_whole_cause_and_only_the_model_gets_advice(project):
    def reason(command, mode=Mode.ASK):
        gate = make_gate(project, mode)
        gate.reads_freely = True
        return gate.judge(RunCommand(command, str(project))).reason

    assert reason("sed -n 'p; w copy' a").endswith("because of `p; w copy`.")
    assert reason("ls > a").endswith("writes a file by redirection.")
    assert "by redirection; use the write_file or edit_file tool." in reason("ls > a", Mode.HEADLESS)
