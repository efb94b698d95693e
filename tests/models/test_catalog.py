"""Our facts about models, and every name that we suggest, against the installed SDKs' own data."""

import importlib
import re
from pathlib import Path

import genai_prices
import pytest
from anthropic._data.deprecated_models import DEPRECATED_MODELS

from benthic.agent.events import Usage
from benthic.models.catalog import EFFORTS, abilities_of, nearest_effort
from benthic.pricing import price
from benthic.settings.providers import GATEWAYS, MAKERS
from support.model_server import catalogue

ROOT = Path(__file__).parents[2]
PROFILES = {
    name: profile
    for package in ("openai", "anthropic", "google_genai")
    for name, profile in importlib.import_module(f"langchain_{package}.data._profiles")._PROFILES.items()
}
NAME = re.compile(r"(?<![\w/.-])(?:gpt-\d|claude-[a-z]+-\d|gemini-\d)[\w.-]*(?<![.-])")


def is_current(name):
    served = (catalogue.openai_models() | catalogue.anthropic_models() | catalogue.gemini_models()).get(name)
    is_deprecated = name in DEPRECATED_MODELS or PROFILES.get(name, {}).get("status") == "deprecated"
    return bool(served) and not served.shutdown_date and not is_deprecated


def test_no_default_scaffold_or_example_names_a_model_that_is_gone_or_going():
    folders = ("README.md", "docs", "examples", "src", "benchmarks", "scripts", ".ci")
    files = [file for each in folders for file in (ROOT / each, *(ROOT / each).rglob("*")) if file.is_file()]
    ignored = ("node_modules", "__pycache__", ".mda", "catalog.py")
    retired = {name for provider in MAKERS for name in provider.retired_defaults}
    named = {
        (name, file.name)
        for file in files
        if not set(ignored) & set(file.parts) and file.suffix != ".png"
        for name in NAME.findall(file.read_text(errors="replace"))
        # The manual says what took the place of the retired defaults, which old stores still name.
        if not (name in retired and file.name in ("providers.py", "models.md", "released_fixtures.py"))
    }
    assert {name for provider in MAKERS for name in provider.defaults} <= {name for name, _ in named}
    assert {(name, file) for name, file in named if not is_current(name)} == set()
    assert not any(map(is_current, [*retired, "claude-opus-4-5", "gpt-5.1", "gemini-4-argon"]))


@pytest.mark.parametrize("provider", GATEWAYS, ids=lambda provider: provider.name)
def test_a_gateways_defaults_have_a_window_an_effort_and_a_price(provider):
    for name in provider.defaults:
        abilities = abilities_of(name, at_gateway=True)
        assert abilities.window and abilities.efforts, name
    assert price(Usage(1000, 10), f"{provider.name}:{provider.defaults[0]}")


def test_the_catalog_agrees_with_langchains_profiles():
    compared = 0
    for name, profile in PROFILES.items():
        ours = abilities_of(name)
        if not (ours.window and profile.get("tool_calling") and is_current(name)):
            continue
        compared += 1
        assert profile["max_input_tokens"] - profile["max_output_tokens"] <= ours.window, name
        assert ours.window <= profile["max_input_tokens"] and ours.output == profile["max_output_tokens"], (
            name
        )
        assert ours.images == profile["image_inputs"] and bool(ours.efforts) == profile["reasoning_output"], (
            name
        )
        if (levels := profile.get("reasoning_effort_levels")) and not name.endswith("-pro"):
            # Claude's "none" is no level, but thinking that is turned off.
            assert set(ours.efforts) - {"none"} == set(levels) - {"none"}, name
            assert name.startswith("claude") or ("none" in ours.efforts) == ("none" in levels), name
    assert compared > 40


def test_the_price_rises_where_the_price_list_says():
    def rate(name, tokens):
        return genai_prices.calc_price(genai_prices.Usage(input_tokens=tokens), name).total_price / tokens

    for name in ("gpt-5.5", "gpt-6.1-terra", "claude-haiku-5-5", "gemini-3.1-pro-preview", "grok-4.7"):
        step = abilities_of(name).price_step
        assert rate(name, 1000) == rate(name, step - 10) < rate(name, step + 10)


@pytest.mark.parametrize(
    ("name", "family"),
    [
        ("gpt-5.2-2025-12-11", "gpt-5.2"),
        ("gpt-5-2025-08-07", "gpt-5"),
        ("gpt-7-sol", "gpt-6.2-sol"),
        ("gpt-10", "gpt-6.1-terra"),
        ("ft:gpt-5.4-mini:acme::1", "gpt-5.4-mini"),
        ("claude-opus-5-20260724", "claude-opus-5"),
        ("claude-sonnet-6", "claude-sonnet-5-6"),
        ("anthropic/claude-sonnet-4.6", "claude-sonnet-4-6"),
        ("eu.anthropic.claude-haiku-4-5-20251001-v1:0", "claude-haiku-4-5"),
        ("claude-haiku-4-5@20251001", "claude-haiku-4-5"),
        ("models/Gemini-5-Lithium", "gemini-4-carbon"),
    ],
)
def test_a_dated_newer_or_prefixed_name_is_of_its_family(name, family):
    assert abilities_of(name) == abilities_of(family) and abilities_of(name).window


def test_reasoning_is_never_turned_off_unasked():
    for wanted in EFFORTS[1:]:
        assert nearest_effort(wanted, ("none", "high")) == "high"
    assert (
        nearest_effort("medium", ("low", "high")) == "high"
        and nearest_effort("none", ("low", "high")) == "low"
    )


def test_a_name_that_only_looks_like_a_newer_models_gets_none_of_its_abilities():
    assert abilities_of("gpt-4-32k").window < 32_768
    assert not any(abilities_of(name).window for name in ("gpt-neo", "gpt-neox-20b", "gpt-j-6b"))
    assert abilities_of("o3-mini").images is False and abilities_of("o4-mini").images
