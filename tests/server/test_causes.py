"""An error's message keeps none of the run's text, however the code quotes it."""

import json
import random
from urllib.parse import quote

from benthic.server.records.causes import cause_of

ALPHABETS = ("bcdfgjkqvwxz", "QZXJ0123456789", "бгджзклф", "北京天气怎样", "éüßñçø")
FORMS = (str, repr, ascii, str.upper, json.dumps, lambda text: text[2:-2], lambda text: str([{"k": text}]))


def test_no_word_of_the_data_is_kept():
    chance = random.Random(0)
    for _ in range(500):
        words = ["".join(chance.choices(chance.choice(ALPHABETS), k=chance.randint(6, 14))) for _ in range(3)]
        text = chance.choice([" ", "\n", "_", "'", '"', ", ", "\\"]).join(words)
        shown = chance.choice(FORMS)(text)
        try:
            raise ValueError(f"Cannot book {shown} today, see https://shop.example/?q={quote(text)}")
        except ValueError as error:
            message = cause_of(error, {"messages": [text]})["message"]
        assert message.startswith("Cannot book ") and "%" not in message
        assert not any(word[2:-2].casefold() in message.casefold() for word in words), (shown, message)
