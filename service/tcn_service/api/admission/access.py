"""Decides who may call: with keys, whoever has one; without, all but a page on another site."""

import hashlib
import hmac
import ipaddress
from collections.abc import Iterable
from fnmatch import fnmatchcase
from functools import lru_cache
from urllib.parse import unquote_to_bytes

from starlette.types import Scope

from tcn_service.problems import Forbidden, Unauthorized
from tcn_service.settings import Settings

Headers = dict[bytes, bytes]

HEALTH_PATHS = frozenset(["/healthz", "/readyz", "/v2/health/live", "/v2/health/ready"])
PAGES = frozenset(["/", "/docs", "/openapi.json"])
STATIC_FILES = "/static-offline-docs"
PLAYGROUND_FILES = "/playground"
_OPEN_FOLDERS = f"{STATIC_FILES}/", f"{PLAYGROUND_FILES}/"
NOBODY = ""
_KEY_SUBPROTOCOL = "key."  # a browser can set no other header on a WebSocket
_OWNER_BYTES = 8


class _Keys:
    """Finds a key's owner by its digest, so that the time taken tells nothing of a key."""

    def __init__(self, keys: Iterable[str]) -> None:
        digests = [hashlib.sha256(key.encode()).digest() for key in keys]
        self._digests = {digest[:_OWNER_BYTES]: digest for digest in digests}

    def owner_of(self, key: bytes) -> str | None:
        """Give the key's name in the store and the log, which is the same on every replica."""
        digest = hashlib.sha256(key).digest()
        owner = digest[:_OWNER_BYTES]
        return owner.hex() if hmac.compare_digest(self._digests.get(owner, b""), digest) else None


class Access:
    def __init__(self, settings: Settings) -> None:
        self._keys = _Keys(settings.api_keys) if settings.api_keys else None
        self._origins = settings.allow_origin
        named = ("localhost", settings.host, *settings.allow_host)
        self._hosts = [host.lower() for host in named]
        self._require_own_site = lru_cache(256)(self._check_site)

    def owner_of(self, scope: Scope, headers: Headers) -> str:
        """Say whose streams the caller sees, or raise if the caller may not ask for this path."""
        path = scope["path"]
        if self._keys is None:
            if path not in HEALTH_PATHS:  # probes name whatever host they were given
                self._require_own_site(headers.get(b"host", b""), headers.get(b"origin"))
            return NOBODY
        key = _presented_key(scope, headers)
        if owner := self._keys.owner_of(key):
            return owner
        if path in HEALTH_PATHS or path in PAGES or path.startswith(_OPEN_FOLDERS):
            return NOBODY
        raise Unauthorized(
            "expected one of this server's API keys, as `Authorization: Bearer KEY`, "
            f"got {'another' if key else 'none'}"
        )

    def _check_site(self, host_header: bytes, origin_header: bytes | None) -> None:
        """Refuse another site's page, which may post here or point its own name here."""
        host = host_header.decode("latin-1").lower()
        name = host[1:].partition("]")[0] if host.startswith("[") else host.partition(":")[0]
        if name and not (_is_address(name) or any(fnmatchcase(name, one) for one in self._hosts)):
            raise Forbidden(
                f"Host: expected localhost or an IP address, got {name!r:.80}; "
                "add it with --allow-host, or set an API key"
            )
        if origin_header is None or "*" in self._origins:
            return
        origin = origin_header.decode("latin-1").lower()
        if origin not in (f"http://{host}", f"https://{host}", *self._origins):
            raise Forbidden(
                f"Origin: expected this server's own, got {origin!r:.80}; "
                "add it with --allow-origin"
            )


def _presented_key(scope: Scope, headers: Headers) -> bytes:
    scheme, _, key = headers.get(b"authorization", b"").partition(b" ")
    if scheme.lower() == b"bearer":
        return key.strip()
    for offered in scope.get("subprotocols", ()):
        if offered.startswith(_KEY_SUBPROTOCOL):
            return unquote_to_bytes(offered.removeprefix(_KEY_SUBPROTOCOL))
    return b""


def _is_address(name: str) -> bool:
    try:
        ipaddress.ip_address(name)
    except ValueError:
        return False
    return True
