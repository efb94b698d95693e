import pytest

from benthic.policy.actions import RunCommand
from benthic.policy.gate import Gate
from benthic.policy.modes import Mode
from benthic.policy.shell.allow_list import AllowList


@pytest.mark.parametrize(
    ("mode", "attended", "command", "outcome"),
    [
        (Mode.ASK, True, "rm a", "ask"),
        (Mode.ASK, True, "sed -i s/a/b/ a", "ask"),
        (Mode.ASK, True, "echo a > b", "ask"),
        (Mode.ASK, True, "sleep 5; grep -r a . | head; cat .env", "allow"),
        (Mode.CONFINED, True, "rm a", "ask"),
        (Mode.HEADLESS, False, "rm a", "refuse"),
        (Mode.PLAN, True, "rm a", "refuse"),
        (Mode.AUTO, False, "rm a", "allow"),
    ],
)
def test_with_no_snapshot_no_rule_allows_a_changing_command(project, mode, attended, command, outcome):
    gate = Gate(None, mode, attended, AllowList(allows_all=True), {}, why_no_snapshot=lambda: "No snapshot.")
    verdict = gate.judge(RunCommand(command, str(project), confined=mode is Mode.CONFINED))
    assert (verdict.outcome, verdict.rules) == (outcome, ())
