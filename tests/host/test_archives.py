import gzip
import os
import random
import tarfile

import pytest

from benthic.host.api import uploads
from benthic.web.errors import HttpError
from support.hosting import archive_of


def special(name, kind, link=""):
    entry = tarfile.TarInfo(name)
    entry.type, entry.linkname = kind, link
    return entry


def claiming(size, kind=tarfile.REGTYPE):
    """A header with nothing behind it, so that only a refusal before reading can name the size."""
    entry = special("big", kind)
    entry.size = size
    return gzip.compress(entry.tobuf(tarfile.GNU_FORMAT))


@pytest.fixture
def unpack(tmp_path):
    def run(content):
        (tmp_path / "upload").write_bytes(content)
        uploads.unpack(tmp_path / "upload", tmp_path / "inner" / "app")
        return tmp_path / "inner" / "app"

    return run


def test_files_come_out_plain_and_env_files_not_at_all(unpack):
    script = special("./bin/run é.sh", tarfile.REGTYPE)
    script.mode = 0o6777
    dot, envs = special(".", tarfile.DIRTYPE), [(".env", b"KEY=1"), ("a/.ENV.local", b"KEY=2")]
    app = unpack(archive_of(dot, ("a/b.txt", b"text"), script, *envs))
    found = {str(file.relative_to(app)): file.stat().st_mode & 0o7777 for file in app.rglob("*.*")}
    assert found == {"a/b.txt": 0o644, "bin/run é.sh": 0o755}
    assert (app / "a/b.txt").read_text() == "text"


BAD = {
    "parent": (archive_of(("../out", b"")), "leaves its folder"),
    "buried parent": (archive_of(("a/../../out", b"")), "leaves its folder"),
    "absolute": (archive_of(("/dev/null/out", b"")), "leaves its folder"),
    "symbolic link": (archive_of(special("a", tarfile.SYMTYPE, ".."), ("a/out", b"")), "holds a link"),
    "hard link": (archive_of(special("a", tarfile.LNKTYPE, "../../upload")), "holds a link"),
    "pipe": (archive_of(special("a", tarfile.FIFOTYPE)), "neither a plain file"),
    "repeat": (archive_of(("a", b""), ("a", b"")), "twice"),
    "file as folder": (archive_of(("a", b""), ("a/b/c", b"")), "twice"),
    "deep": (archive_of(("a/" * 101 + "b", b"")), "too long"),
    "long": (archive_of(("é" * 200, b"")), "too long"),
    "bomb": (claiming(10**12), "more than 200 MB"),
    "long name": (claiming(10**10, tarfile.GNUTYPE_LONGNAME), "headers are too large"),
    "cut": (archive_of(("a", random.Random(0).randbytes(5000)))[:-40], "not a whole tar.gz"),
    "not gzip": (b"PK\3\4", "not a whole tar.gz"),
    "empty": (b"", "not a whole tar.gz"),
}


@pytest.mark.parametrize("kind", BAD)
def test_a_bad_archive_is_refused_and_leaves_nothing(unpack, tmp_path, kind):
    content, reason = BAD[kind]
    with pytest.raises(HttpError, match=reason):
        unpack(content)
    assert os.listdir(tmp_path / "inner") == [] and sorted(os.listdir(tmp_path)) == ["inner", "upload"]


def test_folders_count_as_entries(unpack, monkeypatch):
    monkeypatch.setattr(uploads, "MAX_ENTRIES", 20)
    with pytest.raises(HttpError, match="more than 20 files"):
        unpack(archive_of(*((f"{number}/a/b/c/d", b"") for number in range(5))))


def test_damage_is_either_harmless_or_a_refusal(tmp_path):
    chance = random.Random(8)
    whole = gzip.decompress(archive_of(("a/b", b"x" * 600), ("é" * 80, b"y"), special("d", tarfile.DIRTYPE)))
    refused = 0
    for number in range(400):
        damaged, start = bytearray(whole), chance.choice((0, 1536, 2048, 2560, 3584))
        for _ in range(chance.randint(1, 3)):
            damaged[start + chance.choice((*range(12), *range(100, 157)))] = chance.choice(
                b"./\0 0127xLSK\xff\x80"
            )
        if start != 2048:  # a header, whose checksum would give the damage away
            damaged[start + 148 : start + 156] = b" " * 8
            damaged[start + 148 : start + 155] = b"%06o\0" % sum(damaged[start : start + 512])
        (tmp_path / "upload").write_bytes(gzip.compress(damaged))
        try:
            uploads.unpack(tmp_path / "upload", tmp_path / "out" / f"app{number}")
        except HttpError:
            refused += 1
    assert 0 < refused < 400 and all(name.startswith("app") for name in os.listdir(tmp_path / "out"))
