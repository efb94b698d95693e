import json
import random
import re

import pytest
from langchain_core.utils.function_calling import convert_to_openai_tool
from langchain_google_genai._function_utils import convert_to_genai_function_declarations

from benthic.mcp.schema import NotPortable, portable_schema, restore_arguments
from benthic.mcp.tools import tool_names
from support.mcp_schemas import AWKWARD
from support.mcp_server import takes
from support.model_server.gemini import _check_schema


def test_references_are_inlined_and_a_cycle_is_cut():
    children = {"type": "array", "items": {"type": "object"}}
    assert portable_schema(AWKWARD["recursive"]) == takes(
        root=takes(name={"type": "string"}, children=children)
    )


def test_a_definition_used_twice_is_no_cycle():
    point = takes(x={"type": "number"})
    line = {"allOf": [{"$ref": "#/$defs/P"}, takes(end={"$ref": "#/$defs/P", "description": "Tip"})]}
    converted = portable_schema(takes(line=line) | {"$defs": {"P": point}})
    assert converted == takes(line=takes(x={"type": "number"}, end=point | {"description": "Tip"}))


def test_what_cannot_be_said_in_the_schema_is_said_in_words():
    level = {"enum": [1, 2], "default": 1, "description": "How loud"}
    mode = {
        "oneOf": [
            {"const": "a", "description": "Fast"},
            {"const": "b", "description": "Safe"},
            {"type": "null"},
        ]
    }
    assert portable_schema(takes(level=level, mode=mode))["properties"] == {
        "level": {"type": "integer", "description": "How loud (default: 1, one of: [1, 2])"},
        "mode": {"type": "string", "enum": ["a", "b"], "description": "Fast / Safe (or null)"},
    }


def test_a_choice_at_the_top_requires_only_what_every_branch_does():
    text = {"type": "string"}
    branches = [
        takes(id=text, a=text) | {"required": ["id", "a"]},
        takes(id=text, b=text) | {"required": ["id"]},
    ]
    assert portable_schema({"anyOf": branches}) == takes(id=text, a=text, b=text) | {"required": ["id"]}


def test_schemas_that_would_explode_or_be_rejected_are_refused():
    levels = {str(n): takes(**{key: {"$ref": f"#/$defs/{n + 1}"} for key in "abcdefgh"}) for n in range(30)}
    chain = {str(n): {"$ref": f"#/$defs/{n + 1}"} for n in range(2000)}
    for definitions in (levels, chain):
        with pytest.raises(NotPortable):
            portable_schema({"$ref": "#/$defs/0", "$defs": definitions})
    with pytest.raises(NotPortable, match="filter"):
        portable_schema(takes(**{"$filter": {"type": "string"}}))


def test_arguments_come_back_in_the_form_that_the_server_asked_for():
    row = takes(extra={"type": "object"}, skip={"type": "string"})
    schema = takes(text={"type": "string"}, clear={"type": ["string", "null"]}, rows={"items": row})
    given = {
        "text": '{"a": 1}',
        "clear": None,
        "rows": [{"extra": '{"a": null}', "skip": None}],
        "other": None,
    }
    assert restore_arguments(given, schema) == given | {"rows": [{"extra": {"a": None}}]}


def random_schema(rng, depth):
    def child():
        return random_schema(rng, depth - 1)

    kinds = ["string", "integer", "array", "object", "null", "boolean", "file"]
    parts = {
        "type": lambda: rng.choice([rng.choice(kinds), rng.sample(kinds, 2), {}]),
        "$ref": lambda: rng.choice(["#", "#/$defs/a", "#/properties/a", "#/missing", 3]),
        "enum": lambda: rng.sample(["a", "b", "", 1, None, [1]], rng.randrange(3)),
        "required": lambda: rng.choice([["a"], ["z", 1], True]),
        "description": lambda: rng.choice(["Words", 7]),
        "default": lambda: {"$ref": "#/x"},
    }
    if depth:
        parts |= {key: lambda: [child(), child()] for key in ("anyOf", "oneOf", "allOf", "prefixItems")}
        parts |= {"properties": lambda: {"a": child(), "title": rng.choice([child(), True])}, "items": child}
    return {key: parts[key]() for key in rng.sample(sorted(parts), rng.randrange(4))}


def test_any_schema_ends_up_as_one_that_gemini_accepts():
    converted = 0
    for seed in range(600):
        rng = random.Random(seed)
        schema = takes(a=random_schema(rng, 3), b=random_schema(rng, 3)) | {
            "$defs": {"a": random_schema(rng, 2)}
        }
        assert isinstance(restore_arguments({"a": [{"a": "[1]"}], "b": None}, schema), dict)
        try:
            portable = portable_schema(schema)
        except NotPortable:
            continue
        converted += 1
        offered = convert_to_openai_tool({"name": "t", "description": "d", "parameters": portable})
        (declared,) = convert_to_genai_function_declarations([offered])[0].function_declarations
        _check_schema(json.loads(declared.parameters.model_dump_json(exclude_none=True)), f"seed {seed}")
    assert converted > 500


def test_ordinary_names_stay_plain():
    assert tool_names("my.lab", ["get-sum", "a.b"], ["my.lab"], ()) == {
        "get-sum": "my_lab_get-sum",
        "a.b": "my_lab_a_b",
    }


def test_names_are_valid_and_unique_and_shadow_nothing():
    for seed in range(300):
        rng = random.Random(seed)

        def words(rng=rng):
            pieces = ["read", "file", "_", ".", "1", "é", "x" * 40]
            return {"".join(rng.choices(pieces, k=rng.randint(1, 3))) for _ in range(8)}

        servers = words()
        names = [n for each in servers for n in tool_names(each, words(), servers, {"read_file"}).values()]
        assert len(set(names)) == len(names) and "read_file" not in names
        assert all(re.fullmatch(r"[A-Za-z_][A-Za-z0-9_-]{0,63}", name) for name in names)
