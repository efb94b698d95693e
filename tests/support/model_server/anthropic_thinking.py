"""Which forms of thinking each generation of Claude takes, and what a thinking block is bound to."""

import hashlib
import json

from .catalogue import version
from .request import require
from .tokens import NONCE_BYTES, nonce_of

BINDING_BETA = "thinking-binding-controls-2026-08-01"
THINKING_BLOCKS = ("thinking", "redacted_thinking")
MIN_BUDGET = 1024
SETTINGS = {
    "enabled": {"budget_tokens", "display", "block_binding"},
    "adaptive": {"display", "block_binding"},
    "disabled": set(),
    "between_tools": set(),
}


def check_settings(request):
    body, thinking = request.body, _settings(request)
    effort = (body.get("output_config") or {}).get("effort")
    if effort:
        require(
            request.served.efforts or version(request.model) > (4, 5), "This model does not support effort."
        )
        require(
            request.served.takes(effort),
            f"This model does not support effort level '{effort}'. "
            f"Supported levels: {', '.join(sorted(request.served.efforts or ()))}.",
        )
    if not thinking:
        return
    kind = thinking["type"]
    require(kind in _forms(request.model), f'"thinking.type.{kind}" is not supported for this model.')
    allowed = SETTINGS[kind] if _has_binding_beta(request) else SETTINGS[kind] - {"block_binding"}
    extra = thinking.keys() - allowed - {"type"}
    require(not extra, f"thinking.{kind}.{min(extra, default='')}: Extra inputs are not permitted")
    require(
        _thinks(request) or effort not in ("xhigh", "max") or version(request.model) < (5, 0),
        f"output_config.effort '{effort}' is not supported when thinking is disabled.",
    )
    if kind == "enabled":
        require(
            thinking["budget_tokens"] >= MIN_BUDGET,
            f"thinking.enabled.budget_tokens: Input should be greater than or equal to {MIN_BUDGET}",
        )
        require(
            body["max_tokens"] > thinking["budget_tokens"],
            "`max_tokens` must be greater than `thinking.budget_tokens`.",
        )


def check_binding(request, signer):
    """Refuses a block that no longer follows what it first followed, unless it may be dropped."""
    behavior = (_settings(request).get("block_binding") or {}).get("prefix_mismatch_behavior")
    if not _binds(request.model) or behavior == "drop_block" or b'thinking"' not in request.raw:
        return
    previous = None
    for where, block, prefix in _thinking_blocks(request.body):
        seal = _seal_of(block)
        # Blocks may go from the start, but not from between two that stay.
        is_in_line = previous is None or signer.came_after.get(seal, previous) == previous
        previous = seal
        require(
            nonce_of(seal) == prefix and is_in_line,
            f"{where}: Invalid `signature` in `{block['type']}` block. The block is bound to a different "
            "conversation. Remove the block, or set `thinking.block_binding.prefix_mismatch_behavior` to "
            '"drop_block".',
        )


def blocks(request, reply, signer):
    if not reply.reasoning or not _thinks(request):
        return []
    block = _block(request, reply, signer)
    earlier = [_seal_of(each) for _, each, _ in _thinking_blocks(request.body)]
    signer.came_after[_seal_of(block)] = earlier[-1] if earlier else None
    return [block]


def _seal_of(block):
    return block.get("signature") or block["data"]


def _block(request, reply, signer):
    prefix = _whole_prefix(request.body)
    if reply.redacted:
        return {"type": "redacted_thinking", "data": signer.sign(nonce=prefix)}
    usual = "summarized" if version(request.model) < (4, 7) else "omitted"
    text = "" if (_settings(request).get("display") or usual) == "omitted" else reply.reasoning
    return {"type": "thinking", "thinking": text, "signature": signer.sign(text, prefix)}


def _settings(request):
    return request.body.get("thinking") or {}


def _has_binding_beta(request):
    return BINDING_BETA in ",".join(request.headers.get_all("anthropic-beta", []))


def _is_fable_class(model):
    return "fable" in model or "mythos" in model


def _forms(model):
    generation = version(model)
    always_thinks = _is_fable_class(model) or (generation >= (5, 5) and "haiku" not in model)
    taken = {
        "enabled": generation < (4, 7),
        "adaptive": generation >= (4, 6),
        "disabled": not always_thinks,
        "between_tools": "sonnet" in model and generation == (5, 5),
    }
    return [form for form in taken if taken[form]]


def _thinks(request):
    usual = "adaptive" if version(request.model) >= (5, 0) else "disabled"
    return _settings(request).get("type", usual) in ("enabled", "adaptive")


def _binds(model):
    return version(model) >= ((5, 1) if _is_fable_class(model) else (5, 5))


def _thinking_blocks(body):
    """Each one's place, itself, and the digest of all that came before its message."""
    for index, (message, prefix) in enumerate(zip(body["messages"], _prefixes(body), strict=False)):
        for position, block in enumerate(_unmarked(message["content"])):
            if block["type"] in THINKING_BLOCKS:
                yield f"messages.{index}.content.{position}", block, prefix


def _whole_prefix(body):
    *_, last = _prefixes(body)
    return last


def _prefixes(body):
    """The digest before each message, and after the last. Earlier thinking may go without harm."""
    digest = hashlib.sha256(_canonical([_unmarked(body.get("system")), _unmarked(body.get("tools"))]))
    for message in body["messages"]:
        yield digest.digest()[:NONCE_BYTES]
        for block in _unmarked(message["content"]):
            if block["type"] not in THINKING_BLOCKS:
                digest.update(_canonical([message["role"], block]))
    yield digest.digest()[:NONCE_BYTES]


def _unmarked(content):
    """As blocks, and without the cache marks, which may move."""
    if isinstance(content, str):
        return [{"type": "text", "text": content}]
    return [
        {
            name: _unmarked(value) if name == "content" else value
            for name, value in block.items()
            if name != "cache_control"
        }
        for block in content or []
    ]


def _canonical(value):
    return json.dumps(value, sort_keys=True).encode()
