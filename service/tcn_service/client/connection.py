"""Requests to one server, with retries, written once for the blocking and the async client.

A call is a generator. It yields a libcurl handle that is ready to perform, or a pause in seconds.
A client carries that out in its own way, and sends back libcurl's error if there was one.
"""

import io
import logging
import os
import random
import time
from collections.abc import Generator
from contextlib import suppress
from functools import lru_cache
from http import HTTPStatus
from importlib import metadata
from typing import Any, NamedTuple
from urllib.parse import quote, urlencode, urlsplit
from urllib.request import getproxies, proxy_bypass

import certifi
import orjson
import pycurl

from tcn_model.errors import InputError, TCNError

type Call[Result] = Generator[pycurl.Curl | float, pycurl.error | None, Result]

_PASSING = {
    HTTPStatus.REQUEST_TIMEOUT,
    HTTPStatus.TOO_MANY_REQUESTS,
    HTTPStatus.BAD_GATEWAY,
    HTTPStatus.SERVICE_UNAVAILABLE,
    HTTPStatus.GATEWAY_TIMEOUT,
}
_FIRST_PAUSE, _LONGEST_PAUSE = 0.05, 2.0
_LONGEST_CONNECT = 5.0
_LONGEST_TIMEOUT = 2e6  # libcurl counts milliseconds in 32 bits

log = logging.getLogger("tcn_service.client")


class Unreachable(TCNError):
    """No reply came, for as long as the client was told to try."""


class Refused(TCNError):
    """The server said no. `problem` holds its problem details."""

    def __init__(self, status: int, problem: dict[str, Any]) -> None:
        super().__init__(status, problem)
        self.status = status
        self.problem = problem

    @property
    def may_pass(self) -> bool:
        """Whether the same request may succeed later."""
        return self.status in _PASSING

    def __str__(self) -> str:
        return f"{self.problem['detail']} (HTTP {self.status})"


class Body(NamedTuple):
    content: bytes
    media_type: str = "application/json"


class Retries:
    """Gives the pauses between attempts, for so many seconds after the first failure."""

    def __init__(self, seconds: float, failure: TCNError) -> None:
        self._deadline, self._pause = time.monotonic() + seconds, _FIRST_PAUSE
        if seconds:
            log.warning("%s; trying again for up to %g s", failure, seconds)

    def next_pause(self, asked: float = 0) -> float:
        """Give the seconds to wait, which are at least those `asked`; or 0 once time is up."""
        pause, self._pause = self._pause, min(2 * self._pause, _LONGEST_PAUSE)
        # Spread out, so that a fleet that failed together doesn't return together.
        spread = random.uniform(pause / 2, pause)
        return max(0, min(self._deadline - time.monotonic(), asked + spread))


class Connection:
    """A server's address and key, and a pool of handles that threads and tasks may share."""

    def __init__(self, url: str, key: str | None, timeout: float, retry_for: float) -> None:
        self._url, key = _checked(url), (key or "").strip()
        if not key.isprintable():
            raise InputError("key: expected one line of text")
        self.identity = self._url, key  # a stream's id means one stream only within these
        self.retry_for = retry_for
        self._options = _curl_options(self._url, timeout)
        # A header with no value is one that libcurl is told not to add.
        self._headers = [b"Accept:", b"Expect:"]
        if key:
            self._headers.append(f"Authorization: Bearer {key}".encode())
        self._idle: list[pycurl.Curl] = []

    def ask(
        self,
        method: str,
        *path: str,
        body: Body | None = None,
        query: dict[str, str] | None = None,
        retry: bool = True,
    ) -> Call[bytes]:
        """Get the reply's content. `path` is under /v1/models, and the request may be repeated."""
        url = self._url + _as_path(path) + (f"?{urlencode(query)}" if query else "")
        retries = None
        while True:
            curl, content = self._prepare(method, url, body)
            error = yield curl  # a handle that is abandoned here never goes back to the pool
            if error is None and 200 <= curl.getinfo(pycurl.RESPONSE_CODE) < 300:
                self._idle.append(curl)
                return content.getvalue()
            failure = self._failure(curl, content.getvalue(), error)
            wait_asked = curl.getinfo(pycurl.RETRY_AFTER)
            self._idle.append(curl)
            if not retry or (isinstance(failure, Refused) and not failure.may_pass):
                raise failure
            retries = retries or Retries(self.retry_for, failure)
            if not (pause := retries.next_pause(wait_asked)):
                raise failure
            yield pause

    def close(self) -> None:
        with suppress(IndexError):
            while True:
                self._idle.pop().close()

    def _prepare(self, method: str, url: str, body: Body | None) -> tuple[pycurl.Curl, io.BytesIO]:
        try:
            curl = self._idle.pop()
        except IndexError:
            curl = pycurl.Curl()
            for option, value in self._options.items():
                curl.setopt(option, value)
        curl.setopt(pycurl.URL, url.encode())
        curl.setopt(pycurl.CUSTOMREQUEST, method)
        curl.setopt(pycurl.WRITEDATA, content := io.BytesIO())
        if body:
            curl.setopt(pycurl.POSTFIELDS, body.content)
            curl.setopt(pycurl.HTTPHEADER, [*self._headers, f"Content-Type: {body.media_type}"])
        else:
            curl.setopt(pycurl.HTTPGET, True)
            curl.setopt(pycurl.HTTPHEADER, self._headers)
        return curl, content

    def _failure(
        self, curl: pycurl.Curl, content: bytes, error: pycurl.error | None
    ) -> Refused | Unreachable:
        if error:
            return Unreachable(f"no reply from {self._url}: {error.args[-1]}")
        text = content.decode(errors="replace")
        problem: dict[str, Any] = {"detail": f"{self._url} answered {text!r:.200}"}
        if curl.getinfo(pycurl.CONTENT_TYPE) == "application/problem+json":
            problem |= orjson.loads(content)
        return Refused(curl.getinfo(pycurl.RESPONSE_CODE), problem)


def _curl_options(url: str, timeout: float) -> dict[int, Any]:
    """Choose the options of every handle. Proxies and certificates are Python's usual ones."""
    address, proxies = urlsplit(url), getproxies()
    proxy = proxies.get(address.scheme) or proxies.get("all", "")
    options: dict[int, Any] = {
        pycurl.USERAGENT: f"tcn-service/{metadata.version('tcn-service')}",
        pycurl.TIMEOUT_MS: max(1, round(1000 * min(timeout, _LONGEST_TIMEOUT))),
        pycurl.CONNECTTIMEOUT_MS: max(1, round(1000 * min(timeout, _LONGEST_CONNECT))),
        pycurl.PROXY: "" if proxy and proxy_bypass(address.netloc) else proxy,
        pycurl.CAINFO: os.environ.get("SSL_CERT_FILE") or certifi.where(),
        pycurl.NOSIGNAL: True,  # which threads need
        pycurl.PATH_AS_IS: True,  # a stream may be named `..`
        # Python acts on Ctrl-C only while it runs, so libcurl calls it at least once a second.
        pycurl.NOPROGRESS: False,
        pycurl.XFERINFOFUNCTION: lambda *_: None,
    }
    if folder := os.environ.get("SSL_CERT_DIR"):
        options[pycurl.CAPATH] = folder
    return options


def _checked(url: str) -> str:
    with suppress(ValueError):
        address = urlsplit(url)
        is_plain = address.hostname and address.port != 0 and "@" not in address.netloc
        if address.scheme in ("http", "https") and is_plain and len(url.split()) == 1:
            return url.strip().rstrip("/")
    raise InputError("url: expected one like http://127.0.0.1:8000, with no password in it")


@lru_cache(maxsize=4096)
def _as_path(names: tuple[str, ...]) -> str:
    for name in names:
        if not name or "/" in name:
            raise InputError(f"expected a name that is not empty and has no '/', got {name!r:.200}")
    # With its dots escaped, `..` can't climb the path at a proxy.
    return "/".join(["/v1/models", *(quote(name).replace(".", "%2E") for name in names)])
