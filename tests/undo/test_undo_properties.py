import os
import random
import shlex
import subprocess
from contextlib import suppress

import pytest

from benthic.undo import recorder, scan, store, tracker, vault
from benthic.undo.history import NothingToDo
from benthic.undo.planning import merge
from support.turns import shell, tree

NAMES = ["a", "b.txt", "c.log", "sp ace", "-rf", "né\u0301", "new\nline", "*", "'q\"", "\\", ".env", "日本"]
CONTENTS = [b"", b"one\r\ntwo\r\n", b"\xef\xbb\xbfbom\n", b"\0\xff\xfe", b"no newline", b"line\n" * 50]


IGNORED = ["*.log", ".env", "b.*", "src/", "data/"]
GIT = "git -c user.name=A -c user.email=a@example.com"
SEEDS = int(os.environ.get("UNDO_SEEDS", "16"))
LARGE = 300  # bytes, in these tests


def files(root):
    """The tree, without git's own files and the other session's."""
    return {name: entry for name, entry in tree(root).items() if name.split("/")[0] not in (".git", "theirs")}


def branch(root):
    return subprocess.run(["git", "symbolic-ref", "HEAD"], cwd=root, capture_output=True).stdout


def paths(root, wanted):
    found = [name for name, (mode, _) in sorted(files(root).items()) if mode[0] in wanted]
    return [str(root / name) for name in found if ".git" not in name.split("/")]


def random_command(rng, root, in_place=False):
    def one(wanted):
        return shlex.quote(rng.choice(paths(root, wanted) or [str(root / "none")]))

    new = shlex.quote(os.path.join(rng.choice([str(root), *paths(root, "d")]), rng.choice(NAMES)))
    spot = shlex.quote(rng.choice([p for p in paths(root, "-ld") if "nested" not in p[-6:]] or ["none"]))
    data = f"printf '{rng.random()}\\r\\n\\377%{rng.choice([1, 1, LARGE])}s'"
    file = one("-")
    # A write in place destroys a held file, which the second test is about.
    own = f"cp -p {file} ../own && rm {file} && mv ../own {file}; " if not in_place else ""
    return "set +e; exec 2>/dev/null; " + rng.choice(
        [
            f"rm -f {new}; {data} > {new}",
            f"{own}{data} >> {file}",
            f"{own}: > {file}",
            f"rm -rf {spot}",
            f"mv {spot} {new}",
            f"test -e {new} || cp -RPp {spot} {new}",
            f"chmod {rng.choice(['755', '600', '444', '640'])} {file}",
            f"chmod {rng.choice(['755', '700', '1777'])} {one('d')}",
            f"mkdir -p {new}/empty",
            f"ln -s {one('-d')} {new}",
            f"ln -s nowhere {new}",
            f"ln {file} {new}",
            f"rm -rf {spot}; {data} > {spot}",
            f"rm -rf {spot}; mkdir {spot}; {data} > {spot}/inner",
            f"rm -rf {spot}; ln -s {root.name}-absent {spot}",
            f"rm -f .gitignore; printf '%s\\n' {rng.choice(IGNORED)!r} > .gitignore",
            f"gzip {file} && touch {file}.gz",
            "test -d .git && git clean -qfdx -e theirs -e nested",
            f"test -d .git && git add -- {file} && {GIT} commit -qm more",
            f"test -d .git && git checkout -q -b branch{rng.randrange(1000)}",
            "test -d .git && git checkout -q main",
        ]
    )


def play_random_turn(rng, turns, other, root):
    with turns.turn():
        for _ in range(rng.randint(1, 6)):
            if rng.random() < 0.2:
                other.play(f"echo {rng.random()} > theirs/{other.count}")
            if rng.random() < 0.7:
                turns.run(random_command(rng, root) + "; true")
            else:
                folder = rng.choice([str(root), *paths(root, "d")])
                writable = [p for p in paths(root, "-") if os.stat(p).st_mode & 0o200]
                target = rng.choice([f"{folder}/made{rng.random()}/deep/{rng.choice(NAMES)}", *writable])
                turns.write(target, rng.choice(CONTENTS))


@pytest.fixture
def root(seed, tmp_path, monkeypatch):
    rng, root = random.Random(seed), tmp_path.resolve() / "project"
    monkeypatch.setattr(scan, "FILE_BYTES", LARGE)
    if seed % 2:  # as in a large project, where commands are compared in batches
        monkeypatch.setattr(recorder, "FREE_SCAN_SECONDS", -1)
        monkeypatch.setattr(tracker, "FREE_SCAN_SECONDS", -1)
    if seed % 3 == 0:  # as with files that are old enough for the stat cache
        monkeypatch.setattr(store, "SETTLED_NS", 20_000_000)
        monkeypatch.setattr(scan, "SETTLED_NS", 20_000_000)
    if seed % 5 < 2:  # as with much ignored data
        monkeypatch.setattr(scan, "IGNORED_BYTES", 0)
        monkeypatch.setattr(vault, "ALWAYS_CHECKED", 1)
    root.mkdir()
    shell(root, "mkdir -p src/lib data/raw theirs nested/.git nested/in; echo data/ > .gitignore")
    shell(root, "echo x > nested/.git/HEAD; echo n > nested/in/n")
    for name in NAMES:
        folder = rng.choice(["", "src", "src/lib", "nested", "data", "data/raw"])
        (root / folder / name).write_bytes(rng.choice([*CONTENTS, rng.randbytes(LARGE + 1)]))
    if seed % 4:
        shell(root, f"git init -q -b main; git add src .gitignore; {GIT} commit -qm one")
    else:
        shell(root, "printf x > $'bad\\xff' || true")
    return root


@pytest.mark.parametrize("seed", range(SEEDS))
def test_undo_and_redo_give_back_each_tree_exactly(seed, root, start):
    rng, turns, other = random.Random(seed), start(root), start(root, "two")
    trees, heads = [files(root)], [branch(root)]
    for _ in range(4):
        play_random_turn(rng, turns, other, root)
        with suppress(NothingToDo):
            if turns.history.plan_undo().title == f"turn {turns.count}":
                trees.append(files(root))
                heads.append(branch(root))
    theirs = tree(root / "theirs")

    def follow(said, wanted):
        assert files(root) == wanted, said
        assert tree(root / "theirs") == theirs, said
        if advice := [line for line in said.splitlines() if line.startswith("  git -C")]:
            shell(root, advice[0])

    for earlier, head in zip(reversed(trees[:-1]), reversed(heads[:-1]), strict=True):
        follow(said := turns.undo(), earlier)
        assert branch(root) == head, said
    for later in trees[1:]:
        follow(turns.redo(), later)
    follow(turns.apply(turns.history.plan_rewind(["t1", "t2", "t3", "t4"])), trees[0])
    follow(turns.redo(), trees[-1])


@pytest.mark.parametrize("seed", range(SEEDS))
def test_a_file_comes_back_as_it_was_or_its_loss_is_told_and_nothing_is_deleted(
    seed, root, start, monkeypatch
):
    if seed % 4 < 2:  # as when commands don't name what they write into
        monkeypatch.setattr(vault, "MAX_SPARES", 0)
    rng, turns, before = random.Random(seed), start(root), files(root)
    with turns.turn():
        for _ in range(10):
            turns.run(random_command(rng, root, in_place=True) + "; true")
    after = files(root)
    said = turns.undo()
    now = files(root)
    if "there is no copy" not in said:
        assert now == before, said
        return
    assert any(notice.startswith(recorder.LOST) for notice in turns.notices), said
    for name, (mode, content) in now.items():
        assert mode[0] != "-" or content in (before.get(name, "  ")[1], after.get(name, "  ")[1]), said
    made = {content for name, (_, content) in after.items() if name not in before}
    assert made <= {content for _, content in now.values()} | {None}, said


@pytest.mark.parametrize("seed", range(5))
def test_a_merge_holds_both_sides_if_they_are_apart_and_is_refused_if_they_meet(seed):
    rng = random.Random(seed)
    base = [b"line %d\xe9\r\n" % n for n in range(12)]

    def edited(edits):
        return b"".join(edits.get(n, line) for n, line in enumerate(base))

    for _ in range(100):
        ours = {n: rng.choice([b"ours\n", b"ours\nmore\n"]) for n in rng.sample(range(12), 2)}
        theirs = {n: rng.choice([b"", b"theirs\n"]) for n in rng.sample(range(12), 2)}
        apart = all(abs(a - b) > 1 for a in ours for b in theirs)
        assert merge(edited({}), edited(ours), edited(theirs)) == (edited(ours | theirs) if apart else None)
