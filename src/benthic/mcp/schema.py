"""Rewrites a tool's JSON Schema in the small part of the language that every provider accepts.

What that part can't say goes into descriptions. The server checks arguments against its own schema.
"""

import json
import re
from typing import Any, NamedTuple
from urllib.parse import unquote

Schema = dict[str, Any]

MAX_DEPTH = 8
MAX_STEPS = 5000
_MAX_REFERENCE_CHAIN = 32
_PROPERTY_NAME = re.compile(r"[A-Za-z0-9_.-]{1,64}")  # Anthropic's rule
_TYPES = {bool: "boolean", int: "integer", float: "number", str: "string", list: "array", dict: "object"}
_HINTS = (
    *("default", "format", "pattern", "minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum"),
    *("minLength", "maxLength", "minItems", "maxItems"),
)


class NotPortable(Exception):
    """A schema that can't be rewritten for every provider."""


def portable_schema(schema: Schema) -> Schema:
    reader = _Reader(schema)
    options = [option for option in reader.options(schema) if option.get("type") in ("object", None)]
    if not options:
        raise NotPortable("its input is not an object")
    # No provider takes a choice at the top, so the choices are merged there.
    required = [name for name in _required(options[0]) if all(name in _required(each) for each in options)]
    choices: dict[str, list[Any]] = {}
    for option in options:
        for name, child in _properties(option).items():
            choices.setdefault(name, []).append(child)
    if not choices and any(option.get("additionalProperties") for option in options):
        raise NotPortable("its parameters have no fixed names")
    properties = {name: {"anyOf": children} for name, children in choices.items()}
    merged = {"type": "object", "properties": properties, "required": required}
    return {"properties": {}} | _convert_option(reader, merged, 0)


def restore_arguments(given: Schema, schema: Schema) -> Schema:
    """Undo two habits of models: null for what they leave out, and other values as JSON text."""
    try:
        restored: Schema = _restore(_Reader(schema), given, [schema], 0)
    except NotPortable:
        return given
    return restored


class _Child(NamedTuple):
    """A node that has not been read yet, and the references that led to it."""

    node: Any
    via: tuple[str, ...]


class _Reader:
    def __init__(self, root: Schema) -> None:
        self._root = root
        self._steps = 0

    def options(self, node: Any, via: tuple[str, ...] = (), chain: int = 0) -> list[Schema]:
        """The forms that a value may take, each free of references, unions and allOf at its top."""
        self._spend(1)
        if chain > _MAX_REFERENCE_CHAIN:
            raise NotPortable("its schema is nested too deeply")
        if isinstance(node, _Child):
            node, via = node
        rest = dict(node) if isinstance(node, dict) else {}
        if "properties" in rest:
            rest["properties"] = {name: _Child(child, via) for name, child in _properties(rest).items()}
        if "items" in rest or "prefixItems" in rest:
            positions = _list(rest.get("prefixItems")) or _list(rest.get("items"))
            rest["items"] = _Child({"anyOf": positions} if positions else rest.get("items"), via)
        groups = []
        if isinstance(reference := rest.pop("$ref", None), str):
            target = self._target(reference)
            if reference in via:  # it contains itself, so only its type is kept
                target = {"type": target.get("type", "object")}
            groups.append(self.options(target, (*via, reference), chain + 1))
        groups += [self.options(part, via, chain + 1) for part in _list(rest.pop("allOf", None))]
        for key in ("anyOf", "oneOf"):
            if branches := _list(rest.pop(key, None)):
                groups.append([each for branch in branches for each in self.options(branch, via, chain + 1)])
        if isinstance(rest.get("type"), list):
            groups.append([{"type": kind} for kind in rest.pop("type")] or [{}])
        options = [rest]
        for group in groups:
            self._spend(len(options) * len(group))
            options = [_merge(inner, outer) for outer in options for inner in group]
        return options

    def _target(self, reference: str) -> Schema:
        node: Any = self._root if reference.startswith("#") else None
        for part in reference.split("/")[1:]:
            key = unquote(part).replace("~1", "/").replace("~0", "~")
            children = {str(i): each for i, each in enumerate(node)} if isinstance(node, list) else node
            node = children.get(key) if isinstance(children, dict) else None
        return node if isinstance(node, dict) else {}

    def _spend(self, steps: int) -> None:
        self._steps += steps
        if self._steps > MAX_STEPS:
            raise NotPortable("its schema is too large")


def _merge(inner: Schema, outer: Schema) -> Schema:
    merged = inner | outer
    if "properties" in merged:
        first, second = _properties(outer), _properties(inner)
        both = {name: {"allOf": [first[name], second[name]]} for name in first if name in second}
        merged["properties"] = first | second | both
    if "required" in merged:
        merged["required"] = _required(outer) + _required(inner)
    return merged


def _convert(reader: _Reader, node: Any, depth: int) -> Schema:
    options = reader.options(node)
    kept = [option for option in options if _kind(option) != "null"]
    converted = [_convert_option(reader, option, depth) for option in kept]
    forms = list({json.dumps(form): form for form in converted}.values())
    if forms and all("enum" in form for form in forms):
        values = list(dict.fromkeys(value for form in forms for value in form["enum"]))
        words = " / ".join(dict.fromkeys(form["description"] for form in forms if "description" in form))
        forms = [{"type": "string", "enum": values} | ({"description": words} if words else {})]
    if len(forms) == 1:
        result = forms[0]
    elif forms and all("type" in form for form in forms):
        result = {"anyOf": forms}
        if len({form.get("description") for form in forms}) == 1 and "description" in forms[0]:
            result["description"] = [form.pop("description") for form in forms].pop()
    else:
        result = {"description": forms[0]["description"]} if forms and "description" in forms[0] else {}
    if len(kept) < len(options):
        result["description"] = f"{result.get('description', '')} (or null)".strip()
    return result


def _convert_option(reader: _Reader, option: Schema, depth: int) -> Schema:
    kind = _kind(option)
    result: Schema = {"type": kind} if kind else {}
    hints = {key: option[key] for key in _HINTS if option.get(key) is not None}
    if values := _values(option):
        if kind == "string" and all(isinstance(value, str) and value for value in values):
            result["enum"] = values
        else:  # Gemini takes only texts that are not empty
            hints["one of"] = values
    if kind == "object" and depth < MAX_DEPTH and (properties := _properties(option)):
        if unusable := [name for name in properties if not _PROPERTY_NAME.fullmatch(name)]:
            raise NotPortable(f"providers reject its parameter name {unusable[0]!r}")
        result["properties"] = {
            name: _convert(reader, child, depth + 1) for name, child in properties.items()
        }
        if required := [name for name in dict.fromkeys(_required(option)) if name in properties]:
            result["required"] = required
    if kind == "array":
        items = option.get("items") if depth < MAX_DEPTH else {}
        items = _convert(reader, items, depth + 1)
        # LangChain's Gemini converter turns this one form into an array without items.
        if any(form["type"] == "array" for form in items.get("anyOf", ())):
            items = {"description": f"JSON that fits {json.dumps(items, ensure_ascii=False)}"}
        result["items"] = items or {"description": "Any value"}
    notes = ", ".join(f"{key}: {json.dumps(value, ensure_ascii=False)}" for key, value in hints.items())
    words = option.get("description") if isinstance(option.get("description"), str) else ""
    description = f"{words} ({notes})".strip() if notes else words
    return result | ({"description": description} if description else {})


def _restore(reader: _Reader, value: Any, nodes: list[Any], depth: int) -> Any:
    if depth > MAX_DEPTH or not isinstance(value, str | list | dict):
        return value
    options = [option for node in nodes for option in reader.options(node)]
    kinds = {_kind(option) for option in options}
    if isinstance(value, str):
        if kinds & {"string", None}:
            return value
        try:
            parsed = json.loads(value)
            json.dumps(parsed, allow_nan=False)
        except (ValueError, RecursionError):
            return value
        fits = _TYPES.get(type(parsed)) in kinds or (type(parsed) is int and "number" in kinds)
        return _restore(reader, parsed, nodes, depth + 1) if fits else value
    if isinstance(value, list):
        items = [option.get("items") for option in options if _kind(option) == "array"]
        return [_restore(reader, item, items, depth + 1) for item in value]
    restored = {}
    for name, item in value.items():
        children = [_properties(option)[name] for option in options if name in _properties(option)]
        allowed = {_kind(option) for child in children for option in reader.options(child)}
        if item is not None or not children or allowed & {"null", None}:
            restored[name] = _restore(reader, item, children, depth + 1)
    return restored


def _kind(option: Schema) -> str | None:
    if (kind := option.get("type")) in (*_TYPES.values(), "null"):
        return str(kind)
    if "properties" in option or "items" in option:
        return "object" if "properties" in option else "array"
    kinds = {_TYPES.get(type(value), "null") for value in _values(option)}
    return kinds.pop() if len(kinds) == 1 else None


def _values(option: Schema) -> list[Any]:
    return [option["const"]] if "const" in option else _list(option.get("enum"))


def _properties(option: Schema) -> Schema:
    properties = option.get("properties")
    return properties if isinstance(properties, dict) else {}


def _required(option: Schema) -> list[str]:
    return [name for name in _list(option.get("required")) if isinstance(name, str)]


def _list(value: Any) -> list[Any]:
    return value if isinstance(value, list) else []
