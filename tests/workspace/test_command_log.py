import random
import re
from pathlib import Path

import pytest

from benthic.workspace.local_command import CommandLog, clean


@pytest.fixture
def log(tmp_path):
    log = CommandLog(tmp_path)
    yield log
    log.close()


@pytest.mark.parametrize("seed", range(20))
def test_any_output_in_any_chunks_keeps_its_ends_and_counts(log, seed):
    rng = random.Random(seed)
    lines = [f"{n} " + "é" * rng.choice([0, 5, 900]) for n in range(rng.choice([1, 30, 150, 1500]))]
    text = "\n".join(lines) + rng.choice(["", "\n"])
    raw, offset = text.encode(), 0
    while offset < len(raw):
        size = rng.choice([1, 7, 4096, 200_000])
        assert log.write(raw[offset : offset + size])
        offset += size
    output = log.take()
    assert (output.lines, output.size) == (len(lines), len(raw))
    if len(text) <= 24_000:
        assert (output.text, output.log) == (text, None)
    else:
        head, tail = re.split(r"\n\[\.\.\. middle left out.*\]\n", output.text)
        assert text.startswith(head) and text.endswith(tail)
        assert 23_000 <= len(head) + len(tail) <= 24_000
        assert Path(output.log).read_bytes() == raw


def test_no_bytes_leave_a_control_character():
    rng = random.Random(1)
    pieces = [b"\x1b", b"[", b"]", b"0;", b"m", b"\x07", b"\r", b"\n", b"\x08", b"\xff", b"\xc2\x9b", b"a"]
    for _ in range(2000):
        raw = b"".join(rng.choices(pieces, k=rng.randrange(20)))
        cleaned = clean(raw)
        assert not re.search("[\x00-\x09\x0b-\x1f\x7f-\x9f]", cleaned)
        assert cleaned.count("\n") == raw.count(b"\n")


def test_a_long_progress_bar_is_not_long_output(log):
    log.write(b"start\n" + b"".join(b"\r\x1b[K%d of 9999" % n for n in range(10_000)) + b"\ndone\n")
    assert log.take().text == "start\n9999 of 9999\ndone\n"


def test_live_output_joins_a_split_character_and_says_what_it_skips(log):
    log.write(b"caf\xc3")
    assert log.take_live() == "caf"
    log.write(b"\xa9")
    assert log.take_live() == "é"
    log.write(b"x" * 9000)
    assert log.take_live() == "\n[... 1,000 bytes skipped ...]\n" + "x" * 8000
