"""Reads recorded traffic with none of the product's code, to say what the product should make of it.

A recording is one JSON object a line, with `source`, `call`, `host`, `request`, `status` and `response`.
Its file is named after its wire format, such as `anthropic.jsonl`.
"""

import base64
import json
from dataclasses import dataclass, field
from pathlib import Path


@dataclass
class Recording:
    wire: str
    source: str
    call: int
    host: str
    request: dict
    status: int
    response: str
    next_request: dict | None = None  # if the provider accepted it

    @property
    def events(self):
        lines = (line.partition(":")[2].strip() for line in self.response.split("\n") if line[:5] == "data:")
        return [json.loads(line) for line in lines if line != "[DONE]"]


@dataclass
class Said:
    text: str = ""
    reasoning: str = ""
    calls: list = field(default_factory=list)  # (ID or None, name, arguments)
    seals: list = field(default_factory=list)  # signatures and encrypted reasoning, in order
    tokens: tuple | None = None  # in and out


def load(folder):
    recordings = [
        Recording(file.stem, **json.loads(line))
        for file in sorted(Path(folder).glob("*.jsonl"))
        for line in file.read_text().split("\n")
        if line.strip()
    ]
    accepted = {
        (each.wire, each.source, each.call): each.request for each in recordings if each.status == 200
    }
    for each in recordings:
        each.next_request = accepted.get((each.wire, each.source, each.call + 1))
    return recordings


def history(wire, request):
    turns = request[{"responses": "input", "gemini": "contents"}.get(wire, "messages")]
    return [
        turn
        for turn in turns
        if not isinstance(turn, dict) or turn.get("role") not in ("system", "developer")
    ]


def streamed(recording):
    """All that the model said in a recorded stream."""
    said, events = Said(), recording.events
    if recording.wire == "anthropic":
        return _anthropic_stream(events)
    if recording.wire == "chat":
        return _chat_stream(events)
    if recording.wire == "responses":
        said = replayed(
            "responses", [event["item"] for event in events if event["type"].endswith("item.done")]
        )
        usage = events[-1]["response"]["usage"]
        said.tokens = (usage["input_tokens"], usage["output_tokens"])
        return said
    parts = [part for event in events for part in event["candidates"][0].get("content", {}).get("parts", [])]
    said = replayed("gemini", [{"role": "model", "parts": parts}])
    counts = [event.get("usageMetadata", {}) for event in events]
    # With Google's own tools, the last count of the output leaves out the steps before it.
    written = max(each.get("candidatesTokenCount", 0) + each.get("thoughtsTokenCount", 0) for each in counts)
    said.tokens = (counts[-1]["promptTokenCount"] + counts[-1].get("toolUsePromptTokenCount", 0), written)
    return said


def replayed(wire, turns):
    """What the model's own turn at the start of these says, as a request holds it."""
    said = Said()
    for turn in turns:
        if turn.get("role") in ("user", "tool") or turn.get("type", "").endswith("call_output"):
            break
        blocks = [turn] if "role" not in turn else turn.get("parts") or turn.get("content") or []
        for block in [{"text": blocks}] if isinstance(blocks, str) else blocks:
            _read_block(block, said)
        said.reasoning += turn.get("reasoning_content") or turn.get("reasoning") or ""
        for detail in turn.get("reasoning_details") or ():
            said.seals += filter(None, [detail.get("signature") or detail.get("data")])
            said.reasoning += detail.get("text") or detail.get("summary") or ""
        for call in turn.get("tool_calls") or ():
            said.calls.append(
                (call["id"], call["function"]["name"], json.loads(call["function"]["arguments"]))
            )
    if wire == "gemini":  # it takes either alphabet of base64
        said.seals = [seal for seal in said.seals if seal != "skip_thought_signature_validator"]
        said.seals = [
            base64.urlsafe_b64decode(seal.replace("+", "-").replace("/", "_")) for seal in said.seals
        ]
    return said


def _read_block(block, said):
    kind = block.get("type")
    seals = ("signature", "thoughtSignature", "thought_signature", "encrypted_content")
    said.seals += filter(
        None, [block.get("data") if kind == "redacted_thinking" else None, *map(block.get, seals)]
    )
    if call := block.get("functionCall") or block.get("function_call"):
        said.calls.append((call.get("id"), call["name"], call.get("args") or {}))
    elif kind == "tool_use":
        said.calls.append((block["id"], block["name"], block["input"]))
    elif kind == "function_call":
        said.calls.append((block["call_id"], block["name"], json.loads(block["arguments"] or "{}")))
    elif kind == "reasoning":
        said.reasoning += _texts([*(block.get("summary") or ()), *(block.get("content") or ())])
    elif kind == "thinking":
        said.reasoning += _texts(block["thinking"])
    elif block.get("thought"):
        said.reasoning += block.get("text", "")
    elif kind in (None, "text", "output_text"):
        said.text += block.get("text", "")


def _texts(parts):
    return parts if isinstance(parts, str) else "".join(part["text"] for part in parts)


def _anthropic_stream(events):
    blocks, usage = {}, {}
    for event in events:
        reported = event.get("usage") or event.get("message", {}).get("usage", {})
        usage |= {name: count for name, count in reported.items() if isinstance(count, int)}
        if event["type"] == "content_block_start":
            blocks[event["index"]] = event["content_block"]
        elif event["type"] == "content_block_delta":
            block = blocks[event["index"]]
            for name in event["delta"].keys() & {"text", "thinking", "signature", "partial_json"}:
                block[name] = block.get(name, "") + event["delta"][name]
    for block in blocks.values():
        if block.get("partial_json"):
            block["input"] = json.loads(block["partial_json"])
    said = replayed("anthropic", [{"role": "assistant", "content": list(blocks.values())}])
    said.tokens = (sum(count for name, count in usage.items() if "input" in name), usage["output_tokens"])
    return said


def _chat_stream(events):
    said, calls = Said(), {}
    for event in events:
        if usage := event.get("usage") or event.get("x_groq", {}).get("usage"):
            said.tokens = (usage["prompt_tokens"], usage["total_tokens"] - usage["prompt_tokens"])
        delta = (event.get("choices") or [{}])[0].get("delta") or {}
        piece = replayed("chat", [delta | {"role": "assistant", "tool_calls": None}])
        said.text += piece.text
        said.reasoning += delta.get("reasoning") or piece.reasoning
        said.seals += piece.seals
        for fragment in delta.get("tool_calls") or ():
            call = calls.setdefault(
                fragment["index"], [fragment.get("id"), fragment["function"].get("name"), ""]
            )
            call[2] += fragment["function"].get("arguments") or ""
    said.calls = [(id, name, json.loads(arguments or "{}")) for id, name, arguments in calls.values()]
    return said
