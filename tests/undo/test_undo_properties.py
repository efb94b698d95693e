import os
import random
import shlex
from contextlib import closing

import pytest

from benthic.undo import recorder, store, tracker
from benthic.undo.planning import merge
from support.turns import Turns, shell, tree

NAMES = ["a", "b.txt", "c.log", "sp ace", "-rf", "né\u0301", "new\nline", "*", "'q\"", "\\", ".env", "日本"]
CONTENTS = [b"", b"one\r\ntwo\r\n", b"\xef\xbb\xbfbom\n", b"\0\xff\xfe", b"no newline", b"line\n" * 50]


def paths(root, wanted):
    found = [name for name, (mode, _) in sorted(tree(root).items()) if mode[0] in wanted]
    return [str(root / name) for name in found if ".git" not in name.split("/")]


def random_command(rng, root):
    def one(wanted):
        return shlex.quote(rng.choice(paths(root, wanted) or [str(root / "none")]))

    new = shlex.quote(os.path.join(rng.choice([str(root), *paths(root, "d")]), rng.choice(NAMES)))
    spot = shlex.quote(rng.choice([p for p in paths(root, "-ld") if "nested" not in p[-6:]] or ["none"]))
    file, data = one("-"), f"printf '{rng.random()}\\r\\n\\377'"
    return "set +e; exec 2>/dev/null; " + rng.choice(
        [
            f"rm -f {new}; {data} > {new}",
            f"{data} >> {file}",
            f": > {file}",
            f"rm -rf {spot}",
            f"mv {spot} {new}",
            f"cp -RPp {spot} {new}",
            f"chmod {rng.choice(['755', '600', '444', '640'])} {file}",
            f"chmod {rng.choice(['755', '700', '1777'])} {one('d')}",
            f"mkdir -p {new}/empty",
            f"ln -s {one('-d')} {new}",
            f"ln -s nowhere {new}",
            f"ln {file} {new}",
            f"rm -rf {spot}; {data} > {spot}",
            f"rm -rf {spot}; mkdir {spot}; {data} > {spot}/inner",
            f"rm -rf {spot}; ln -s {root.name}-absent {spot}",
            f"rm -f .gitignore; printf '%s\\n' {rng.choice(['*.log', '.env', 'b.*'])!r} '!*/' > .gitignore",
        ]
    )


def play_random_turn(rng, turns, root):
    with turns.turn():
        for _ in range(rng.randint(1, 6)):
            if rng.random() < 0.7:
                turns.run(random_command(rng, root) + "; true")
            else:
                folder = rng.choice([str(root), *paths(root, "d")])
                writable = [p for p in paths(root, "-") if os.stat(p).st_mode & 0o200]
                target = rng.choice([f"{folder}/made{rng.random()}/deep/{rng.choice(NAMES)}", *writable])
                turns.write(target, rng.choice(CONTENTS))


@pytest.mark.parametrize("seed", range(16))
def test_undo_and_redo_give_back_each_tree_exactly(seed, tmp_path, monkeypatch):
    rng, root = random.Random(seed), tmp_path.resolve() / "project"
    if seed % 2:  # as in a large project, where commands are compared in batches
        monkeypatch.setattr(recorder, "FREE_SCAN_SECONDS", -1)
        monkeypatch.setattr(tracker, "FREE_SCAN_SECONDS", -1)
    if seed % 3 == 0:  # as with files that are old enough for the stat cache
        monkeypatch.setattr(store, "SETTLED_NS", 20_000_000)
    root.mkdir()
    shell(root, "mkdir -p src/lib nested/.git nested/in; echo x > nested/.git/HEAD; echo n > nested/in/n")
    shell(root, "mkdir .git" if seed % 4 else "printf x > $'bad\\xff' || true")
    for name in NAMES:
        (root / rng.choice(["", "src", "src/lib", "nested"]) / name).write_bytes(rng.choice(CONTENTS))

    with closing((turns := Turns(root)).recorder):
        trees = [tree(root)]
        for _ in range(4):
            play_random_turn(rng, turns, root)
            if tree(root) != trees[-1]:
                trees.append(tree(root))
        for earlier in reversed(trees[:-1]):
            said = turns.undo()
            assert tree(root) == earlier, said
        for later in trees[1:]:
            said = turns.redo()
            assert tree(root) == later, said
        said = turns.apply(turns.history.plan_rewind(["t1", "t2", "t3", "t4"]))
        assert tree(root) == trees[0], said
        turns.redo()
        assert tree(root) == trees[-1]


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
