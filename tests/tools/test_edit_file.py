import codecs
import random
from concurrent.futures import ThreadPoolExecutor

import pytest

from benthic.base.errors import BenthicError
from benthic.policy.actions import Write
from support.file_conversation import FileConversation


@pytest.fixture
def chat(project):
    return FileConversation(project)


@pytest.fixture
def edited(project, chat):
    def edit(data, old, new, **options):
        (project / "f").write_bytes(data)
        try:
            chat.edit("f", old, new, **options)
        except BenthicError:
            assert (project / "f").read_bytes() == data
            raise
        return (project / "f").read_bytes()

    return edit


@pytest.mark.parametrize(
    ("data", "old", "new", "expected"),
    [
        (b"a\r\nb\r\nc\r\n", "b", "B", b"a\r\nB\r\nc\r\n"),
        (b"a\r\nb\r\nc\r\n", "a\nb", "x\ny\nz", b"x\r\ny\r\nz\r\nc\r\n"),
        (b"a\r\nb\r\nc\r\n", "\nb", "", b"a\r\nc\r\n"),
        (b"a\r\nb", "b", "b\nc", b"a\r\nb\r\nc"),
        (b"a\nb\n", "a\r\nb", "x\r\ny", b"x\ny\n"),
        (b"a\r\nb\nc\r\nd\n", "a\nb\nc\nd", "a\nB\nC\nd", b"a\r\nB\nC\r\nd\n"),
        (b"a\nb\nc\r\n", "c", "c\nd", b"a\nb\nc\r\nd\r\n"),
        (b"a\rb\x0cc\n", "c", "d", b"a\rb\x0cd\n"),
        (b"caf\xe9\nx\n", "x", "y", b"caf\xe9\ny\n"),
        (b"caf\xe9 \x81\n", "café", "thé €", b"th\xe9 \x80 \x81\n"),
        ("ééé ".encode() + b"\xff x\n", "x", "→", "ééé ".encode() + b"\xff " + "→\n".encode()),
        (b"\xef\xbb\xbfa\n", "a", "é", b"\xef\xbb\xbf\xc3\xa9\n"),
        (b"", "", "a\n", b"a\n"),
    ],
)
def test_bytes_outside_the_edit_stay_and_new_text_follows_the_file(edited, data, old, new, expected):
    assert edited(data, old, new) == expected


@pytest.mark.parametrize("codec", ["gbk", "shift_jis", "euc_kr"])
def test_a_line_quoted_from_a_double_byte_file_keeps_its_characters(project, chat, codec):
    data = ("x = 1 # 一二三四五六七八九十日月火水木金土山川中大小上下\n").encode(codec)
    (project / "f").write_bytes(data)
    line = chat.read("f").text.removeprefix("1|")
    chat.edit("f", line, line.replace("x = 1", "x = 2"))
    assert (project / "f").read_bytes() == data.replace(b"x = 1", b"x = 2")


@pytest.mark.parametrize(
    ("data", "old", "new", "message"),
    [
        (b"caf\xe9\nx\n", "x", "→", "may not hold '→'"),
        (b"x\ny\nx\n", "x", "z", r"more than one place \(at line 1, 3\)"),
        (b"aaa", "aa", "b", "more than one place"),
        (b"\tx\n\t\tx\n", "    x", "    y", r"more than once \(at line 1, 2\)"),
        (b"max = 1\n", "    x = 1", "    x = 2", "not found"),
        (b"if a:\n    b\nc\n", "if a:\n  b\n  c", "if a:\n  b\n  d", "closest lines"),
        (b"\tx\n", "  x ", "  x", "change nothing"),
        (b"x\n", "", "y", "empty"),
        (b"x\n", "x", "x", "the same"),
        (b"x\n", "1|x", "1|y", "line numbers"),
        (b"x\0y", "x", "z", "binary"),
        (b"\xff\xfex\0y", "x", "z", "damaged UTF-16"),
    ],
)
def test_a_doubtful_edit_changes_nothing(edited, data, old, new, message):
    with pytest.raises(BenthicError, match=message):
        edited(data, old, new)


def test_replace_all_follows_each_lines_ending(edited):
    assert edited(b"x\r\nx\n", "x", "a\nb", replace_all=True) == b"a\r\nb\r\na\nb\n"


@pytest.mark.parametrize(
    ("data", "old", "new", "expected"),
    [
        (b"\tx=1\n", "    x=1", "    x=2", b"\tx=2\n"),
        (b"\tx=1\n", "    x=1\n", "    if y:\n        x=2\nz\n", b"\tif y:\n\t\tx=2\nz\n"),
        (b"a  \r\nb \r\n", "a\nb", "a\nc", b"a  \r\nc\r\n"),
        (b"    f(a,\n      b)\n", "f(a,\n  b)", "g(a,\n  b,\n     c)", b"    g(a,\n      b,\n         c)\n"),
        (
            b"    if x: \n        y\n",
            "if x:\n        y",
            "if z:\n        y\n    w",
            b"    if z:\n        y\n    w\n",
        ),
        (b"a\n\tb\nc\n", "  b\n", "", b"a\nc\n"),
        (b"a\n\tb\nc\n", "\n  b", "", b"a\nc\n"),
        (b"a\n\tb", "  b\n", "  c\n", b"a\n\tc"),
    ],
)
def test_a_unique_near_miss_lands_in_the_files_own_whitespace(edited, data, old, new, expected):
    assert edited(data, old, new) == expected


def test_a_near_miss_is_reported_with_what_it_did(project, chat):
    (project / "f").write_text("\tx=1\n")
    text = chat.edit("f", "    x=1", "    x=2").text
    assert "other whitespace" in text
    assert "+\tx=2" in text


@pytest.mark.parametrize("tool", ["edit", "patch"])
@pytest.mark.parametrize(("folder", "name"), [(".aws", "credentials"), ("app", ".env")])
def test_a_near_miss_shows_nothing_of_a_secret_file(project, tool, folder, name):
    (project / folder).mkdir()
    (project / folder / "credentials").write_text("\tx=1\n\tpin=hunter2\n")
    (project / folder / ".env").symlink_to("credentials")
    chat = FileConversation(project / folder)
    if tool == "edit":
        result = chat.edit(name, "    x=1", "    x=2")
    else:
        result = chat.patch(f"*** Update File: {name}\n@@\n-    x=1\n+    x=2\n")
    assert result.changed and "hunter2" not in result.text


def test_a_miss_shows_the_closest_lines(edited):
    data = "".join(f"def step_{n}(value):\n    return value + {n}\n" for n in range(5000)).encode()
    with pytest.raises(BenthicError, match=r"8001\|def step_4000\(value\):\n8002\|    return value \+ 4000"):
        edited(data, "def step_4000(val):\n    return val + 4000", "")


def test_parallel_edits_all_land(project, chat):
    (project / "f").write_text("".join(f"<{n}>\n" for n in range(40)))
    with ThreadPoolExecutor(8) as pool:
        list(pool.map(lambda n: chat.edit("f", f"<{n}>", f"[{n}]"), range(40)))
    assert (project / "f").read_text() == "".join(f"[{n}]\n" for n in range(40))


def test_the_gate_is_asked_about_a_links_target(project, chat, tmp_path):
    (project / "link").symlink_to(tmp_path / "outside")
    action = chat.ask("action", "edit_file", file_path="link", old_string="a", new_string="b")
    assert action == Write(str(tmp_path.resolve() / "outside"))


def test_a_preview_is_the_diff_of_the_run_and_changes_nothing(project, chat):
    (project / "f").write_bytes(b"a\r\nb\r\n")
    preview = chat.ask("preview", "edit_file", file_path="f", old_string="b", new_string="c")
    assert (project / "f").read_bytes() == b"a\r\nb\r\n"
    assert preview["diff"] == "@@ -1,2 +1,2 @@\n a\n-b\n+c\n"
    assert preview == chat.edit("f", "b", "c").display


@pytest.mark.parametrize(
    ("name", "text", "kind"),
    [("a.py", "x = 1\n", "Python"), ("a.json", '{"x": 1}', "JSON"), ("a.toml", "x = 1\n", "TOML")],
)
def test_only_the_edit_that_breaks_the_syntax_is_warned(chat, name, text, kind):
    assert "Warning" not in chat.write(name, text).text
    assert f"not valid {kind}" in chat.edit(name, "1", "(1").text
    assert "Warning" not in chat.edit(name, "1", "2").text
    assert f"not valid {kind}" in chat.write("new-" + name, "(").text


def test_checking_syntax_raises_no_warning_or_error(chat, recwarn):
    chat.write("a.py", 'x = "\\d" is 1\n')
    chat.write("deep.json", "[" * 100_000)
    assert "Warning" not in chat.write("tsconfig.json", "// note\n{}").text
    assert not recwarn.list


ENCODINGS = [
    (b"", "utf-8"),
    (b"", "cp1252"),
    (codecs.BOM_UTF8, "utf-8"),
    (codecs.BOM_UTF16_LE, "utf-16-le"),
    (codecs.BOM_UTF16_BE, "utf-16-be"),
]


@pytest.mark.parametrize("seed", range(4))
def test_any_exact_edit_keeps_the_bytes_around_it(edited, seed):
    rng = random.Random(seed)
    for _ in range(100):
        bom, codec = rng.choice(ENCODINGS)
        endings = rng.choice([["\n"], ["\r\n"], ["\n", "\r\n"]])
        units = ["é", endings[0], *rng.choices(["a", "b", " ", "\t", "é", "€", *endings * 2], k=30)]
        start = rng.randrange(2, len(units))
        end = rng.randint(start + 1, len(units))
        head, middle, tail = ("".join(part) for part in (units[:start], units[start:end], units[end:]))
        text, old = (x.replace("\r\n", "\n") for x in (head + middle + tail, middle))
        new = "".join(rng.choices("aé\n", k=rng.randrange(5))) + rng.choice(["Z", old + "Z"])
        data = bom + (head + middle + tail).encode(codec)
        if text.find(old) != text.rfind(old):
            with pytest.raises(BenthicError, match="more than one place"):
                edited(data, old, new)
            continue
        result = edited(data, old, new)
        assert result.startswith(bom + head.encode(codec))
        assert result.endswith(tail.encode(codec))
        decoded = result[len(bom) :].decode(codec)
        assert decoded.replace("\r\n", "\n") == text.replace(old, new)
        if len(endings) == 1:
            assert decoded == text.replace(old, new).replace("\n", endings[0])


@pytest.mark.parametrize("seed", range(4))
def test_any_reindented_quote_gives_the_edit_that_was_meant(edited, seed):
    def render(rows, unit, shift=0):
        return "".join(f"{unit * (depth + shift)}{word}\n" for depth, word in rows)

    rng = random.Random(seed)
    for _ in range(100):
        real, assumed = rng.sample(["\t", "  ", "    "], 2)
        rows = [(0, "top"), (1, "first")]
        for n in range(12):
            rows.append((max(1, rows[-1][0] + rng.choice([-1, 0, 1])), f"line{n};"))
        start = rng.randrange(1, 10)
        quoted = rows[start : start + rng.randint(2, 4)]
        if len({depth for depth, _ in quoted}) == 1:
            continue
        at = rng.randrange(len(quoted))
        wanted = [*quoted[: at + 1], (quoted[at][0] + rng.choice([0, 1]), "added"), *quoted[at + 1 :]]
        shift = rng.choice([0, 0, 1])
        old, new = render(quoted, assumed, shift), render(wanted, assumed, shift)
        if old in render(rows, real):  # an exact match is taken as written
            continue
        result = edited(render(rows, real).encode(), old, new)
        assert result.decode() == render(rows[:start] + wanted + rows[start + len(quoted) :], real)
