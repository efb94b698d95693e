import argparse
import json
import logging
import socket
import subprocess
import sys
from pathlib import Path

import pytest

from benthic.base.errors import BenthicError
from benthic.base.secrets import hide_secrets
from benthic.db.engines import postgres_url
from benthic.server.allowances import read_limits
from benthic.server.application import load_application
from benthic.server.backends.sqlite import claim_folder
from benthic.server.options import ServeOptions, add_arguments
from benthic.web import logs
from support.served_apps import APP


@pytest.fixture
def load(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))
    modules = set(sys.modules)

    def write_and_load(manifest, **files):
        (tmp_path / "langgraph.json").write_text(json.dumps(manifest), encoding="utf-8-sig")
        for name, text in files.items():
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).write_text(text)
        return load_application(tmp_path)

    yield write_and_load
    for name in set(sys.modules) - modules:
        if str(tmp_path) in str(sys.modules[name]):
            del sys.modules[name]


@pytest.mark.parametrize(
    ("graph", "source", "words"),
    [
        ("./flow.py:graph", "def broken(:", r"flow.py\", line 1(.|\n)*SyntaxError"),
        ("./flow.py:graph", "other = 1", "`graph`, which ./flow.py doesn't define"),
        ("./flow.py:graph", "graph = 1", "is a int"),
        ("./gone.py:graph", "", "doesn't exist"),
        ("./flow.ts:graph", "", "not Python"),
        ("flow", "", "file.py:name"),
        (3, "", "graphs.g"),
    ],
)
def test_a_broken_app_says_what_is_wrong(load, graph, source, words):
    with pytest.raises(BenthicError, match=words):
        load({"graphs": {"g": graph}}, **{"flow.py": source})


def test_files_load_in_packages_and_under_taken_names(load):
    files = {"src/kit/__init__.py": "", "src/kit/part.py": "def make(): ...", "json.py": "def make(): ..."}
    files |= {"src/kit/flow.py": "from .part import make", "my-dir/flow.py": "def make(): ..."}
    graphs = {"a": "./src/kit/flow.py:make", "b": "./json.py:make", "c": "./my-dir/flow.py:make"}
    loaded = load({"graphs": graphs, "env": ".env"}, **files).graphs
    assert loaded["a"].value.__module__ == "kit.part"
    assert len({source.value for source in loaded.values()}) == 3


def test_storage_settings_are_followed_or_refused(load):
    app, files = {"graphs": {"g": "./flow.py:make"}}, {"flow.py": "def make(): ..."}
    assert load(app | {"checkpointer": {"ttl": {"default_ttl": 90}}}, **files).thread_ttl == {
        "ttl_minutes": 90,
        "keeps_latest": False,
    }
    with pytest.raises(BenthicError, match=r"checkpointer\.path: this server keeps the data itself"):
        load(app | {"checkpointer": {"path": "./flow.py:make"}}, **files)


@pytest.mark.parametrize(
    ("name", "value", "secret"),
    [
        ("A_TOKEN", "two words", "two words"),
        ("CRM", "9f8e7d6c5b4a39281706", "9f8e7d6c5b4a39281706"),
        ("CACHE", "redis://me:long-password@db", "long-password"),
        ("FOLDER", "/srv/app1/data/and/more", None),
        ("A_KEY", "test", None),
    ],
)
def test_secrets_are_known_by_name_or_by_look(monkeypatch, name, value, secret):
    monkeypatch.delenv("PYTEST_CURRENT_TEST")  # it holds the value too
    monkeypatch.setenv(name, value)
    assert hide_secrets(value) == (value.replace(secret, f"[{name}]") if secret else value)


@pytest.mark.parametrize("formatter", [logs._Json, logs._Text])
def test_a_traceback_is_masked_at_any_level(monkeypatch, caplog, formatter):
    monkeypatch.setenv("A_TOKEN", "crm-hunter2")
    caplog.set_level(logging.INFO)
    monkeypatch.setattr(caplog.handler, "formatter", formatter())
    logs.log("run", error=ValueError("GET /?t=crm-hunter2"), status="rolled back")
    assert "GET /?t=[A_TOKEN]" in caplog.text


def test_a_key_of_limits_that_is_not_text_is_named():
    with pytest.raises(ValueError, match="guests has no key 5"):
        read_limits({"guests": {5: 1}})


def test_the_data_of_a_projects_build_is_not_in_the_build(tmp_path):
    assert ServeOptions(tmp_path / ".mda" / "build").data_folder == tmp_path.resolve() / ".mda" / "data"
    assert ServeOptions(tmp_path).data_folder == tmp_path.resolve() / ".mda" / "data"


@pytest.mark.parametrize("text", ["inf", "nan", "soon"])
def test_a_grace_that_cannot_be_waited_out_is_refused(text):
    add_arguments(parser := argparse.ArgumentParser(exit_on_error=False))
    assert parser.parse_args(["--grace", "0.5"]).grace == 0.5
    with pytest.raises(argparse.ArgumentError, match="number of seconds"):
        parser.parse_args(["--grace", text])


def refusal(data, *args):
    command = [Path(sys.executable).with_name("mda"), "serve", APP, "--data", data, "--port", "0", *args]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == 1
    assert "Traceback" not in done.stderr
    return done.stderr


def test_mda_serve_refuses_a_data_folder_that_is_in_use(tmp_path):
    with claim_folder(tmp_path):
        assert "Another server is using" in refusal(tmp_path)


def test_a_database_that_cannot_be_reached_is_named_without_its_password(tmp_path):
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        said = refusal(
            tmp_path, "--database-url", f"postgres://me:hunter2@127.0.0.1:{deaf.getsockname()[1]}/x"
        )
    assert "Can't connect to PostgreSQL" in said
    assert "hunter2" not in said


@pytest.mark.parametrize("url", ["", "hunter2", "mysql://me:hunter2@db/x", "postgres://me:a@hunter2@db/x"])
def test_a_malformed_database_url_is_refused(url):
    with pytest.raises(BenthicError, match="URL") as refused:
        postgres_url(url)
    assert "hunter2" not in str(refused.value)
