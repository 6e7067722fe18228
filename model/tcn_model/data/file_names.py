"""Reads labels, groups, ids and channels from files' names."""

import re
from functools import lru_cache

from tcn_model.errors import DataError

_FIELDS = ("label", "group", "id", "channels")
_EXTENSIONS = re.compile(r"(\.[^\W\d_][^\W_]{0,7})+$")
_NUMBERING = re.compile(r"(?<=\D)(\.\d+)+$")  # as in idle.07, but not in load_0.5


def stem_of(name: str) -> str:
    return _EXTENSIONS.sub("", name)


def fields_in(name: str, pattern: str) -> dict[str, str] | None:
    """Take a pattern's fields from a file's name, if it fits. Earlier fields take the least."""
    stem, fit = stem_of(name), compile_pattern(pattern).fullmatch
    found = fit(_NUMBERING.sub("", stem)) or fit(stem) or fit(name)
    return None if found is None else found.groupdict()


@lru_cache(maxsize=16)
def compile_pattern(pattern: str) -> re.Pattern[str]:
    parts = re.split(r"\{([^{}]*)\}", pattern)
    literals, fields = parts[::2], parts[1::2]
    named = list(filter(None, fields))
    is_sound = {*named} <= {*_FIELDS} and len({*named}) == len(named) > 0
    if not is_sound or not all(literals[1:-1]) or re.search("[{}/]", "".join(literals)):
        raise DataError(
            "--file-names: expected a name with any of {label}, {group}, {id}, {channels} and {}, "
            f"and text between them, as in '{{label}}_{{}}', got {pattern!r:.80}"
        )
    groups = [f"(?P<{field}>.+?)" if field else ".+?" for field in fields]
    pairs = zip(literals, [*groups, ""], strict=True)
    return re.compile("".join(re.escape(literal) + group for literal, group in pairs))
