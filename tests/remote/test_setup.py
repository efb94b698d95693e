import base64
import json
import random
import re
import zlib

import pytest

from benthic.base.errors import BenthicError
from benthic.remote.connection import load_setup_script
from benthic.remote.inside.hiding import Hider
from benthic.remote.options import setup_values
from support.dcode import write
from support.machine import Tools, connected, settings_for

AWKWARD = "p'a\"ss $HOME `touch pwned` \\ $(touch pwned)!"
DOCUMENTED = """\ufeff#!/bin/bash
set -e
# ${UNNAMED} is only mentioned.
mkdir $HOME/workspace
cd $HOME/workspace
printf %s "${GITHUB_TOKEN}" > given
echo "cloning with $GITHUB_TOKEN" > log

cat >> ~/.bashrc <<'EOF'
export GITHUB_TOKEN="${GITHUB_TOKEN}"
export SINGLE='${GITHUB_TOKEN}' BARE=${GITHUB_TOKEN}
export OPENAI_API_KEY="${OPENAI_API_KEY}"
cd $HOME/workspace
EOF
cat > plain <<'EOF'
${GITHUB_TOKEN} ${NOT_SET} ${HOME}
EOF
source ~/.bashrc
""".replace("\n", "\r\n")


@pytest.fixture
def prepared(project, machine, connection):
    write(machine.home / ".bashrc", "case $- in *i*) ;; *) return;; esac\n")
    write(project / ".env", "OPENAI_API_KEY=sk-from-dotenv\nUNNAMED=stays-at-home\n")
    values = setup_values(settings_for(project, GITHUB_TOKEN=AWKWARD))
    script = load_setup_script(write(project / "setup.sh", DOCUMENTED), values)
    assert list(script.values) == ["GITHUB_TOKEN", "OPENAI_API_KEY"]
    connection.run_setup(script)
    return Tools(connection.files, connection.shell())


def test_the_script_gets_exact_values_and_its_bashrc_applies(prepared, machine):
    folder = machine.home / "workspace"
    assert prepared.files.cwd == str(folder)
    prepared.run('printf "%s\\n" "$GITHUB_TOKEN" "$SINGLE" "$BARE" "$OPENAI_API_KEY" > seen')
    assert (folder / "seen").read_text().splitlines() == [AWKWARD] * 3 + ["sk-from-dotenv"]
    assert (folder / "given").read_text() == AWKWARD
    assert (folder / "plain").read_text() == AWKWARD + " ${NOT_SET} ${HOME}\n"
    assert not list(machine.root.rglob("pwned"))


def test_values_stay_out_of_results_logs_and_command_lines(prepared, machine, connection):
    live = []
    long = prepared.call(
        "execute", {"report_output": live.append}, command="for i in $(seq 300); do env; done"
    )
    split = prepared.run("printf sk-from; sleep 0.3; printf -- '-dotenv sk-'")
    assert split.startswith("[hidden OPENAI_API_KEY] sk-\n")
    said = [long.text, *live, prepared.read("~/.bashrc"), prepared.text("grep", pattern="clon"), split]
    said += [prepared.run('set -x; : $OPENAI_API_KEY "$BARE"'), json.dumps(connection.facts.env)]
    said += [path.read_text(errors="replace") for path in machine.tmp.rglob("*") if path.is_file()]
    requests = [found[1] for command in machine.commands if (found := re.search(r" (eA\S+); else", command))]
    said += [zlib.decompress(base64.b64decode(request)).decode() for request in requests]
    assert requests and "log:1:cloning with [hidden GITHUB_TOKEN]" in said
    assert not re.search("from-dotenv|pwned|stays-at-home", "\n".join(said + machine.commands))


def test_editing_a_file_keeps_its_hidden_values(prepared, machine):
    before = (machine.home / ".bashrc").read_text()
    shown = re.sub(r"(?m)^\d+\|", "", prepared.read("~/.bashrc"))
    prepared.write("~/.bashrc", f"{shown}\n# one\n")
    result = prepared.call("edit_file", file_path="~/.bashrc", old_string="# one", new_string="# two")
    assert (machine.home / ".bashrc").read_text() == before + "# two\n"
    assert "from-dotenv" not in str(result)
    prepared.write("copy", "[hidden OPENAI_API_KEY]")
    assert (machine.home / "workspace/copy").read_text() == "[hidden OPENAI_API_KEY]"


def test_a_sandbox_that_is_used_again_still_hides_them(prepared, machine):
    with connected(machine) as again:
        text = Tools(again.files, again.shell()).run("pwd; echo $OPENAI_API_KEY")
    assert text == f"{machine.home}/workspace\n[hidden OPENAI_API_KEY]\n[Exit code 0.]"


def test_an_unusable_script_is_a_plain_error(project):
    with pytest.raises(BenthicError, match="Can't read the setup script"):
        load_setup_script(project / "missing.sh", {})
    with pytest.raises(BenthicError, match="must be UTF-8"):
        load_setup_script(write(project / "wide.sh", "e\0c\0"), {})
    with pytest.raises(BenthicError, match="would end the setup script's here-document"):
        load_setup_script(write(project / "a.sh", "cat <<'END'\n${X}\nEND\n"), {"X": "a\nEND\ntouch pwned"})


def test_masking_does_not_depend_on_where_output_is_split():
    rng, hider = random.Random(1), Hider()
    hider.hide({"A": "aaabab", "B": "aaababbb\nbabaab", "SHORT": "ab"})
    for _ in range(2000):
        data = "".join(rng.choices(["a", "b", "aaabab", "babaab", " "], k=12)).encode()
        cuts = sorted(rng.choices(range(len(data)), k=4))
        masked = b"".join(
            hider.mask_stream(data[a:b] for a, b in zip([0, *cuts], [*cuts, None], strict=True))
        )
        assert masked == hider.mask(data) and b"aaabab" not in masked
        assert hider.restore(masked, data) == data
