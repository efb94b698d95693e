"""Which web pages may call the agent: all that a build takes from the project's langgraph.json."""

import re
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from benthic.base.errors import BenthicError
from benthic.managed.node.modules import read_json

_FIELD = "langgraph.json: http.cors"


def read_cors(file: Path | None, notes: list[str]) -> dict[str, Any]:
    """What to add to the build's `http`."""
    app = read_json(file) if file else {}
    http = app["http"] if isinstance(app.get("http"), dict) else {}
    if app.keys() - {"http", "$schema"} or http.keys() - {"cors"}:
        notes.append("Only http.cors is taken from langgraph.json: the build has its own.")
    if "cors" not in http:
        return {}
    from benthic.server.application import Cors  # it loads the engine, which takes a while

    try:
        cors = Cors.model_validate(http["cors"], extra="forbid")
        re.compile(cors.allow_origin_regex or "")
    except ValidationError as error:
        first = error.errors()[0]
        raise BenthicError(f"{'.'.join(map(str, (_FIELD, *first['loc'])))}: {first['msg']}.") from None
    except re.error as error:
        raise BenthicError(f"{_FIELD}.allow_origin_regex: {error}.") from None
    # Not "*": under `mda dev`, a page that may call needs no credentials.
    if bad := [each for each in cors.allow_origins if not re.fullmatch(r"[a-z-]+://[^/*\sA-Z]+", each)]:
        raise BenthicError(
            f"{_FIELD}.allow_origins has {bad[0]!r}. Name each site, as in https://example.com, with no path."
        )
    return {"cors": http["cors"]}
