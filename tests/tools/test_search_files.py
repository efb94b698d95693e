import os
import random
import re
import shutil

import pytest

from benthic.base.errors import BenthicError
from benthic.policy.actions import Read
from benthic.tools.files import search
from benthic.workspace.files import CHUNK_BYTES, Deadline, Prefilter
from benthic.workspace.local_files import LocalFiles
from support.file_conversation import FileConversation, make_files

needs_ripgrep = pytest.mark.skipif(not shutil.which("rg"), reason="ripgrep is not installed")


@pytest.fixture
def chat(project):
    return FileConversation(project)


def test_ls_shows_folders_first_with_sizes_and_links(project, chat):
    make_files(project, {"b.txt": "abc", "src/x": "", os.fsdecode(b"odd\nname\x1b"): ""})
    (project / "gone").symlink_to("nowhere")
    assert chat.run("ls").text == ".git/\nsrc/\nb.txt (3 bytes)\ngone -> nowhere\nodd\\nname\\x1b (0 bytes)"
    with pytest.raises(BenthicError, match="does not exist"):
        chat.run("ls", path="missing")


def test_long_listings_say_that_they_are_cut(project, chat):
    make_files(project, {f"many/{n}": "" for n in range(1005)})
    assert chat.run("ls", path="many").text.endswith("[5 more. Use glob to pick among them.]")
    assert "Stopped at 1,000 files" in chat.glob("*")


@pytest.mark.parametrize(
    ("pattern", "expected"),
    [
        ("*.py", [".hidden.py", "a.py", "src/b.py", "src/deep/c.py"]),
        ("./*.py", [".hidden.py", "a.py"]),
        ("src/*.py", ["src/b.py"]),
        ("src/**/*.{py,ts}", ["src/b.py", "src/d.ts", "src/deep/c.py"]),
        ("{src,app}/*/*", ["app/[id]/page.tsx", "src/deep/c.py"]),
        ("app/[id]/*.tsx", ["app/[id]/page.tsx"]),
        ("build/*.py", ["build/e.py"]),
        ("src/../a.py", ["a.py"]),
    ],
)
def test_glob_patterns(project, chat, pattern, expected):
    names = [".hidden.py", "a.py", "src/b.py", "src/d.ts", "src/deep/c.py", "app/[id]/page.tsx"]
    make_files(project, dict.fromkeys([*names, "build/e.py", ".git/f.py"], "") | {".gitignore": "build/"})
    assert chat.glob(pattern).split("\n") == expected


def test_the_gate_is_told_where_a_glob_really_looks(project, home, chat):
    make_files(home, {"notes/a.md": ""})
    assert chat.ask("action", "glob", pattern="~/notes/*") == Read(str(home / "notes"))
    assert chat.glob(f"{home}/**/*.md") == str(home / "notes/a.md")


def test_a_glob_full_of_stars_ends(project, chat):
    make_files(project, {"a/" * 40 + "a" * 200: ""})
    assert chat.glob("**/a/" * 15 + "*a" * 40 + "*b").startswith("No files match")


def test_grep_modes_and_options(project, chat):
    make_files(project, {"a.py": "one\r\nTwo\r\nt.o\r\n", "b.txt": "two\n", "c.bin": b"two\0"})
    assert chat.grep("t.o$") == "a.py:3:t.o\nb.txt:1:two"
    assert chat.grep("t.o", literal=True) == "a.py:3:t.o"
    assert chat.grep("two", ignore_case=True, output_mode="files_with_matches") == "a.py\nb.txt"
    assert chat.grep("o", output_mode="count", glob="*.py") == "a.py:3"
    assert chat.grep("o", glob="!*.py") == chat.grep("o", path="b.txt") == "b.txt:1:two"
    assert chat.grep("Two", context=1) == "a.py-1-one\na.py:2:Two\na.py-3-t.o"
    assert chat.grep("o", max_count=1).startswith("a.py:1:one\n[Stopped at 1 result")
    assert "Stopped" not in chat.grep("o", max_count=4)


@pytest.mark.parametrize("pattern", ["call(", "x[0", "a)", "*args", "(?<", "end\\"])
def test_an_invalid_regex_is_searched_as_text_with_a_note(project, chat, pattern):
    make_files(project, {"f": f"no\n{pattern}\n"})
    assert chat.grep(pattern).startswith(f"f:2:{pattern}\n[The pattern is not a valid regex")


def test_braces_that_are_no_count_are_plain_text(project, chat):
    make_files(project, {"f": 'print(f"{e}")\nf"x"\n'})
    assert chat.grep('f"{e}') == 'f:1:print(f"{e}")'


def test_context_and_numbers_hold_across_chunks(project, chat):
    filler = CHUNK_BYTES // 8
    make_files(project, {"f": "1234567\n" * filler + "needle!\n" * 1 + "x" * 3 * CHUNK_BYTES + "needle\nend"})
    lines = chat.grep("needle", context=1).split("\n")
    assert lines[:2] == [f"f-{filler}-1234567", f"f:{filler + 1}:needle!"]
    assert lines[2:] == [f"f:{filler + 2}:…" + "x" * 394 + "needle", f"f-{filler + 3}-end"]


def test_an_overlong_line_is_searched_in_part_and_reported(project, chat):
    make_files(project, {"f": "x" * 11_000_000 + "hit\nhit\n"})
    assert chat.grep("hit") == "f:2:hit\n[Searched only the start of 1 very long line.]"


def test_grep_skips_secrets_unless_the_path_names_them(project, home, chat):
    make_files(project, {".env": "KEY=1", ".env.example": "KEY=", ".aws/credentials": "KEY=2"})
    make_files(home, {".ssh/config": "KEY=3"})
    (project / "innocent").symlink_to(".env")
    (project / "folder").symlink_to(home / ".ssh")
    (project / ".aws/other").symlink_to(home / ".ssh/config")
    assert chat.grep("KEY") == ".env.example:1:KEY=\n[Skipped 3 secret files.]"
    assert "KEY=1" not in chat.grep("KEY", glob=".env")
    assert chat.grep("KEY", path=".env") == ".env:1:KEY=1"
    assert chat.grep("KEY", path=".aws") == ".aws/credentials:1:KEY=2"
    assert chat.ask("action", "grep", pattern="KEY", path="innocent") == Read(str(project / ".env"))


def test_pipes_and_link_cycles_are_passed_over(project, chat):
    make_files(project, {"f": "x"})
    os.mkfifo(project / "pipe")
    os.mkfifo(project / ".gitignore")
    (project / "loop").symlink_to("loop")
    (project / "up").symlink_to(".")
    assert chat.grep("x") == "f:1:x"


def test_a_catastrophic_regex_is_stopped_and_earlier_matches_are_kept(project, chat, monkeypatch):
    monkeypatch.setattr(search, "SECONDS_PER_LINE", 0.1)
    make_files(project, {"f": "aa\n" + "a" * 100 + "!\n"})
    assert chat.grep("^(a|aa)+$").startswith("f:1:aa\n[The pattern is too slow on line 2")


@pytest.mark.parametrize("pattern", ["((a{999}){999}){999}", "(" * 500 + ")" * 500, "a\nb", ""])
def test_a_pattern_past_the_limits_is_refused(chat, pattern):
    with pytest.raises(BenthicError, match="pattern"):
        chat.grep(pattern)


def test_a_cancelled_search_stops_and_claims_nothing(project, chat):
    make_files(project, {"f": "x"})
    chat.context.cancelled.set()
    assert chat.grep("x").startswith("[Interrupted.")
    assert chat.glob("*").startswith("[Interrupted.")


@needs_ripgrep
def test_ripgrep_rules_out_only_files_that_it_read(project):
    make_files(project, {str(n): "needle" if n == 7 else "hay" for n in range(40)})
    paths = [str(project / str(n)) for n in range(41)]
    assert LocalFiles(project).shortlist(paths, Prefilter(["needle"], False), Deadline(60)) == [
        paths[7],
        paths[40],
    ]


def random_regex(rng, depth=0):
    atoms = ["a", "b", "ab", "k", "S", "is", "é", " ", "-", r"\.", ".", r"\w", r"\s", "[ab]", "[^a]", r"\x61"]
    pieces = []
    for _ in range(rng.randint(1, 3)):
        if depth < 2 and rng.random() < 0.25:
            atom = rng.choice(["(", "(?:", "(?i:", "(?=", "(?!"]) + random_regex(rng, depth + 1) + ")"
        else:
            atom = rng.choice(atoms)
        repeats = [""] if atom[:3] in ("(?=", "(?!") else ["", "", "", "?", "*", "+", "{2}", "{0,1}", "{,2}"]
        pieces.append(rng.choice(["", "", "", "", "^", r"\b"]) + atom + rng.choice(repeats))
    return (
        "".join(pieces)
        + rng.choice(["", "", "$"])
        + ("|" + random_regex(rng, 2) if rng.random() < 0.2 else "")
    )


@needs_ripgrep
@pytest.mark.parametrize("seed", range(3))
def test_results_are_those_of_a_plain_scan_with_ripgrep_and_without(project, chat, monkeypatch, seed):
    rng = random.Random(seed)
    texts = {}
    for n in range(40):
        codec = rng.choice(["utf-8", "utf-8", "utf-8-sig", "utf-16", "cp1252"])
        letters = "aabbABkKsSiI .-é" + ("" if codec == "cp1252" else "\u212a\u017f")
        lines = texts[f"f{n:02}"] = ["".join(rng.choices(letters, k=rng.randrange(7))) for _ in range(3)]
        make_files(
            project, {f"f{n:02}": "".join(x + rng.choice(["\n", "\r\n"]) for x in lines).encode(codec)}
        )
    for _ in range(60):
        pattern, ignore_case = random_regex(rng), rng.random() < 0.3
        plain = re.compile(pattern, re.IGNORECASE * ignore_case)
        expected = [
            f"{name}:{number}:{line}"
            for name, lines in texts.items()
            for number, line in enumerate(lines, 1)
            if plain.search(line)
        ]
        with_ripgrep = chat.grep(pattern, ignore_case=ignore_case)
        with monkeypatch.context() as patch:
            patch.setenv("PATH", "")
            assert chat.grep(pattern, ignore_case=ignore_case) == with_ripgrep, pattern
        assert re.findall(r"(?m)^f\d.*", with_ripgrep) == expected, pattern


def test_a_folder_that_cannot_be_read_is_named(chat, project, monkeypatch):
    def scandir(path):  # as it fails for anybody but root
        if path.endswith("locked/"):
            raise PermissionError
        return real(path)

    make_files(project, {"locked/a.txt": "needle"})
    real = os.scandir
    monkeypatch.setattr(os, "scandir", scandir)
    assert "Could not read locked/." in chat.grep("needle")
    assert "Could not read locked/." in chat.glob("*.txt")
