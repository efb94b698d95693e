"""Plain LangGraph apps under `mda build` and `mda dev`."""

import json
import random
import shutil
import tomllib

import pytest
from playwright.sync_api import expect

from support.dcode import write
from support.hosting import answer, say
from support.langgraph_apps import AUTH, make_app
from support.mda import Dev, make_project
from support.waiting import eventually

LOCK = 'version = 1\n[[package]]\nname = "langgraph"\nversion = "1.0.1"\n'


def pyproject(*dependencies, python=">=3.10"):
    return f'[project]\nname = "shop"\nrequires-python = "{python}"\ndependencies = {list(dependencies)}\n'


def own_files(root):
    return {
        path: path.read_bytes() for path in root.rglob("*") if path.is_file() and ".mda" not in path.parts
    }


def built(root):
    out = root / ".mda/build"
    return json.loads((out / "langgraph.json").read_text()), tomllib.loads(
        (out / "pyproject.toml").read_text()
    )


def test_a_build_gathers_the_packages_and_leaves_the_app_as_it_was(mda, tmp_path):
    files = {
        "agent.py": "graph = None",  # a usual name in apps too
        "pyproject.toml": pyproject("langgraph>=1", "langgraph-cli[inmem]"),
        "uv.lock": LOCK,
        ".python-version": "3.10\n",
        "libs/requirements.txt": "\ufeff#\r\nrich>=1 \\\r\n --hash=sha256:0\r\n\r\n-r more.txt\r\n-e ../old",
        "libs/more.txt": "tabulate  # tables\n-r requirements.txt",
        "old/setup.py": 'from setuptools import setup\nsetup(name="Old_Kit", version="1")',
    }
    root = make_app(
        tmp_path / "shop", files, dependencies=[".", "./libs", "pyyaml"], dockerfile_lines=["RUN true"]
    )
    before, output = own_files(root), mda("build", root)
    config, manifest = built(root)
    assert own_files(root) == before
    assert manifest["project"]["dependencies"][:-1] == [
        "langgraph>=1",
        "old-kit",
        "pyyaml",
        "rich>=1",
        "tabulate",
    ]
    assert manifest["tool"]["uv"]["sources"]["old-kit"] == {"path": "./old", "editable": True}
    assert config["dependencies"] == [".", "./libs", "./old"] and config["env"] == ".env"
    assert config["graphs"]["chat"] == "./libs/kit/graphs.py:chat"
    assert "RUN true\n" in (root / ".mda/build/Dockerfile").read_text()
    assert not any(
        (root / ".mda/build" / name).exists() for name in ("settings/local.txt", ".python-version")
    )
    for note in (
        "moves langgraph 1.0.1",
        "langgraph-cli is not",
        "pins Python 3.10",
        "ignore dockerfile_lines",
    ):
        assert note in output


def test_a_package_that_only_its_backend_can_read_is_built_from_a_copy(mda, tmp_path):
    poetry = '[tool.poetry]\nname = "shop"\n[tool.poetry.dependencies]\nrich = "^14"\n'
    mda("build", root := make_app(tmp_path / "shop", {"pyproject.toml": poetry}, dependencies=["."]))
    copy = root / ".mda/build" / built(root)[1]["tool"]["uv"]["sources"]["shop"]["path"]
    assert (copy / "pyproject.toml").read_text() == poetry and not (copy / "settings/local.txt").exists()


def test_requirements_read_the_same_however_they_are_laid_out(mda, tmp_path):
    chance, wanted = (
        random.Random(7),
        ["a-kit==1.0", 'b[x]>=2; os_name == "posix"', "c @ https://c.test/c.zip#x=1"],
    )
    for _ in range(10):
        endings = [
            "",
            "  # why",
            " \\\n    --hash=sha256:ab \\\n    --hash=sha256:cd",
            "\n\n",
            "\n# -r nothing",
        ]
        lines = [
            chance.choice(["", "  "]) + each + chance.choice(endings) for each in chance.sample(wanted, 3)
        ]
        text = "\n".join(lines).replace("\n", chance.choice(["\n", "\r\n"]))
        mda("build", root := make_app(tmp_path / "shop", {"requirements.txt": text}, dependencies=["."]))
        assert built(root)[1]["project"]["dependencies"][:-1] == wanted


@pytest.mark.parametrize(
    ("files", "config", "told"),
    [
        ({"agent.ts": ""}, {"graphs": {"a": "./agent.ts:graph"}}, "agent.ts, and only Python graphs"),
        ({}, {"graphs": {}}, "graphs must name a graph"),
        ({}, {"graphs": {"a": 1}}, 'write graphs.a as "./file.py:name"'),
        ({}, {"auth": {"path": "./gone.py:auth"}}, "auth.path names ./gone.py, which doesn't exist"),
        ({"build/a.py": ""}, {"graphs": {"a": "./build/a.py:a"}}, "can't go in the build: a top folder"),
        ({}, {"env": "../credentials"}, "outside the project and no .env file"),
        ({}, {"python_version": "3.9"}, "python_version must be"),
        ({"libs/requirements.txt": "--pre"}, {}, "libs/requirements.txt: '--pre' is neither"),
        (
            {"libs/requirements.txt": "langgraph==0.2.1"},
            {},
            "langgraph==0.2.1, where Benthic needs langgraph",
        ),
        ({"pyproject.toml": pyproject("Pydantic<2")}, {}, "pydantic<2, where Benthic needs"),
        ({"pyproject.toml": pyproject(python="<3.11")}, {}, "requires-python rules out >=3.11"),
        ({"langgraph.json": "{,}"}, {}, "not valid JSON"),
    ],
)
def test_what_cannot_run_is_refused_with_the_cause(mda, tmp_path, files, config, told):
    assert told in mda("build", make_app(tmp_path / "shop", files, **config), code=1)


def test_a_managed_project_stays_one_and_names_its_python(mda, tmp_path):
    files = {"langgraph.json": '{"graphs": {"a": "./agent.py:agent"}}', ".python-version": "3.13.1\n"}
    mda("build", root := make_project(tmp_path / "shop", files))
    config, _ = built(root)
    assert (list(config["graphs"]), config["python_version"]) == (["shop"], "3.13")
    assert "FROM python:3.13-slim" in (root / ".mda/build/Dockerfile").read_text()


def test_langchains_flags_work_and_its_cloud_commands_are_explained(mda, tmp_path):
    assert "ANTHROPIC_API_KEY" in mda("init", "a", "--language", "python", "--model", "anthropic:claude-x")
    assert 'model="anthropic:claude-x"' in (tmp_path / "a/agent.py").read_text()
    assert "\nANTHROPIC_API_KEY=\n# OPENAI_API_KEY=\n" in (tmp_path / "a/.env").read_text()
    assert "not a model's name" in mda("init", "b", "--model", 'x"', code=2)
    assert "not one site" in mda("dev", "--allow-origin", "*", code=2)
    for command in ("connections", "channels", "evals"):
        assert "LangChain's cloud" in mda(command, "init", "--any", code=2)


@pytest.mark.skipif(not shutil.which("chromium"), reason="needs chromium")
def test_dev_reloads_an_app_and_the_page_offers_each_graph(browser, tmp_path):
    root, studio = make_app(tmp_path / "shop"), "https://smith.langchain.com"
    with Dev(root, "--no-browser", "--allow-origin", f"{studio}/") as dev, browser.new_context() as context:
        client, page, faults = dev.ready().client(), context.new_page(), []
        assert f"Studio: {studio}/studio/?baseUrl={dev.url}" in dev.log()
        assert answer(client.runs.wait(None, "chat", input=say("Ada"))) == "Hello Ada, from Lisbon"

        def send(text, shown):
            page.get_by_label("Message").fill(text)
            page.get_by_label("Send").click()
            expect(page.locator("#conversation")).to_contain_text(shown, timeout=60_000)

        page.on("pageerror", faults.append)
        page.goto(dev.url)
        send("Bo", "Hello Bo, from Lisbon")
        expect(page.get_by_role("button", name="Memory")).to_be_hidden()
        page.get_by_label("Graph").select_option("adder")
        page.get_by_placeholder("Input for adder").wait_for()
        send("two", "Send its input as JSON")
        send('{"a": 2, "b": 3}', '"total": 5')
        page.get_by_role("link", name="Bo").click()
        expect(page.get_by_label("Graph")).to_have_value("chat", timeout=60_000)

        write(root / "settings/local.txt", "CITY=Oslo\n")
        dev.ready(2)
        eventually(lambda: answer(client.runs.wait(None, "chat", input=say("Ada"))).endswith("Oslo"), 120)
        files = {"auth.py": AUTH, "libs/kit/words.py": 'WORD = "Howdy"\n'}
        make_app(root, files, auth={"path": "auth.py:auth"})
        page.get_by_role("button", name="Calling as").click(timeout=120_000)
        page.get_by_label("Bearer token").fill("open-sesame")
        page.get_by_role("button", name="Use this caller").click()
        expect(page.locator("#caller-name")).to_contain_text("Token", timeout=60_000)
        send("Cy", "Howdy Cy")
        assert not faults
