"""Refusals, each with the HTTP status that a client sees."""

from collections.abc import Mapping

from benthic.base.errors import BenthicError


class HttpError(BenthicError):
    status = 400
    headers: Mapping[str, str] | None = None


class Unauthenticated(HttpError):
    status = 401


class Forbidden(HttpError):
    status = 403


class NotFound(HttpError):
    status = 404

    def __init__(self, kind: str, identifier: object) -> None:
        super().__init__(f"{kind} {identifier} not found.")


class Conflict(HttpError):
    status = 409


class TooLarge(HttpError):
    status = 413


class NotJson(HttpError):
    status = 415


class Invalid(HttpError):
    status = 422


class QueueFull(HttpError):
    status = 429


class OverLimit(HttpError):
    status = 429

    def __init__(self, message: str, seconds: int) -> None:
        super().__init__(message)
        self.headers = {"Retry-After": str(seconds)}


class LimitReached(BenthicError):
    """Ends a run. Clients tell it by this name."""


class Unavailable(HttpError):
    status = 503

    def __init__(self, cause: str = "The database can't be reached.") -> None:
        super().__init__(f"{cause} Try again in a moment.")
