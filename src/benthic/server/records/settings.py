"""The variables that say how runs are recorded. They are read after the app's `env`, which may set them."""

import os
import re
from dataclasses import dataclass
from typing import Self

from benthic.base.errors import BenthicError

DAYS_VARIABLE = "BENTHIC_RECORD_DAYS"
_DEFAULT_DAYS, _MAX_DAYS = 30, 36_500


@dataclass(frozen=True)
class RecordSettings:
    revision: int | None
    days: int
    exports_spans: bool

    @classmethod
    def read(cls, revision: int | None) -> Self:
        days = variable(DAYS_VARIABLE) or str(_DEFAULT_DAYS)
        if not (re.fullmatch("[0-9]{1,5}", days) and 1 <= int(days) <= _MAX_DAYS):
            raise BenthicError(f"Set {DAYS_VARIABLE} to a whole number of days, from 1 to {_MAX_DAYS}.")
        return cls(revision, int(days), _exports_spans())


def variable(*names: str) -> str:
    """The first that is set, in lowercase."""
    return next(filter(None, (os.environ.get(name, "").strip().lower() for name in names)), "")


def _exports_spans() -> bool:
    if variable("OTEL_SDK_DISABLED") == "true":
        return False
    if exporters := variable("OTEL_TRACES_EXPORTER"):
        return "otlp" in exporters.replace(",", " ").split()
    return bool(variable("OTEL_EXPORTER_OTLP_TRACES_ENDPOINT", "OTEL_EXPORTER_OTLP_ENDPOINT"))
