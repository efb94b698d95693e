"""What each family of models can take and do. A dated or newer name gets its family's newest row."""

import re
from dataclasses import replace
from functools import cache
from typing import Literal

from benthic.base.errors import BenthicError
from benthic.base.frozen import frozen

EFFORTS = ("none", "minimal", "low", "medium", "high", "xhigh", "max")
Version = tuple[int, int]
Sampling = Literal["always", "unless_reasoning", "never"]


@frozen
class Abilities:
    """What a model can take and do. None means that we don't know."""

    window: int | None = None  # for the input alone
    output: int | None = None
    images: bool | None = None
    efforts: tuple[str, ...] | None = None  # empty for a model whose reasoning can't be set
    price_step: int | None = None  # a request of more tokens costs more for each
    budgeted: bool = False  # its reasoning is set in tokens, not in levels
    binds_reasoning: bool = False  # it refuses its own reasoning once anything before that has changed
    sampling: Sampling = "always"  # when it takes a temperature, a top_p or a top_k


def _levels(names: str) -> tuple[str, ...]:
    return tuple(names.split())


_THREE = _levels("low medium high")
_FOUR = (*_THREE, "xhigh")
_FIVE = (*_FOUR, "max")
_MILLION = 1_048_576
_UNNUMBERED = (99, 0)  # such as gemini-pro-latest


def _gpt(efforts: tuple[str, ...], *, long: bool = True) -> Abilities:
    # OpenAI's published windows, 400,000 and 1,050,000, include the output.
    window, price_step = (922_000, 272_000) if long else (272_000, None)
    return Abilities(window, 128_000, True, efforts, price_step, sampling="unless_reasoning")


def _claude(efforts: tuple[str, ...], *, binds: bool = False, price_step: int | None = None) -> Abilities:
    return Abilities(1_000_000, 128_000, True, efforts, price_step, binds_reasoning=binds, sampling="never")


def _budgeted_claude(output: int) -> Abilities:
    return Abilities(200_000, output, True, ("none", *_THREE), budgeted=True, sampling="unless_reasoning")


def _gemini(efforts: tuple[str, ...], sampling: Sampling = "always") -> Abilities:
    return Abilities(_MILLION, 65_536, True, efforts, sampling=sampling)


# The first row whose pattern starts the name, and whose version the name has reached, applies.
_Rows = tuple[tuple[str, Version, Abilities], ...]
_MAKERS_MODELS: _Rows = (
    (r"gpt-(oss|35|(?!\d|.*-latest))", (0, 0), Abilities()),  # other makers use the prefix too
    (r"gpt-4-32k", (0, 0), Abilities(28_672, 4096, False, ())),
    (r"gpt-.*chat", (5, 0), Abilities(112_000, 16_384, True, ())),
    (r"gpt-.*-pro", (5, 4), _gpt(_FOUR[1:])),
    (r"gpt-.*-pro", (5, 2), _gpt(_FOUR[1:], long=False)),
    (r"gpt-.*-pro", (5, 0), _gpt(("high",), long=False)),
    (r"gpt-.*(mini|nano)", (5, 4), _gpt(("none", *_FOUR), long=False)),
    (r"gpt-.*astra", (6, 0), _gpt(_FIVE)),
    (r"gpt-.*sol", (6, 1), _gpt(_FIVE)),
    (r"gpt-", (5, 6), _gpt(("none", *_FIVE))),
    (r"gpt-", (5, 4), _gpt(("none", *_FOUR))),
    (r"gpt-", (5, 2), _gpt(("none", *_FOUR), long=False)),
    (r"gpt-", (5, 1), _gpt(("none", *_THREE), long=False)),
    (r"gpt-", (5, 0), _gpt(("minimal", *_THREE), long=False)),
    (r"gpt-", (4, 1), Abilities(1_014_808, 32_768, True, ())),
    (r"gpt-4o", (4, 0), Abilities(111_616, 16_384, True, ())),
    (r"o[13]-mini", (1, 0), Abilities(100_000, 100_000, False, _THREE, sampling="never")),
    (r"o\d", (1, 0), Abilities(100_000, 100_000, True, _THREE, sampling="never")),
    (r"claude-haiku", (5, 5), _claude(_FIVE, binds=True, price_step=100_000)),
    (r"claude-(fable|mythos)", (5, 1), _claude(_FIVE, binds=True)),
    (r"claude-(fable|mythos)", (0, 0), _claude(_FIVE)),
    (r"claude-", (5, 5), _claude(_FIVE, binds=True)),
    (r"claude-", (4, 7), _claude(("none", *_FIVE))),
    (r"claude-", (4, 6), replace(_claude(("none", *_THREE, "max")), sampling="unless_reasoning")),
    (r"claude-", (4, 5), _budgeted_claude(64_000)),
    (r"claude-", (3, 7), _budgeted_claude(32_000)),
    (r"claude-", (3, 0), Abilities(200_000, 8192, True, ())),
    (r"gemini-.*(image|live|tts|audio)", (0, 0), Abilities(images=True, efforts=())),
    (r"gemini-.*pro", (3, 0), Abilities(_MILLION, 65_536, True, _THREE, 200_000)),
    (r"gemini-.*lite", (3, 5), _gemini(("minimal", *_THREE), "never")),
    (r"gemini-.*(hydrogen|neon)", (4, 0), _gemini(_FOUR, "never")),
    (r"gemini-", (3, 7), _gemini(_THREE, "never")),
    (r"gemini-", (3, 6), _gemini(("minimal", *_THREE), "never")),
    (r"gemini-", (3, 0), _gemini(("minimal", *_THREE))),
    (r"gemini-", (2, 5), Abilities(_MILLION, 65_536, True, _THREE, budgeted=True)),
    (r"gemini-", (1, 0), Abilities(_MILLION, 8192, True, ())),
    (r"grok-.*(reasoning|build|code)", (0, 0), Abilities(256_000, None, True, (), 200_000)),
    (r"grok-", (4, 5), Abilities(500_000, None, True, _FOUR, 200_000)),
    (r"grok-", (4, 3), Abilities(1_000_000, None, True, ("none", *_FOUR), 200_000)),
)
# Anybody can serve these, with any window, so the rows hold only for the gateways that we know.
_OPEN_MODELS: _Rows = (
    (r"deepseek-.*pro", (4, 0), Abilities(1_000_000, None, False, _levels("none high max"))),
    (r"deepseek-.*flash", (4, 0), Abilities(1_000_000, None, True, _levels("none low high max"))),
    (r"gpt-oss", (0, 0), Abilities(131_072, None, False, _THREE)),
    (r"qwen3\.8", (3, 8), Abilities(131_072, None, True, ("none", *_THREE))),
    (r"kimi-", (3, 0), Abilities(1_000_000, None, True, _levels("low high max"))),
    (r"(zai-)?glm-.*flash", (5, 3), Abilities(1_000_000, None, True, _levels("low high max"))),
    (r"(zai-)?glm-", (5, 3), Abilities(1_000_000, None, False, _levels("low high max"))),
    (r"mistral-large-(latest|[4-9]\b)", (0, 0), Abilities(1_000_000, None, True, _THREE)),
    (
        r"m(ag)?istral-(medium|small)-(latest|2[6-9])",
        (0, 0),
        Abilities(262_144, None, True, ("none", "high")),
    ),
    (r"mistral-\d", (5, 0), Abilities(1_000_000, None, True, _levels("low high max"))),
)
_SEES_IMAGES = re.compile(r"\bvl\b|\dvl|vision|llava|pixtral|gemma-?[3-9]")


def plain_name(model: str) -> str:
    """The name without what a gateway, a cloud or a fine-tune puts before it."""
    return re.sub(r"^(ft:|([a-z-]+\.)*(anthropic|openai)\.)", "", model.lower().rpartition("/")[2])


def version_of(model: str) -> Version:
    found = re.search(r"(?<!\d)(\d\d?)(?:[.p-](\d\d?))?(?!\d)", plain_name(model))
    return (int(found[1]), int(found[2] or 0)) if found else _UNNUMBERED


@cache
def abilities_of(model: str, *, at_gateway: bool = False) -> Abilities:
    name, version = plain_name(model), version_of(model)
    for pattern, since, abilities in (*_OPEN_MODELS, *_MAKERS_MODELS) if at_gateway else _MAKERS_MODELS:
        if version >= since and re.match(pattern, name):
            return abilities
    # A gateway refuses an image that its model can't see. A local server may drop it in silence.
    return Abilities(images=True if at_gateway or _SEES_IMAGES.search(name) else None)


def parse_effort(text: str, source: str = "The effort") -> str:
    level = text.strip().lower()
    level = "none" if level == "off" else level
    if level not in EFFORTS:
        raise BenthicError(f"{source} can't be {text!r}. Use one of: {', '.join(EFFORTS)}.")
    return level


def nearest_effort(wanted: str, levels: tuple[str, ...]) -> str:
    """The closest level, and of two the higher. Reasoning is turned off only when that is wanted."""
    candidates = [level for level in levels if level != "none" or wanted == "none"]
    position = EFFORTS.index(wanted)
    return min(reversed(candidates), key=lambda level: abs(EFFORTS.index(level) - position))


def thinking_budget(effort: str) -> int:
    """The tokens that an effort stands for, where a model's reasoning is set in tokens."""
    return {"low": 2048, "medium": 8192}.get(effort, 24_576)
