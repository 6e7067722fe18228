"""API keys, and the owner that each stands for."""

import hashlib
import hmac
import os
import re
from collections.abc import Iterable
from pathlib import Path

from tcn_model import TCNError

VARIABLE = "TCN_API_KEYS"
HOW_TO_MAKE_ONE = "`openssl rand -hex 24` makes one"
_WELL_FORMED = re.compile(r"[\w.~+/=-]{16,512}", re.ASCII)
_OWNER_BYTES = 8


class BadKeys(TCNError):
    """The keys that were given can't be used. The message never quotes one."""


def read_keys(file: Path | None) -> tuple[str, ...]:
    """Those in the environment, and those in `file`, which has one a line and may have comments."""
    listed = os.environ.get(VARIABLE, "").strip()
    entries = enumerate(listed.split(",") if listed else [], 1)
    found = {f"{VARIABLE}, entry {number}": key.strip() for number, key in entries}
    if file:
        lines = enumerate(map(str.strip, file.read_text("utf-8-sig", "replace").splitlines()), 1)
        in_file = {f"{file}, line {number}": key for number, key in lines if key and key[0] != "#"}
        if not in_file:
            raise BadKeys(f"{file}: expected an API key on each line, got none; {HOW_TO_MAKE_ONE}")
        found |= in_file
    for place, key in found.items():
        if not _WELL_FORMED.fullmatch(key):
            raise BadKeys(
                f"{place}: expected an API key of 16 to 512 letters, digits and -._~+/=, got "
                f"{len(key)} characters that are not one; {HOW_TO_MAKE_ONE}"
            )
    return tuple(found.values())


class Keys:
    """Only digests are looked up and compared, so the time taken tells nothing of a key."""

    def __init__(self, keys: Iterable[str]) -> None:
        digests = [hashlib.sha256(key.encode()).digest() for key in keys]
        self._digests = {digest[:_OWNER_BYTES]: digest for digest in digests}

    def owner_of(self, key: bytes) -> str | None:
        """The key's name in the store and the log, which is the same on every replica."""
        digest = hashlib.sha256(key).digest()
        owner = digest[:_OWNER_BYTES]
        return owner.hex() if hmac.compare_digest(self._digests.get(owner, b""), digest) else None
