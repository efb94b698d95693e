"""Pydantic's schemas, cut down to what a model needs to read."""

from typing import Any

from pydantic import BaseModel

_NOISE = ("title", "additionalProperties", "$defs")


def compact_schema(model: type[BaseModel]) -> dict[str, Any]:
    """A flat JSON schema with no references, titles or null unions, which every provider accepts."""
    schema = model.model_json_schema()
    definitions = schema.get("$defs", {})

    def compact(node: dict[str, Any]) -> dict[str, Any]:
        options = [option for option in node.get("anyOf", []) if option.get("type") != "null"]
        if len(options) == 1:
            return compact(options[0] | {key: value for key, value in node.items() if key != "anyOf"})
        if "$ref" in node:
            target = definitions[node["$ref"].rpartition("/")[2]]
            return compact(target | {key: value for key, value in node.items() if key != "$ref"})
        kept = {key: value for key, value in node.items() if key not in _NOISE and value is not None}
        if kept.get("default") is False:
            del kept["default"]
        if "properties" in kept:
            kept["properties"] = {name: compact(child) for name, child in kept["properties"].items()}
        if "items" in kept:
            kept["items"] = compact(kept["items"])
        return kept

    return compact(schema)
