"""An edit of a file in a legacy encoding is exact, or refused."""

import random

import pytest

from benthic.base.errors import BenthicError
from benthic.tools.files.write import plan_edit

SCRIPTS = {
    "shift_jis": "アイテムソ表能十",
    "gbk": "丂丄両中文乤乥",
    "big5": "功許蓋中文乙丁",
    "cp949": "갂갃한글갅",
    "euc_jp": "アイテム表",
    "cp1251": "йёжщ",
    "cp1250": "łńęé",
}


@pytest.mark.parametrize("codec", SCRIPTS)
def test_an_edit_changes_only_what_was_asked(codec):
    rng, done = random.Random(codec), 0
    for _ in range(300):
        words = ["".join(rng.choices(SCRIPTS[codec], k=rng.randint(1, 5))) for _ in range(3)]
        text = f"int A = a\\B; // {SCRIPTS[codec][:3] if codec != 'cp1250' else ''} {' @'.join(words)}\n"
        old, new = rng.choice([*"ABa\\@", "int"]), rng.choice(["total", "", "café", "ü"])
        try:
            after = plan_edit("a.c", text.encode(codec), old, new, True).after
        except BenthicError:
            continue
        assert after.decode(codec) == text.replace(old, new)
        done += 1
    assert done > 30


def test_a_trail_byte_is_no_letter():
    with pytest.raises(BenthicError, match="split a character"):
        plan_edit("a.c", "int A = 1; // アイテム\n".encode("shift_jis"), "A", "total", True)


def test_western_text_takes_the_letters_that_it_has():
    after = plan_edit("a.txt", "El niño llegó.\n".encode("cp1252"), "El", "Un año, café:", False).after
    assert after.decode("cp1252") == "Un año, café: niño llegó.\n"


@pytest.mark.parametrize(("text", "word"), [("Société", "très"), ("Größe", "Müller")])
def test_a_short_western_file_takes_new_accents(text, word):
    assert (
        plan_edit("a", f"{text} = x".encode("cp1252"), "x", word, False).after.decode("cp1252").endswith(word)
    )
