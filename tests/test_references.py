"""The generated pages say what the code does, and the code reads no setting that they leave out."""

import ast
import re
import subprocess
import sys
import tomllib
from functools import cache
from pathlib import Path

from benthic.cli.doctor import CONFIG_KEYS
from benthic.settings.providers import PROVIDERS
from benthic.undo.pruning import DEFAULT_DISK_MB

ROOT = Path(__file__).parents[1]
NOT_CONFIG_KEYS = {"mcpServers", "name", "max_input_tokens"}  # of .mcp.json, the Python API and a profile


@cache
def sources():
    files = [file for file in (ROOT / "src").rglob("*.py") if file.name != "config_keys.py"]
    return {file: list(ast.walk(ast.parse(file.read_text()))) for file in files}


def texts(nodes):
    return {node.value for node in nodes if isinstance(node, ast.Constant) and isinstance(node.value, str)}


def method_calls(nodes, *names):
    return [
        node
        for node in nodes
        if isinstance(node, ast.Call) and isinstance(node.func, ast.Attribute) and node.func.attr in names
    ]


def test_the_pages_are_fresh():
    done = subprocess.run([sys.executable, ROOT / "scripts/references.py", "--check"], capture_output=True)
    assert done.returncode == 0, done.stderr.decode()


def test_every_variable_is_listed_and_every_listed_one_is_used():
    described = tomllib.loads((ROOT / "scripts/variables.toml").read_text())
    listed = {name for group in described["listed"].values() for names in group for name in names.split()}
    # A gateway's variables are made from its name.
    everything = {name for each in PROVIDERS.values() for name in (*each.key_variables, *each.url_variables)}
    named = set(everything)
    for nodes in sources().values():
        everything |= texts(nodes)
        named |= {text for text in texts(nodes) if re.fullmatch(r"[A-Z][A-Z0-9]*(_[A-Z0-9]+)+", text)}
        for call in method_calls(nodes, "get", "getenv", "variable"):  # these also give names of one word
            if re.search("env|variable", ast.unparse(call.func)):
                named |= set(filter(str.isupper, texts(call.args[:1])))
    assert named - listed - set(described["unlisted"].split()) == set(), (
        "describe it in scripts/variables.toml"
    )
    assert listed - everything == {"PROVIDER_API_KEY"}


def test_every_config_key_is_listed_and_every_listed_one_is_read():
    paths, everything = [key.path.split(".") for key in CONFIG_KEYS], set()
    for file, nodes in sources().items():
        for call in method_calls(nodes, "switch"):
            assert [argument.value for argument in call.args[1:]] in paths, f"{file}: add it to cli/doctor.py"
            everything |= texts(call.args)
        if not any(ast.unparse(call.func).endswith("config.table") for call in method_calls(nodes, "table")):
            continue
        typed = [
            call
            for call in method_calls(nodes, "get")
            if len(call.args) == 2 and ast.unparse(call.args[1]) in ("str", "int", "bool", "list", "dict")
        ]
        calls = typed + method_calls(nodes, "table", "table_list", "strings", "seconds")
        calls = [
            call for call in calls if ast.unparse(call.func.value) not in ("entry", "oauth")
        ]  # of .mcp.json
        read = texts(argument for call in calls for argument in call.args[:1])
        known = {part for path in paths if path[0] in read for part in path}
        assert read - known - NOT_CONFIG_KEYS == set(), f"{file} reads it: add it to cli/doctor.py"
        everything |= texts(nodes)
    assert [path for path in paths if path[-1] not in everything] == []


def test_the_one_default_that_is_written_twice():
    assert next(key.default for key in CONFIG_KEYS if key.path == "undo.max_disk_mb") == DEFAULT_DISK_MB
