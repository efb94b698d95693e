"""Rules of the source that no linter of ours checks."""

import ast
from collections import defaultdict
from pathlib import Path

import pytest

SOURCE = Path(__file__).parents[1] / "src" / "benthic"


@pytest.fixture(scope="module")
def modules():
    return {str(file.relative_to(SOURCE)): ast.parse(file.read_bytes()) for file in SOURCE.rglob("*.py")}


def test_no_public_class_name_has_two_meanings(modules):
    homes = defaultdict(list)
    for file, module in modules.items():
        for node in module.body:
            if isinstance(node, ast.ClassDef) and not node.name.startswith("_"):
                homes[node.name].append(file)
    assert homes and not {name: files for name, files in homes.items() if len(files) > 1}


def test_no_loop_stands_for_a_condition(modules):
    loops = (
        (file, node)
        for file, module in modules.items()
        for node in ast.walk(module)
        if isinstance(node, ast.For)
    )
    assert not [
        f"{file}:{loop.lineno}"
        for file, loop in loops
        if isinstance(loop.iter, ast.IfExp)
        and {"()", "[]"} & {*map(ast.unparse, (loop.iter.body, loop.iter.orelse))}
    ]
