"""Why a reply ended. Only the reasons that are listed as good let it stand."""

from typing import Any, Literal

from langchain_core.messages import AIMessage

from benthic.base.frozen import frozen
from benthic.models.faults import BadReply, Kind

Ending = Literal["done", "output_limit", "paused"]

_GOOD: dict[Ending, str] = {
    "done": "stop end_turn stop_sequence completed complete eos eos_token "
    "tool_use tool_call tool_calls function_call",
    "output_limit": "length max_tokens max_output_tokens continuation",
    "paused": "pause_turn",
}
_BAD: dict[Kind, str] = {
    "transient": "error network_error insufficient_system_resource schema_enforcement_failed "
    "malformed_function_call malformed_response malformed_tool_use malformed_model_output",
    "overflow": "model_context_window_exceeded model_length",
    "reasoning": "missing_thought_signature",
    "refused": "refusal content_filter content_filtered guardrail_intervened sensitive safety recitation "
    "prohibited_content blocklist spii image_safety image_prohibited_content image_recitation",
}
_ENDINGS = {reason: ending for ending, reasons in _GOOD.items() for reason in reasons.split()}
_FAULTS = {reason: kind for kind, reasons in _BAD.items() for reason in reasons.split()}
_REASON_FIELDS = ("stop_reason", "finish_reason", "stopReason", "done_reason")


@frozen
class _Stop:
    reason: str
    details: tuple[Any, ...] = ()
    is_refusal: bool = False


def ending_of(reply: AIMessage) -> Ending:
    """Tell how a reply ended. Raises `BadReply`, with the provider's reason, if it must not be used."""
    stop = _stop_of(reply)
    reason = stop.reason.lower()
    if not stop.is_refusal:
        if reason in _ENDINGS:
            return _ENDINGS[reason]
        # Another package's client may have a word of its own for a good end, and then translates it.
        translated = reply.response_metadata.get("normalized_finish_reason")
        if reason not in _FAULTS and translated in _ENDINGS:
            return _ENDINGS[translated]
    kind = "refused" if stop.is_refusal else _FAULTS.get(reason, "other")
    what = {"refused": "The reply was refused", "overflow": "The context window is full"}
    said = ": ".join(map(str, filter(None, [stop.reason, *stop.details])))
    raise BadReply(kind, f"{what.get(kind, 'The reply ended early')} ({said})")


def _stop_of(reply: AIMessage) -> _Stop:
    metadata = reply.response_metadata
    feedback = metadata.get("prompt_feedback") or {}
    if blocked := feedback.get("block_reason"):
        return _Stop(getattr(blocked, "value", blocked), (feedback.get("block_reason_message"),), True)
    refusals = [block.get("refusal") for block in reply.content if isinstance(block, dict)]
    if refusal := next(filter(None, [*refusals, reply.additional_kwargs.get("refusal")]), None):
        return _Stop("refusal", (refusal,), True)
    # A model that gives no reason at all, such as a scripted one, has finished.
    reason = next(filter(None, map(metadata.get, _REASON_FIELDS)), None) or "stop"
    reason = (metadata.get("incomplete_details") or {}).get("reason") or reason
    details = metadata.get("stop_details") or {}
    return _Stop(
        str(reason), (details.get("category"), details.get("explanation"), metadata.get("finish_message"))
    )
