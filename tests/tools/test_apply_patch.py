"""What a patch makes of files: the format, matching, kept bytes, and all or nothing."""

import codecs
import difflib
import errno
import random
from dataclasses import replace

import pytest

from benthic.base.errors import BenthicError
from benthic.tools.files.patch import ApplyPatch
from benthic.workspace.local_files import LocalFiles
from support.file_conversation import FileConversation, make_files, patch_of
from support.turns import tree

CLASSES = "class A:\n    def f(self):\n        return 1\n\nclass B:\n    def f(self):\n        return 1\n"
EVERYTHING = (
    "*** Update File: a.txt\n@@\n-a\n+A\n*** Add File: new/deep/b.txt\n+b\n*** Delete File: gone.bin\n"
    "*** Update File: run.sh\n*** Move to: bin/run.sh\n@@\n-old\n+new\n"
    "*** Update File: c.txt\n*** Move to: d.txt\n"
)


@pytest.fixture
def talk(project):
    return FileConversation(project)


@pytest.fixture
def several(project):
    make_files(project, {"a.txt": "a\n", "gone.bin": b"\0\1", "run.sh": "old\n", "c.txt": "c", "d.txt": "d"})
    (project / "run.sh").chmod(0o750)
    (project / "gone.bin").chmod(0o600)
    return tree(project)


def test_one_patch_adds_changes_moves_and_deletes(talk, project, several):
    preview = talk.ask("preview", "apply_patch", input=patch_of(EVERYTHING))
    assert tree(project) == several
    result = talk.patch(EVERYTHING)
    files = {path: content for path, (_, content) in tree(project).items() if content}
    assert files == {"a.txt": b"A\n", "new/deep/b.txt": b"b\n", "bin/run.sh": b"new\n", "d.txt": b"c"}
    assert tree(project)["bin/run.sh"][0] == "-rwxr-x---" and result.display == preview
    assert result.text.split("\n")[1:] == [
        "a.txt: +1 -1",
        "new/deep/b.txt: created, +1 -0",
        "gone.bin: deleted, +0 -1",
        "bin/run.sh: moved from run.sh, +1 -1",
        "d.txt: deleted, +0 -1",
        "d.txt: moved from c.txt, +0 -0",
    ]
    assert len(result.changed) == 7


def test_a_write_that_fails_at_any_point_leaves_everything_as_it_was(talk, project, several):
    class FullDisk(LocalFiles):
        def spend(self):
            self.left -= 1
            if self.left == -1:
                raise OSError(errno.ENOSPC, "No space left on device")

        def update(self, *args):
            self.spend()
            super().update(*args)

        def move(self, *args):
            self.spend()
            super().move(*args)

    files = FullDisk(project)
    talk.tools["apply_patch"] = ApplyPatch(files)
    for files.left in range(10):
        with pytest.raises(BenthicError, match=r"No space left on device\. No file was changed"):
            talk.patch(EVERYTHING)
        assert tree(project) == several
    files.left = 10
    assert talk.patch(EVERYTHING).changed


def test_a_read_only_file_stops_the_whole_patch(talk, project, several):
    (project / "c.txt").chmod(0o444)
    before = tree(project)
    with pytest.raises(BenthicError, match="read-only"):
        talk.patch(EVERYTHING)
    assert tree(project) == before


@pytest.mark.parametrize(
    ("before", "hunks", "after"),
    [
        (
            CLASSES,
            "@@ class B\n@@   def f(self):\n-        return 1\n+        return 2",
            CLASSES[:-2] + "2\n",
        ),
        (CLASSES, "@@\n class B:\n@@\n-        return 1\n+        return 2", CLASSES[:-2] + "2\n"),
        (CLASSES, "@@ class B:\n class B:\n+    x = 1", CLASSES.replace("B:\n", "B:\n    x = 1\n")),
        (CLASSES, "@@ class B:\n+    x = 1", CLASSES.replace("B:\n", "B:\n    x = 1\n")),
        (CLASSES, "-        return 1\n+        return 2\n*** End of File", CLASSES[:-2] + "2\n"),
        ("def f(a):\n x\ndef g(a):\n x\n", "@@ def g(\n- x\n+ y", "def f(a):\n x\ndef g(a):\n y\n"),
        ("def go():\n x\ndef g():\n x\n", "@@ def g\n- x\n+ y", "def go():\n x\ndef g():\n y\n"),
        ("x\nx\n", "@@\n-x\n+1\n@@\n-x\n+2", "1\n2\n"),
        ("a\nb\nc\n", "@@\n-c\n+C\n@@\n-a\n+A", "A\nb\nC\n"),
        ("a\nb\n", "@@ -7,2 +7,2 @@ def f():\n a\n-b\n+B\n\n", "a\nB\n"),
        ("a\n\nb\n", "@@\n a\n\n-b\n+B", "a\n\nB\n"),
        ("a\n\nb\n", "@@\n+c\n", "a\n\nb\nc\n"),
        ("a\nb", "@@\n+c", "a\nb\nc"),
        ("a\nb", "@@\n a\n-b", "a"),
        ("", "@@\n+a", "a\n"),
        ("a  \nb\n", "@@\n a\n-b\n+c", "a  \nc\n"),
        ("if a:\n\tb\n", "@@\n if a:\n-    b\n+    c\n+    d", "if a:\n\tc\n\td\n"),
        ("    a\n    b\n", "@@\n    a\n+    new\n    b", "    a\n    new\n    b\n"),
        ("it\u2019s \u2014 so\nb\n", "@@\n it's - so\n-b\n+c", "it\u2019s \u2014 so\nc\n"),
        ("*** Add File: x\nb\n", "@@\n *** Add File: x\n-b\n+c", "*** Add File: x\nc\n"),
    ],
)
def test_hunks_find_their_place(talk, project, before, hunks, after):
    make_files(project, {"f": before})
    talk.patch(f"*** Update File: f\n{hunks}\n")
    assert (project / "f").read_text() == after


@pytest.mark.parametrize(
    ("body", "advice"),
    [
        ("", "The patch is empty"),
        ("--- a/f\n+++ b/f\n", "Line 2 .* Expected `... Add File"),
        ("*** Add File: g\nplain\n", "Start each line of a new file with +"),
        ("*** Add File:\n", "Name a file"),
        ("*** Add File: g\n+\ud800\n", "half of a character"),
        ("*** Add File: g\0\n", "not a valid path"),
        ("*** Add File: f/g\n+x\n", "part of its folder path is a file"),
        ("*** Move to: g\n", "right after"),
        ("*** Update File: f\n", "changes nothing"),
        ("*** Update File: f\n@@\nclass A:\n", "with a space"),
        ("*** Update File: f\n@@\n-        return 1\n", r"hunk 1 matches in more .*line 3, 7"),
        ("*** Update File: f\n@@\n-class B(A):\n", r"(?s)hunk 1 was not found.*\d\|"),
        ("*** Update File: f\n@@ class C\n-class B:\n", "no such line"),
        ("*** Update File: f\n@@\n-class B:\n@@\n-class B:\n", "two hunks change line 5"),
        ("*** Add File: g\n+g\n*** Update File: h\n@@\n+x\n", "does not exist. Create it"),
        ("*** Delete File: .git\n", "is a folder"),
        ("*** Delete File: link\n", "symbolic link"),
        ("*** Update File: link\n*** Move to: g\n", "symbolic link"),
        ("*** Update File: .env\n@@\n-KEY=\n", r"doesn't fit\. Read the file, and quote it exactly\.$"),
        ("".join(f"*** Add File: {n}\n" for n in range(201)), "Send it in parts"),
    ],
    ids=lambda value: ascii(value)[:40],
)
def test_a_bad_patch_changes_nothing_and_says_what_to_send(talk, project, body, advice):
    make_files(project, {"f": CLASSES, ".env": "KEY=hunter2\n"})
    (project / "link").symlink_to("f")
    before = tree(project)
    with pytest.raises(BenthicError, match=advice):
        talk.patch(body)
    assert tree(project) == before


def test_the_model_is_shown_where_a_doubtful_hunk_landed(talk, project):
    make_files(project, {"f": "a\nx\nb\nx\n"})
    assert "+A\n+X\n b\n x" in talk.patch("*** Update File: f\n@@\n-a\n+A\n@@\n-x\n+X\n").text


def test_a_cut_patch_is_not_applied(talk):
    with pytest.raises(BenthicError, match="end with the line"):
        talk.run("apply_patch", input="*** Begin Patch\n*** Add File: a\n+half")


def test_sections_build_on_each_other_and_a_rewrite_keeps_the_form(talk, project):
    make_files(project, {"run.bat": codecs.BOM_UTF8 + b"one\r\n"})
    (project / "run.bat").chmod(0o755)
    body = (
        "*** Delete File: run.bat\n*** Add File: run.bat\n+1\n\n+2\n\n"
        "*** Update File: ./run.bat\n@@\n-2\n+3\n"
        "*** Add File: bad.py\n+def (\n"
    )
    result = talk.run("apply_patch", input="\ufeff\n" + patch_of(body).replace("\n", "\r\n"))
    assert tree(project)["run.bat"] == ("-rwxr-xr-x", codecs.BOM_UTF8 + b"1\r\n\r\n3\r\n")
    assert "not valid Python" in result.text


def test_changes_that_the_model_has_not_seen_are_never_erased(talk, project):
    make_files(project, {"a": "1\n", "b": "b\n"})
    talk.read("a")
    make_files(project, {"a": "1\nmine\n"})
    assert "other changes since" in talk.patch("*** Update File: a\n@@\n-1\n+2\n").text
    for body in ("*** Add File: a\n+x\n", "*** Delete File: a\n", "*** Update File: b\n*** Move to: a\n"):
        with pytest.raises(BenthicError, match="changed since you read it"):
            talk.patch(body)
    talk.read("a")
    talk.patch("*** Update File: a\n@@\n-2\n+3\n")
    assert "Overwrote" in talk.write("a", "4\n").text


def test_a_path_that_leads_elsewhere_since_it_was_judged_is_not_written(talk, project):
    tool = talk.tools["apply_patch"]
    args = tool.arguments(input=patch_of("*** Add File: a\n+x\n"))
    judged = replace(talk.context, action=tool.action(args, talk.context))
    (project / "a").symlink_to("b")
    with pytest.raises(BenthicError, match="another file"):
        tool.run(args, judged)
    assert not (project / "b").exists()


@pytest.mark.parametrize("seed", range(4))
def test_any_diff_gives_its_new_side_and_keeps_every_other_byte(talk, project, seed):
    rng = random.Random(seed)
    forms = [(b"", "utf-8"), (codecs.BOM_UTF8, "utf-8"), (codecs.BOM_UTF16_LE, "utf-16-le"), (b"", "cp1252")]
    shapes = ["{}", "  café {} ", "\t+{}", "-{}", "@@ {}", "*** Delete File: {}", "a\f{}"]
    for _ in range(60):
        bom, codec = rng.choice(forms)
        ending, final = rng.choice(["\n", "\r\n"]), rng.random() < 0.7
        old = ["un café", *(rng.choice(shapes).format(n) for n in range(rng.randint(1, 25)))]
        rng.shuffle(old)
        new = list(old)
        for change in range(rng.randint(1, 4)):
            at = rng.randint(0, len(new))
            added = [rng.choice(shapes).format(f"new {change}.{n}") for n in range(rng.randint(0, 3))]
            new[at : at + rng.randint(0, 2)] = added
        if new in (old, []):
            continue
        before, after = (bom + (ending.join(each) + ending * final).encode(codec) for each in (old, new))
        lines = list(difflib.unified_diff(old, new, lineterm="", n=rng.randint(1, 3)))[2:]
        make_files(project, {"f": before})
        talk.patch("*** Update File: f\n" + "".join(f"{line}\n" for line in lines))
        assert (project / "f").read_bytes() == after, (before, lines)


def test_any_jumble_is_applied_or_explained(talk, project):
    rng = random.Random(0)
    pieces = ["@@", "@@ a", " a", "-a", "-b", "+c", " ", "", "-", "+", "*** End of File", "*** Move to: g"]
    pieces += ["*** Update File: f", "*** Add File: g", "*** Delete File: f"]
    applied = 0
    for _ in range(1500):
        make_files(project, {"f": "\n".join(rng.choices(["a", "b", "", " a"], k=rng.randint(0, 5)))})
        body = "\n".join(["*** Update File: f", *rng.choices(pieces, k=rng.randint(1, 6)), ""])
        try:
            applied += bool(talk.ask("preview", "apply_patch", input=patch_of(body)))
        except BenthicError as error:
            assert str(error).strip()
    assert applied > 100
