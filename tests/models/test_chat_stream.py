import json
import random
from functools import reduce
from operator import add

import pytest
from langchain_core.exceptions import IncompleteStreamError
from langchain_core.messages import AIMessage

from benthic.models.chat_messages import to_wire
from benthic.models.chat_stream import ReplyStream
from benthic.models.choice import ModelChoice

SIGNATURE = {"google": {"thought_signature": "abc"}}


def assemble(deltas, finish="stop", chance=None, done=True):
    events = [{"choices": [{"delta": delta}]} for delta in deltas]
    events += [{"choices": [{"delta": {}, "finish_reason": finish}]}] if finish else []
    lines = [f"data: {json.dumps(event, ensure_ascii=False)}\r\n\r\n" for event in events]
    data = "".join([": keep-alive\n\n", *lines, "data:[DONE]" * done]).encode()
    cuts = sorted(chance.sample(range(len(data)), 20)) if chance else []
    stream = ReplyStream("m")
    pieces = [data[start:end] for start, end in zip([0, *cuts], [*cuts, None], strict=True)]
    return reduce(add, [*(chunk for piece in pieces for chunk in stream.feed(piece)), *stream.end()])


def fragments(calls, chance):
    ids = chance.choice(["first", "every", "fresh", "none", "same"])
    indexes = chance.choice(["right", "zero", "missing", "shifting"])
    repeats_name = indexes != "shifting" and chance.random() < 0.3
    count = 0
    for number, (name, args) in enumerate(calls):
        text = json.dumps(args, ensure_ascii=False)
        cuts = sorted(chance.sample(range(len(text)), chance.randrange(3)))
        for part, (start, end) in enumerate(zip([0, *cuts], [*cuts, None], strict=True)):
            count += 1
            id = {
                "first": None if part else f"c{number}",
                "every": f"c{number}",
                "fresh": f"f{count}",
                "same": "c",
            }.get(ids)
            index = {"right": number, "zero": 0, "shifting": count}.get(indexes)
            function = {"name": name if repeats_name or not part else None, "arguments": text[start:end]}
            yield {
                "tool_calls": [{"id": id, "function": function} | ({} if index is None else {"index": index})]
            }


@pytest.mark.parametrize("seed", range(5))
def test_calls_survive_any_mix_of_irregular_ids_indexes_and_packets(seed):
    chance = random.Random(seed)
    for _ in range(200):
        calls = [
            (chance.choice(["ls", "grep"]), {"path": chance.choice(["a", "}{", "é\u2028"]), "n": {"m": n}})
            for n in range(chance.randint(1, 3))
        ]
        deltas = [{"content": "a\u2028é"}, *fragments(calls, chance)]
        reply = assemble(deltas, chance.choice(["stop", "tool_calls", None]), chance)
        assert [(call["name"], call["args"]) for call in reply.tool_calls] == calls, deltas
        assert (
            len({call["id"] for call in reply.tool_calls} - {None}) == len(calls) and reply.text == "a\u2028é"
        )


def test_interleaved_calls_follow_their_indexes():
    parts = [(0, "ls", '{"a"'), (1, "ls", '{"b"'), (0, None, ":1}"), (1, None, ":2}")]
    reply = assemble(
        {"tool_calls": [{"index": i, "function": {"name": n, "arguments": a}}]} for i, n, a in parts
    )
    assert [call["args"] for call in reply.tool_calls] == [{"a": 1}, {"b": 2}]


@pytest.mark.parametrize("first", ["{}", '{"a": 1}'])
def test_arguments_sent_again_in_full_are_one_call(first):
    functions = [{"name": "ls", "arguments": text} for text in (first, '{"a": 1}')]
    reply = assemble(
        {"tool_calls": [{"index": 0, "id": "c", "function": function}]} for function in functions
    )
    assert [call["args"] for call in reply.tool_calls] == [{"a": 1}]


def test_unfinished_arguments_are_not_closed_whatever_the_finish_reason():
    reply = assemble([{"tool_calls": [{"function": {"name": "write_file", "arguments": '{"content": "ha'}}]}])
    assert reply.tool_calls == [] and len(reply.invalid_tool_calls) == 1


def test_a_promise_of_calls_with_none_is_a_plain_answer():
    assert assemble([{"content": "Hi"}], "tool_calls").tool_calls == []


def test_a_stream_with_no_ending_is_cut():
    with pytest.raises(IncompleteStreamError):
        assemble([{"content": "Hi"}], finish=None, done=False)


def test_signatures_and_reasoning_go_back_and_foreign_calls_get_the_stand_in():
    call = {"id": "c", "function": {"name": "ls", "arguments": {"path": "."}}, "extra_content": SIGNATURE}
    sent = to_wire(
        assemble([{"reasoning_content": "H"}, {"reasoning_content": "m"}, {"tool_calls": [call]}]),
        ModelChoice("lab", "gemini-3", "chat"),
    )
    assert (sent["reasoning_content"], sent["tool_calls"][0]["extra_content"]) == ("Hm", SIGNATURE)
    foreign = AIMessage("", tool_calls=[{"name": "ls", "args": {}, "id": "c"}])
    assert "skip_thought_signature_validator" in str(to_wire(foreign, ModelChoice("lab", "gemini-3", "chat")))
    assert "extra_content" not in str(to_wire(foreign, ModelChoice("lab", "llama", "chat")))


@pytest.mark.parametrize("seed", range(3))
def test_think_tags_part_reasoning_from_the_answer_wherever_the_text_is_cut(seed):
    chance = random.Random(seed)
    bits = ["a", " ", "<", "</", "<think", "</think", "\n", "é"]
    for _ in range(300):
        reasoning = "".join(chance.choices(bits, k=chance.randrange(6)))
        answer = "x" + "".join(chance.choices([*bits, "<think>", "</think>"], k=chance.randrange(6)))
        text, wanted = chance.choice(
            [
                (f"\n<think>{reasoning}</think>\n\n{answer}", (reasoning, answer)),
                (f"<think>{reasoning}", (reasoning, "")),
                (answer, ("", answer)),
                (reasoning, ("", reasoning)),
            ]
        )
        cuts = sorted(chance.choices(range(len(text) + 1), k=5))
        reply = assemble({"content": text[a:b]} for a, b in zip([0, *cuts], [*cuts, None], strict=True))
        assert (reply.additional_kwargs.get("reasoning_content", ""), reply.text) == wanted, text


@pytest.mark.parametrize("indent", [None, 1])
def test_an_event_may_span_lines_and_one_that_does_not_needs_no_blank_line(indent):
    events = [{"choices": [{"delta": {"content": text}, "finish_reason": "stop"}]} for text in "ab"]
    framed = ["data: " + json.dumps(event, indent=indent).replace("\n", "\ndata: ") for event in events]
    stream = ReplyStream("m")
    chunks = [*stream.feed(("\n\n" if indent else "\n").join(framed).encode()), *stream.end()]
    assert reduce(add, chunks).text == "ab"
