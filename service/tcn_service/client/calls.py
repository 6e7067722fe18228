"""Calls with retries, written once for both clients.

A call is a generator. It yields a request or a pause, which a client carries out in its own way,
and it is sent each request's response, or the error that came in its place.
"""

import logging
import random
import time
from collections.abc import Generator
from dataclasses import dataclass
from http import HTTPStatus
from importlib import metadata
from typing import Any, TypeAlias, TypeVar
from urllib.parse import quote

import httpx
import orjson

from tcn_model.errors import InputError
from tcn_service.client.errors import Refused, Unreachable

Result = TypeVar("Result")
Outcome = httpx.Response | httpx.TransportError
Call: TypeAlias = Generator[httpx.Request | float, Outcome | None, Result]

JSON = "application/json"
_PASSING = {
    HTTPStatus.REQUEST_TIMEOUT,
    HTTPStatus.TOO_MANY_REQUESTS,
    HTTPStatus.BAD_GATEWAY,
    HTTPStatus.SERVICE_UNAVAILABLE,
    HTTPStatus.GATEWAY_TIMEOUT,
}
_FIRST_PAUSE, _LONGEST_PAUSE = 0.05, 2.0
_LONGEST_CONNECT = 5.0

log = logging.getLogger("tcn_service.client")


@dataclass(frozen=True)
class Body:
    content: bytes = b""
    media_type: str = JSON


NO_BODY = Body()


class Server:
    """Where a server is, and how long to keep trying it."""

    def __init__(self, url: str, key: str | None, timeout: float, retry_for: float) -> None:
        self._url = _checked(url)
        self._retry_for = retry_for
        waits = httpx.Timeout(timeout, connect=min(timeout, _LONGEST_CONNECT))
        self._extensions = {"timeout": waits.as_dict()}
        self._headers = {b"User-Agent": f"tcn-service/{metadata.version('tcn-service')}".encode()}
        if key := (key or "").strip():
            if not key.isprintable():  # httpx's own complaint would quote it
                raise InputError("key: expected one line of text")
            self._headers[b"Authorization"] = f"Bearer {key}".encode()

    def ask(
        self,
        method: str,
        *path: str,
        body: Body = NO_BODY,
        query: dict[str, str] | None = None,
        retry: bool = True,
    ) -> Call[bytes]:
        """The reply's content. `path` is under /v1/models, and the request is safe to repeat."""
        request = httpx.Request(
            method,
            "/".join([f"{self._url}/v1/models", *map(_as_segment, path)]),
            params=query,
            content=body.content,
            headers=self._headers | {b"Content-Type": body.media_type.encode()},
            extensions=self._extensions,
        )
        deadline, pause = None, _FIRST_PAUSE
        while True:
            outcome = yield request
            assert outcome is not None
            if isinstance(outcome, httpx.Response) and outcome.is_success:
                return outcome.content
            failure = self._failure(outcome)
            if not retry or (isinstance(failure, Refused) and failure.status not in _PASSING):
                raise failure
            if deadline is None:
                deadline = time.monotonic() + self._retry_for
                if self._retry_for:
                    log.warning("%s; trying again for up to %g s", failure, self._retry_for)
            if (left := deadline - time.monotonic()) <= 0:
                raise failure
            # Spread out, so that a fleet that failed together doesn't return together.
            yield min(left, _wait_asked(outcome) + random.uniform(pause / 2, pause))
            pause = min(2 * pause, _LONGEST_PAUSE)

    def _failure(self, outcome: Outcome) -> Refused | Unreachable:
        if isinstance(outcome, httpx.TransportError):
            return Unreachable(f"no reply from {self._url}: {str(outcome) or repr(outcome)}")
        problem: dict[str, Any] = {"detail": f"{self._url} answered {outcome.text!r:.200}"}
        if outcome.headers.get("Content-Type") == "application/problem+json":
            problem |= orjson.loads(outcome.content)
        return Refused(outcome.status_code, problem)


def _checked(url: str) -> str:
    try:
        parsed = httpx.URL(url)
    except httpx.InvalidURL:
        parsed = httpx.URL()
    if parsed.scheme not in ("http", "https") or not parsed.host or parsed.userinfo:
        raise InputError("url: expected one like http://127.0.0.1:8000, with no password in it")
    return url.rstrip("/")


def _as_segment(name: str) -> str:
    if not name or "/" in name:
        raise InputError(f"expected a name that is not empty and has no '/', got {name!r:.200}")
    return quote(name).replace(".", "%2E")  # or `..` would climb the path


def _wait_asked(outcome: Outcome) -> float:
    seconds = outcome.headers.get("Retry-After", "") if isinstance(outcome, httpx.Response) else ""
    return float(seconds) if seconds.isdecimal() else 0
