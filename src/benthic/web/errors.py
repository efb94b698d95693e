"""Refusals, each with the HTTP status that a client sees."""

from benthic.base.errors import BenthicError


class Problem(BenthicError):
    status = 400


class Unauthenticated(Problem):
    status = 401


class Forbidden(Problem):
    status = 403


class NotFound(Problem):
    status = 404

    def __init__(self, kind: str, identifier: object) -> None:
        super().__init__(f"{kind} {identifier} not found.")


class Conflict(Problem):
    status = 409


class TooLarge(Problem):
    status = 413


class NotJson(Problem):
    status = 415


class Invalid(Problem):
    status = 422


class QueueFull(Problem):
    status = 429


class Unavailable(Problem):
    status = 503

    def __init__(self, cause: str = "The database can't be reached.") -> None:
        super().__init__(f"{cause} Try again in a moment.")
