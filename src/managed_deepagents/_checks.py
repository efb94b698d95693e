"""Checks on declared values. Each error starts with the field that it is about."""

import difflib
from collections.abc import Collection, Mapping
from typing import Any
from urllib.parse import urlsplit


def choice(field: str, value: object, allowed: Collection[str]) -> str:
    if isinstance(value, str) and value in allowed:
        return value
    raise ValueError(f"{field} is {value!r}.{suggestion(value, allowed)} Use one of: {', '.join(allowed)}.")


def suggestion(value: object, allowed: Collection[str]) -> str:
    close = difflib.get_close_matches(str(value).lower(), list(allowed), n=1)
    return f" Did you mean {close[0]!r}?" if close else ""


def table(field: str, value: object, keys: Collection[str] | None = None) -> dict[str, Any]:
    """Without the keys that are None."""
    if not isinstance(value, Mapping):
        raise ValueError(f"{field} must be a dict, not {type(value).__name__}.")
    if keys is not None:
        for key in value:
            if key not in keys:
                raise ValueError(
                    f"{field} has no key {key!r}.{suggestion(key, keys)} It takes: {', '.join(keys)}."
                )
    return given(**value)


def text(field: str, value: object) -> str:
    if not isinstance(value, str) or not value.strip():
        raise ValueError(f"{field} must be text that is not blank.")
    return value


def texts(field: str, value: object, *, may_be_empty: bool = False) -> list[str]:
    if not isinstance(value, list | tuple) or not (value or may_be_empty):
        raise ValueError(f"{field} must be a list of {'' if may_be_empty else 'one or more '}strings.")
    items = [text(f"{field}[{index}]", item) for index, item in enumerate(value)]
    if len(set(items)) < len(items):
        raise ValueError(f"{field} names something twice.")
    return items


def url(field: str, value: object) -> str:
    address = text(field, value).strip()
    if not address.startswith("${") and urlsplit(address).scheme not in ("http", "https"):
        raise ValueError(f"{field} must start with https:// or http://.")
    return address


def headers(field: str, value: object) -> dict[str, str]:
    found = table(field, value)
    for name, each in found.items():
        if not isinstance(each, str):
            raise ValueError(f"{field}[{name!r}] must be text.")
    return found


def positive(field: str, value: object) -> int:
    if type(value) is not int or value < 1:
        raise ValueError(f"{field} must be a whole number above 0, not {value!r}.")
    return value


def given(**values: Any) -> dict[str, Any]:
    return {name: value for name, value in values.items() if value is not None}
