import random

import pytest
import yaml

from benthic.knowledge.definitions import parse
from benthic.knowledge.texts import Unreadable


@pytest.mark.parametrize(
    ("written", "meant"),
    [
        ("description: Use when: the build fails", "Use when: the build fails"),
        ("description: [file] [flags] to check", "[file] [flags] to check"),
        ("description: [TODO]", "[TODO]"),
        ("description: Fixes issue #12 and C# code", "Fixes issue #12 and C# code"),
        ("description: *bold* & `code` @here", "*bold* & `code` @here"),
        ('description: "Say "hi" to them"', 'Say "hi" to them'),
        ('description: "Ship it" means deploy', '"Ship it" means deploy'),
        ("description: 'It''s: quoted' # a comment", "It's: quoted"),
        ('description: "Reads C:\\Users\\me"', "Reads C:\\Users\\me"),
        ("description: >-\n  Folded: one\n\n  two\nlicense: MIT", "Folded: one two"),
        ("description: |\n\tTabbed\n\tlines", "Tabbed lines"),
        ("description:\n  On the next line", "On the next line"),
        (
            "description: Wrapped with\nno indent, see\nhttps://example.com",
            "Wrapped with no indent, see https://example.com",
        ),
        ("  name: x\n  Description :no space", "no space"),
        ("# note\ndescription: outer\n# note\nmetadata:\n  description: inner", "outer"),
        ("description: 2024", "2024"),
    ],
)
def test_a_description_reads_as_its_author_meant(written, meant):
    document = parse(f"\n--- \n{written}\n---\n\nBody\n---\nmore\n")
    assert (document.text("description"), document.body) == (meant, "Body\n---\nmore")


def test_a_comment_after_a_name_is_no_part_of_it():
    assert parse("---\nname: review # was: check\nmodel: # none\n---").word("name") == "review"
    assert parse("---\nmodel: # none\n---").word("model") == ""


def test_whatever_yaml_writes_reads_back():
    chance = random.Random(7)
    words = [
        "use",
        "when:",
        "#1",
        "[a]",
        "{b}",
        "'",
        '"',
        "é",
        "日本",
        "-",
        "---",
        "|",
        ">",
        "\n",
        "\\",
        "no",
        "&x",
    ]
    for _ in range(500):
        text = " ".join(chance.choices(words, k=chance.randint(1, 30)))
        header = yaml.safe_dump(
            {"name": "x", "description": text, "metadata": {"description": "other"}},
            default_style=chance.choice([None, '"', "'", "|", ">"]),
            allow_unicode=chance.random() < 0.5,
            width=chance.choice([20, 80]),
        )
        assert parse(f"---\n{header}---\n").text("description") == " ".join(text.split()), header


def test_aliases_and_nesting_are_never_expanded():
    levels = [f"a{n + 1}: &a{n + 1} [{', '.join([f'*a{n}'] * 9)}]" for n in range(40)]
    header = "\n".join(
        ["a0: &a0 x", *levels, "description: *a40", "name: " + "[" * 9000, 'model: "x"\n  ' + "[" * 9000]
    )
    document = parse(f"---\n{header}\n---\n")
    assert document.text("description") == "*a40"
    assert document.word("name") == "[" * 9000
    assert document.word("model").startswith('"x"')


def test_an_unclosed_frontmatter_is_named():
    with pytest.raises(Unreadable, match="no closing ---"):
        parse("---\ndescription: x\n\n# Title\n")
