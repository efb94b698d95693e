"""What can be asked of run records. Hosts and revisions of different versions exchange these."""

from datetime import UTC, datetime
from typing import Annotated, Literal

from pydantic import AfterValidator, BaseModel, Field


def _in_utc(moment: datetime) -> datetime:
    if not 1970 <= moment.year < 9999:
        raise ValueError("must be a time from 1970 on")
    return moment.astimezone(UTC) if moment.tzinfo else moment.replace(tzinfo=UTC)


_Moment = Annotated[datetime, AfterValidator(_in_utc)]
_Text = Annotated[str, Field(max_length=1000, pattern="^[^\0]*$")]


class RunsQuery(BaseModel):
    since: _Moment | None = None
    until: _Moment | None = None
    outcome: Literal["pending", "running", "success", "waiting", "stopped", "limited", "error"] | None = None
    caller: _Text | None = None
    thread: _Text | None = None
    ending: str | None = Field(None, pattern="^[0-9a-f]{6,12}$")  # of the run's id
    revision: int | None = Field(None, ge=0, lt=2**31)
    before: int | None = Field(None, ge=0, lt=2**63)
    limit: int = Field(50, ge=1, le=1000)


class UsageQuery(BaseModel):
    by: Literal["caller", "model", "day", "hour"] = "day"
    since: _Moment | None = None
    until: _Moment | None = None
    limit: int = Field(1000, ge=1, le=10_000)
