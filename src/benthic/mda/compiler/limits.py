"""Finds a project's limits, and refuses any that are written where they would be ignored."""

import difflib
import re
from collections.abc import Iterator, Mapping
from typing import Any

from benthic.base.errors import BenthicError
from benthic.mda.compiler.project import APP_CONFIG, ProjectFacts, Selection
from benthic.mda.compiler.syntax import Module
from benthic.pricing import Usage, price
from benthic.server.allowances import GUEST_NAMES, read_limits
from benthic.settings.config import read_json, read_toml

_CODE = re.compile(r"(?!skills/).*\.(py|[cm]?[jt]s|[jt]sx)(?<!\.d\.ts)", re.IGNORECASE)
_NAMED_FOR_LIMITS = re.compile(r"limits?\.(py|[cm]?[jt]s|[jt]sx|json|toml|ya?ml)", re.IGNORECASE)
_IMPORTS_OURS = re.compile(r"managed.deepagents")
# In a call or an import, and not in a comment.
_DEFINES = re.compile(r"^(?:(?!#|//|\* ).)*\bdefine_?limits?(\s*\(|\s+as\b)", re.IGNORECASE | re.MULTILINE)
_NAMES_A_LIMIT = re.compile(r"\b(total_?)?(runs_?per_?minute|dollars_?per_?day|steps_?per_?run)\b", re.I)
_EXPORTS_LIMITS = re.compile(r"^(export const )?limits\b", re.MULTILINE)
_SHARED = "all callers count as one, so they share each caller's runs and dollars."


def declaring_file(selection: Selection, wanted: str | None) -> str | None:
    """Return `wanted` if it declares limits. A file of that name may also be an ordinary module."""
    found = None
    for name in (*selection.files, *selection.left_out):
        path = selection.root / name
        if not ((_CODE.fullmatch(name) or _NAMED_FOR_LIMITS.fullmatch(name)) and path.is_file()):
            continue
        text = path.read_text(errors="replace")
        if not _declares(name, text, is_managed=bool(wanted)):
            continue
        if name != wanted:
            raise _misplaced(f"The limits in {name}", wanted)
        selection.refuse_left_out(name)
        found = name
    if wanted and APP_CONFIG in selection.files:
        for key in _limit_keys(read_json(selection.files[APP_CONFIG]).values):
            raise _misplaced(f"{APP_CONFIG}: {key}", wanted)
    if wanted == "limits.py" and "pyproject.toml" in selection.files:
        ours = read_toml(selection.files["pyproject.toml"]).table("tool").table("mda")
        for key in _limit_keys(ours.values):
            raise _misplaced(f"pyproject.toml: tool.mda.{key}", wanted)
    return found


def _declares(name: str, text: str, *, is_managed: bool) -> bool:
    if _IMPORTS_OURS.search(text) and _DEFINES.search(text):
        return True
    # Such as a bare dict in limits.py, or a limits.yaml.
    is_meant = is_managed and _NAMED_FOR_LIMITS.fullmatch(name) and _NAMES_A_LIMIT.search(text)
    return bool(is_meant and (_EXPORTS_LIMITS.search(text) or not _CODE.fullmatch(name)))


def refuse_stray_keywords(module: Module) -> None:
    """Refuse the likes of `define_identity(limits=...)`, which would otherwise show only at the start."""
    for call in module.calls():
        for keyword in (each for each in call.keywords if each.arg in ("limits", "guests", *GUEST_NAMES)):
            if module.imported_name(call.func) not in ("", "define_limits"):
                raise _misplaced(f"{module.name}:{keyword.lineno}: {keyword.arg}", "limits.py")


def check_managed(facts: ProjectFacts, file: str) -> list[str]:
    """Check the limits of a managed project. Returns notes."""
    identity = file.replace("limits", "identity")
    if "guests" in facts.limits and not facts.may_have_guests:
        raise BenthicError(
            f"{file}: guests would have no effect, since the agent has none. "
            f"Remove it, or add providers.guest() in {identity}."
        )
    is_shared = not facts.has_identity and _limits_each_caller(facts.limits)
    notes = [f"{file}: with no {identity}, {_SHARED}"] if is_shared else []
    declared = read_limits(facts.limits)
    return notes + [
        f"{file}: {model} has no known price, so runs will refuse to call it. Give one in prices."
        for model in (facts.models if declared.declares_dollars else ())
        if ":" in model and not declared.price_of(model) and price(Usage(1), model) is None
    ]


def check_app(selection: Selection, config: Mapping[str, Any]) -> list[str]:
    """Check the limits of a plain LangGraph app. Returns notes."""
    declaring_file(selection, None)
    for key in _limit_keys({key: value for key, value in config.items() if key != "limits"}):
        raise _misplaced(f"{APP_CONFIG}: {key}", None)
    try:
        read_limits(declared := config.get("limits", {}))
    except ValueError as error:
        raise BenthicError(f"{APP_CONFIG}: {error}") from error
    if config.get("auth"):
        return []
    if "guests" in declared:
        raise BenthicError(f"{APP_CONFIG}: limits.guests would have no effect. Remove it, or add auth.")
    return [f"{APP_CONFIG}: with no auth, {_SHARED}"] if _limits_each_caller(declared) else []


def _limits_each_caller(declared: Mapping[str, Any]) -> bool:
    return "runs_per_minute" in declared or "dollars_per_day" in declared


def _limit_keys(table: Mapping[str, Any], prefix: str = "") -> Iterator[str]:
    for key, value in table.items():
        if difflib.get_close_matches(key.lower(), ("limits", "rate_limits", *GUEST_NAMES), cutoff=0.85):
            yield prefix + key
        elif key in ("http", "auth") and isinstance(value, dict):
            yield from _limit_keys(value, f"{key}.")


def _misplaced(what: str, wanted: str | None) -> BenthicError:
    place = {
        "limits.py": "Write `limits = define_limits(...)` in limits.py, beside agent.py.",
        "limits.ts": "Write `export const limits = defineLimits({...})` in limits.ts, beside the agent.",
        None: f'An app declares them under "limits", at the top of its {APP_CONFIG}.',
    }
    return BenthicError(f"{what} would have no effect. {place[wanted]}")
