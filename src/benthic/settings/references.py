"""`${NAME}` and `${NAME:-default}` in settings, so that keys can stay out of the files."""

import re
from collections.abc import Mapping

from benthic.base.errors import BenthicError

_REFERENCE = re.compile(r"\$\{(?:env:)?([A-Za-z_]\w{0,200})(?::-([^{}]*))?\}")


def referenced(*texts: str) -> list[str]:
    return sorted({match[1] for text in texts for match in _REFERENCE.finditer(text)})


def expand(text: str, variables: Mapping[str, str]) -> str:
    def value(match: re.Match[str]) -> str:
        found = variables.get(match[1], match[2])
        if found is None:
            raise BenthicError(f"{match[1]} is not set. Export it, or put it in ~/.deepagents/.env.")
        return found

    return _REFERENCE.sub(value, text)
