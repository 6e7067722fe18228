"""Refusals that carry an HTTP status. A detail says what was expected, what came, and where."""

from http import HTTPStatus
from typing import Any


class Problem(Exception):
    status = HTTPStatus.UNPROCESSABLE_ENTITY

    def __init__(self, detail: str, **members: Any) -> None:
        super().__init__(detail)
        self.members = members

    def document(self) -> dict[str, Any]:
        """The problem details of RFC 9457."""
        # Text that came from a client may hold half a surrogate pair, which UTF-8 can't carry.
        detail = str(self).encode(errors="backslashreplace").decode()
        return {
            "type": "about:blank",
            "title": self.status.phrase,
            "status": self.status.value,
            "detail": detail,
            **self.members,
        }


class Unauthorized(Problem):
    status = HTTPStatus.UNAUTHORIZED


class Forbidden(Problem):
    status = HTTPStatus.FORBIDDEN


class NotFound(Problem):
    status = HTTPStatus.NOT_FOUND


class TooSlow(Problem):
    status = HTTPStatus.REQUEST_TIMEOUT


class Conflict(Problem):
    status = HTTPStatus.CONFLICT


class TooLarge(Problem):
    status = HTTPStatus.REQUEST_ENTITY_TOO_LARGE


class UnsupportedMediaType(Problem):
    status = HTTPStatus.UNSUPPORTED_MEDIA_TYPE


class TooManyStreams(Problem):
    status = HTTPStatus.TOO_MANY_REQUESTS


class HeadersTooLarge(Problem):
    status = HTTPStatus.REQUEST_HEADER_FIELDS_TOO_LARGE


class Overloaded(Problem):
    status = HTTPStatus.SERVICE_UNAVAILABLE


class QueueFull(Overloaded):
    pass
