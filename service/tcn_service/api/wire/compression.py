"""Reads and writes HTTP's gzip and deflate codings."""

import re
import zlib

from tcn_service.limits import body_too_large
from tcn_service.problems import Problem, UnsupportedMediaType

MOST_EXPANSION = 1032  # the most bytes that deflate packs into one
_WINDOW_BITS = {"gzip": 16 + zlib.MAX_WBITS, "deflate": zlib.MAX_WBITS}
_ACCEPTED = re.compile(r"\s*(gzip|deflate)\s*(?:;\s*q=([01](?:\.\d*)?)\s*)?")


def inflate(content: bytes, coding: str, limit: int) -> bytes:
    """Decode a body, and stop at `limit` bytes however many more there would be."""
    if coding in ("", "identity"):
        return content
    if coding not in _WINDOW_BITS:
        raise UnsupportedMediaType(
            f"Content-Encoding: expected gzip or deflate, got {coding!r:.60}"
        )
    inflater = zlib.decompressobj(_WINDOW_BITS[coding])
    try:
        inflated = inflater.decompress(content, limit + 1)
    except zlib.error as error:
        raise Problem(f"the body is not {coding} data, as Content-Encoding says: {error}") from None
    if len(inflated) > limit:
        raise body_too_large(limit, "the inflated body")
    if not inflater.eof:
        raise Problem(f"the body's {coding} data is cut short")
    if extra := len(inflater.unused_data):
        raise Problem(f"expected the body to end with its {coding} data, got {extra:,} bytes more")
    return inflated


def compress(content: bytes, coding: str) -> bytes:
    return zlib.compress(content, zlib.Z_BEST_SPEED, _WINDOW_BITS[coding])


def preferred_coding(accept_encoding: str) -> str | None:
    offers = map(_ACCEPTED.fullmatch, accept_encoding.lower().split(","))
    weights = {offer[1]: float(offer[2] or 1) for offer in offers if offer}
    return max(filter(weights.get, weights), key=weights.__getitem__, default=None)
