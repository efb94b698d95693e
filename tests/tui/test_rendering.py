import random

import pytest

from benthic.tools.files.line_diff import diff
from benthic.tui.blocks import diff_lines
from benthic.tui.highlight import Highlighter
from benthic.tui.lines import clip, line_width, table, wrap
from benthic.tui.markdown import MarkdownStream, render_markdown

BLOCKS = [
    "# Title",
    "Some **bold** and `code`,\nover two lines.",
    "- one\n- two\n  - inner",
    "1. first\n\n2. second\n   ```sh\n   ls\n   ```",
    '```python\ndef f():\n    """Doc\n\n    more."""\n\n    return 1\n```',
    "````\n```\ninner\n```\n````",
    "| a | b |\n|---|---|\n| 1 | 潮汐 |",
    "> quoted\n> text",
    "---",
]


def plain(lines):
    return ["".join(text for _, text in line).rstrip() for line in lines]


def streamed(text, sizes, width=40):
    stream, lines, position, longest_tail = MarkdownStream(), [], 0, 0
    while position < len(text):
        size = sizes()
        stream.add(text[position : position + size])
        position += size
        lines += stream.take(width)
        longest_tail = max(longest_tail, len(stream.tail(width)))
    return lines + stream.finish(width), longest_tail


@pytest.mark.parametrize("seed", range(40))
def test_a_reply_looks_the_same_however_it_is_split(seed):
    rng = random.Random(seed)
    text = "\n\n".join(rng.choices(BLOCKS, k=6))
    sent = text.replace("\n", "\r\n") if seed % 4 == 0 else text
    lines, _ = streamed(sent, lambda: rng.choice([1, 3, 20, 200]))
    assert plain(lines) == ["", *plain(render_markdown(text, 40))]


@pytest.mark.parametrize("seed", range(60))
def test_no_word_of_broken_markdown_is_lost(seed):
    rng = random.Random(seed)
    marks = [
        "\n",
        "\n",
        "\n\n",
        "\n```\n",
        "- ",
        "1. ",
        "> ",
        "**",
        "`",
        "<",
        ">",
        "[",
        "]: ",
        "# ",
        "    ",
        " | ",
    ]
    words = [f"w{number}x" for number in range(40)]
    text = "".join(f"{''.join(rng.choices(marks, k=2))}{word}" for word in words)
    shown = "".join(plain(streamed(text, lambda: rng.randint(1, 30), 500)[0]))
    assert [word for word in words if word not in shown] == []


@pytest.mark.parametrize(
    "start, row", [("", "a"), ("```py\n", "a"), ("", "- a"), ("|h|\n|-|\n", "|a|"), ("", "> a")]
)
def test_the_tail_stays_short_in_an_endless_block(start, row):
    lines, longest_tail = streamed(start + f"{row}\n" * 1500, lambda: 400)
    assert "".join(plain(lines)).count("a") == 1500
    assert longest_tail < 310


def test_what_a_browser_would_hide_is_shown():
    text = "List<String> <!-- note --> [site](http://a.test) ![alt](b.png)\n\n[1]: http://c.test"
    shown = " ".join(plain(render_markdown(text, 200)))
    assert all(
        part in shown for part in ("<String>", "<!-- note -->", "http://a.test", "b.png", "http://c.test")
    )
    assert "deep" in "".join(plain(render_markdown("> " * 500 + "deep", 40)))
    assert "deep" in "".join(plain(render_markdown("*" * 3000 + "deep" + "*" * 3000, 9000)))


def test_a_string_keeps_its_colour_from_one_line_to_the_next():
    highlighter = Highlighter("python")
    highlighter.add(['x = """'])
    assert highlighter.add(["if"]) == [[("class:code-string", "if")]]
    highlighter.add(['"""'])
    assert highlighter.add(["if"]) == [[("class:code-keyword", "if")]]


@pytest.mark.parametrize("seed", range(40))
def test_wrapped_text_fits_and_loses_nothing(seed):
    rng = random.Random(seed)
    spans = [("", "".join(rng.choices("ab 潮🌊e\u0301", k=rng.randint(0, 40)))) for _ in range(4)]
    text, width = "".join(text for _, text in spans), rng.randint(4, 30)
    by_word, anywhere = wrap(spans, width), wrap(spans, width, words=False)
    assert max(map(line_width, [*by_word, *anywhere, clip(spans, width)])) <= width
    assert "".join(part for line in anywhere for _, part in line) == text
    assert "".join(plain(by_word)).replace(" ", "") == text.replace(" ", "")


def test_a_wide_table_wraps_its_cells():
    lines = table([[[("", "key")], [("", "many words " * 8)]]], 30)
    assert max(map(line_width, lines)) <= 30
    assert " ".join(plain(lines)).count("words") == 8


def test_a_diff_numbers_both_sides():
    before = "".join(f"l{number}\n" for number in range(1, 21))
    after = before.replace("l2\n", "new\nnewer\n").replace("l19\n", "")
    lines = [" ".join(line.split()) for line in plain(diff_lines(diff("a.txt", before, after), 40))]
    assert [line for line in lines if "+" in line or "-" in line] == [
        "2 - l2",
        "2 + new",
        "3 + newer",
        "19 - l19",
    ]
    assert "⋮" in lines
