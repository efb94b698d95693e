"""Which models OpenAI, Anthropic and Google serve. The SDKs are read as text, as imports are slow."""

import ast
import functools
import importlib.util
import re
import runpy
from dataclasses import dataclass
from pathlib import Path

TODAY = "2026-12-31"  # Fixed, so that no test starts to fail overnight.


@dataclass(frozen=True)
class Model:
    efforts: tuple[str, ...] | None = None  # None when nothing says which it takes.
    default_effort: str | None = None
    max_input_tokens: int | None = None
    max_output_tokens: int | None = None
    shutdown_date: str | None = None

    def takes(self, effort):
        return effort is None or self.efforts is None or effort in self.efforts


def version(name):
    """(5, 2) for gpt-5.2 and (4, 5) for claude-haiku-4-5-20251001. A name with none is the newest."""
    found = re.search(r"-(\d+)(?:[.-](\d)(?!\d))?", name)
    return (int(found[1]), int(found[2] or 0)) if found else (99, 0)


@functools.cache
def openai_models():
    names, shutdowns = set(), {}
    for file in "chat_model.py", "responses_model.py":
        path = _installed("openai", f"types/shared/{file}")
        names |= _literals(path)
        for note in re.split(r"\n- ", path.read_text())[1:]:
            date = re.search(r"\d{4}-\d\d-\d\d", note.rpartition('":')[2])
            # A note with no date is about a name that never worked.
            shutdowns |= dict.fromkeys(re.findall(r'"([\w.-]+)"', note), date[0] if date else TODAY)
    return _models(names, "langchain_openai", shutdowns)


@functools.cache
def anthropic_models():
    return _models(_literals(_installed("anthropic", "types/model.py")), "langchain_anthropic", {})


@functools.cache
def gemini_models():
    names = _literals(_installed("google", "genai/_gaos/types/interactions/model.py"))
    return _models(names, "langchain_google_genai", {})


def _models(listed, package, shutdowns):
    profiles = runpy.run_path(str(_installed(package, "data/_profiles.py")))["_PROFILES"]
    # A profile with no window is what is left of a model that has gone.
    names = listed | {name for name, profile in profiles.items() if profile.get("max_input_tokens")}
    return {
        name: _model(profiles.get(name) or profiles.get(_undated(name), {}), shutdowns.get(name))
        for name in sorted(names)
        if shutdowns.get(name, "9999") > TODAY
    }


def _model(profile, shutdown_date):
    efforts = profile.get("reasoning_effort_levels")
    if not efforts and profile.get("max_input_tokens") and not profile.get("reasoning_output"):
        efforts = ()
    return Model(
        None if efforts is None else tuple(efforts),
        profile.get("reasoning_effort_default"),
        profile.get("max_input_tokens"),
        profile.get("max_output_tokens"),
        shutdown_date,
    )


def _undated(name):
    return re.sub(r"-\d{4}-?\d\d-?\d\d$", "", name)


def _installed(package, file):
    folders = importlib.util.find_spec(package).submodule_search_locations
    return next(path for folder in folders if (path := Path(folder, file)).exists())


def _literals(path):
    return {
        name.value
        for node in ast.walk(ast.parse(path.read_text()))
        if isinstance(node, ast.Subscript) and getattr(node.value, "id", "") == "Literal"
        for name in node.slice.elts
    }
