"""What a build makes of declared limits, and of those that are wrong or in the wrong place."""

import inspect
import json
import random

import pytest

from benthic.server.allowances import GUEST_NAMES, KEYS, NAMES, read_limits
from managed_deepagents import define_limits
from managed_deepagents.limits import GuestLimits
from support.dcode import write
from support.mda import AGENT, lend_node_modules, make_project, needs_node

IMPORT = "from managed_deepagents import *\n"
HTTP = "{'ingress': {'http': {'mode': 'validated_token', 'providers': [providers.guest()]}}}"
GUESTS = {"identity.py": f"{IMPORT}identity = define_identity.preset('private-assistant', {HTTP})"}
APP = {"graphs": {"graph": "./graph.py:graph"}}


def limits(arguments):
    return {"limits.py": f"{IMPORT}limits = define_limits({arguments})\n"}


def built_limits(root):
    return json.loads((root / ".mda/build/langgraph.json").read_text()).get("limits")


def test_the_build_holds_the_limits_where_the_server_reads_them(mda, tmp_path):
    text = f"\ufeff{IMPORT}MOST = 5\nlimits = define_limits(runs_per_minute=MOST, input_bytes=None,\n"
    text += "guests={'dollars_per_day': 0.5})\n"
    root = make_project(tmp_path / "shop", GUESTS | {"limits.py": text.replace("\n", "\r\n")})
    mda("build", root)
    assert built_limits(root) == {"runs_per_minute": 5, "guests": {"dollars_per_day": 0.5}}

    (root / "identity.py").unlink()
    make_project(root, limits("runs_per_minute=5"))
    assert "all callers count as one" in mda("build", root)

    make_project(root, limits("total_dollars_per_day=5") | {"agent.py": AGENT.replace("gpt-5.5", "own")})
    assert "openai:own has no known price" in mda("build", root)

    write(root / "limits.py", "RUNS_PER_MINUTE = 5  # an ordinary module")
    mda("build", root)
    assert built_limits(root) is None


def test_a_limit_that_is_wrong_or_would_be_ignored_is_refused_with_the_fix(mda, tmp_path):
    good, move = limits("runs_per_minute=5")["limits.py"], "Write `limits = define_limits(...)` in limits.py"
    cases = [
        (
            limits("run_per_minute=5"),
            "limits.py:2: limits has no key 'run_per_minute'. Did you mean 'runs_per_minute'?",
        ),
        (limits("new_guests_per_minute=5"), "Those of guests go in guests"),
        (limits("guests={'dollar_per_day': 1}") | GUESTS, "Did you mean 'dollars_per_day'?"),
        (limits("runs_per_minute=0"), "whole number above 0"),
        (limits("steps_per_run=2.5"), "whole number above 0"),
        (limits("steps_per_run=True"), "whole number above 0"),
        (limits("dollars_per_day='$5'"), "must be a number above 0"),
        (limits("dollars_per_day=1e999"), "must be a number above 0"),
        (limits("guests={'steps_per_run': None}") | GUESTS, "For the default, leave it out"),
        (limits("input_bytes=32"), "which no message fits"),
        (limits("dollars_per_day=5, total_dollars_per_day=2"), "nobody could reach"),
        (limits("steps_per_run=5, guests={'steps_per_run': 6}") | GUESTS, "while steps_per_run is 5"),
        (limits("prices={'own': {'input': 1}}"), "needs input and output"),
        (limits("guests={'new_per_minute': 5}"), "add providers.guest() in identity.py"),
        (limits("runs_per_minute=int('5')"), "is not a literal"),
        (limits("5"), "name each argument"),
        ({"limits.py": good.replace("limits =", "caps =")}, "at its top level"),
        ({"limits.py": good + "more = define_limits(steps_per_run=5)"}, "limits.py:3: this define_limits"),
        ({"limits.py": "limits = {'runs_per_minute': 5}"}, "at its top level"),
        *(({name: good}, move) for name in ("limit.py", "Limits.py", "tools/limits.py", "limits.ts")),
        ({"agent.py": AGENT + good}, move),
        ({"agent.py": AGENT.replace("name=", "limits={}, name=")}, move),
        ({"identity.py": GUESTS["identity.py"].replace("guest()", "guest(runs_per_minute=5)")}, move),
        ({"limits.yaml": "runs_per_minute: 5"}, move),
        ({"langgraph.json": '{"limits": {"runs_per_minute": 5}}'}, move),
        ({"pyproject.toml": "[tool.mda.limits]\nruns_per_minute = 5"}, move),
    ]
    for number, (files, fix) in enumerate(cases):
        assert fix in mda("build", make_project(tmp_path / str(number), files), code=1), files


def test_an_app_declares_them_in_its_own_file(mda, tmp_path):
    def build(settings, code):
        write(tmp_path / "app/graph.py", "graph = None")
        write(tmp_path / "app/langgraph.json", json.dumps(APP | settings))
        return mda("build", tmp_path / "app", code=code)

    build({"limits": {"steps_per_run": 5}}, 0)
    assert built_limits(tmp_path / "app") == {"steps_per_run": 5}
    assert "Did you mean 'steps_per_run'?" in build({"limits": {"step_per_run": 5}}, 1)
    assert "add auth" in build({"limits": {"guests": {}}}, 1)
    for settings in ({"limit": {}}, {"http": {"limits": {}}}, {"runs_per_minute": 5}):
        assert 'under "limits"' in build(settings, 1)


@needs_node
def test_typescript_has_the_same_checks_in_its_own_words(mda, tmp_path):
    def build(fields, code, name="limits.ts"):
        head = 'import * as m from "managed-deepagents";\nexport const '
        write(tmp_path / "shop/agent.ts", f"{head}agent = m.defineDeepAgent({{}});")
        write(tmp_path / "shop" / name, f"{head}limits = m.defineLimits({{ {fields} }});")
        return mda("build", tmp_path / "shop", code=code)

    lend_node_modules(tmp_path)
    build("inputBytes: 64 * 1024, prices: { myModel: { input: 1, output: 2 } }", 0)
    expected = {"input_bytes": 65536, "prices": {"myModel": {"input": 1, "output": 2}}}
    assert built_limits(tmp_path / "shop") == expected
    misspelt = "limits.ts:2: limits has no key 'runPerMinute'. Did you mean 'runsPerMinute'?"
    assert misspelt in build("runPerMinute: 5", 1)
    assert "in limits.ts, beside the agent" in build("runsPerMinute: 5", 1, "tools/caps.ts")


def test_the_declaration_and_the_server_know_the_same_names():
    assert tuple(inspect.signature(define_limits).parameters) == KEYS
    assert tuple(GuestLimits.__annotations__) == GUEST_NAMES


@pytest.mark.parametrize("seed", range(3))
def test_guests_always_have_every_limit_and_leave_some_for_others(seed):
    chance = random.Random(seed)
    for _ in range(300):
        declared = {
            name: chance.choice([2, 100, 10**6]) for name in chance.sample(NAMES, chance.randrange(4))
        }
        try:
            guests = vars(read_limits(declared).guests)
        except ValueError:
            continue
        assert all(guests.values())
        for name, amount in declared.items():
            assert guests[name] <= (amount / 2 if name.startswith("total_") else amount)
