import random

import pytest
from prompt_toolkit.keys import Keys

from benthic.tui.screen import KeyDecoder


def decode(*reads):
    decoder = KeyDecoder(lambda color: None)
    return [key for data in reads for key in decoder.feed(data)] + decoder.feed("", paused=True)


@pytest.mark.parametrize("marked", [True, False])
@pytest.mark.parametrize("seed", range(25))
def test_a_paste_never_presses_enter_however_it_is_split(seed, marked):
    rng = random.Random(seed)
    text = rng.choice(["\r", "\r\n", "\n"]).join(["one", "\ttwo", "", "three", rng.choice(["", "four"])])
    data = f"\x1b[200~{text}\x1b[201~" if marked else text
    cuts = sorted(rng.sample(range(1, len(data)), 4))
    keys = decode(*(data[start:end] for start, end in zip([0, *cuts], [*cuts, None], strict=True)))
    assert Keys.Enter not in [key.key for key in keys]
    assert "".join(key.data for key in keys) == text


@pytest.mark.parametrize(
    "data, expected",
    [
        ("\r", [Keys.Enter]),
        ("hello\r", [Keys.BracketedPaste, Keys.Enter]),
        ("\n", [Keys.ControlJ]),
        ("\x1b\r", [Keys.ControlJ]),
        ("\x1b[27;2;13~", [Keys.ControlJ]),
        ("\x1b", [Keys.Escape]),
        ("\x1bb", [Keys.Escape, "b"]),
        ("\x1b[Z\x1bOA", [Keys.BackTab, Keys.Up]),
        ("\x1b[57358u\x1b[I\x1b[?1;2c", []),
    ],
)
def test_keys_are_recognised_and_unknown_sequences_swallowed(data, expected):
    assert [key.key for key in decode(data)] == expected


def test_the_background_colour_is_reported_and_not_typed():
    colors = []
    decoder = KeyDecoder(colors.append)
    assert decoder.feed("\x1b]11;rgb:ffff/80", paused=True) + decoder.feed("80/0000\x1b\\") == []
    assert colors == [(255, 128, 0)]
