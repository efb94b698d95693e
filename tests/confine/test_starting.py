import os
import sys
from pathlib import Path

import pytest

from benthic.base.errors import BenthicError
from benthic.confine import bubblewrap
from benthic.policy.modes import Mode
from support.confined import needs_bubblewrap
from support.dcode import write

on_linux = pytest.mark.skipif(sys.platform != "linux", reason="it concerns bubblewrap")


def test_a_project_that_holds_the_home_folder_is_refused(start, home):
    for folder in (home, home.parent, Path("/")):
        with pytest.raises(BenthicError, match="whole home folder"):
            start(folder)


@pytest.mark.parametrize(
    "line", ['writable = ["build"]', 'writable = ["~"]', 'writable = ["/"]', "writable = 1", 'network = "no"']
)
def test_bad_settings_name_their_key(start, home, line):
    write(home / ".deepagents/config.toml", f"[confinement]\n{line}")
    with pytest.raises(BenthicError, match=rf"config.toml: confinement.{line.split()[0]} "):
        start()


@on_linux
def test_without_bubblewrap_the_user_gets_the_fix_and_each_command_is_asked_about(start, tmp_path):
    box = start(PATH=str(tmp_path))
    assert "apt install bubblewrap" in box.confinement.take_notice()
    assert box.confinement.take_notice() is None and box.confinement.take_note() is None
    assert box.gate.judge(box.prepare("execute", command="ls")[0]).outcome == "ask"


@needs_bubblewrap
@pytest.mark.parametrize(("switch", "fix"), [("1\n", "apparmor_parser -r"), ("0\n", "max_user_namespaces")])
def test_a_bubblewrap_that_fails_is_explained_and_can_be_tried_again(
    start, tmp_path, monkeypatch, switch, fix
):
    monkeypatch.setattr(bubblewrap, "_APPARMOR_SWITCH", write(tmp_path / "switch", switch))
    failing = write(tmp_path / "bin/bwrap", "#!/bin/sh\necho 'bwrap: setting up uid map: denied' >&2; exit 1")
    failing.chmod(0o755)
    box = start(PATH=f"{failing.parent}:{os.environ['PATH']}")
    notice = box.confinement.take_notice()
    assert "setting up uid map: denied" in notice and fix in notice
    failing.unlink()
    box.confinement.prepare_for(Mode.CONFINED)
    assert box.confinement.take_notice() is None and box.ok("echo confined") == "confined"


@needs_bubblewrap
@pytest.mark.parametrize("attended", [True, False])
def test_the_model_is_invited_to_ask_for_more_only_if_somebody_can_answer(box, attended):
    box.gate.attended = attended
    assert ("set needs" in box.confinement.take_note()) == attended
