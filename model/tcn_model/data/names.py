"""What a column's name says about it."""

import re
import unicodedata
from collections.abc import Iterable

_LABELS = {"label", "labels", "class", "target", "category", "classval"}
_LABEL_TOPICS = {"activity", "gesture", "anomaly", "fault", "diagnosis", "outcome", "truth"}
_LABEL_HINTS = {"changepoint", "prediction", "predicted", "annotation"}
_LABEL_FILLERS = {"id", "name", "code", "type", "is", "true", "ground", "index", "number"}
_SEQUENCES = {"sequence", "seq", "series", "recording", "unique", "instance"}
_GROUPS = {"trial", "episode", "run", "session", "case", "unit", "device", "subject", "user"}
_GROUPS |= {"patient", "participant", "machine", "segment", "window", "file", "fold", "group"}
_ID_FILLERS = {"id", "no", "nr", "num", "number", "name", "index"}
_TIMES = {"time", "timestamp", "datetime", "date", "timestep", "stamp"}
_TIME_UNITS = {"s", "sec", "seconds", "ms", "us", "ns", "min", "h", "utc", "unix", "step", "idx"}
_COUNTERS = {"t", "ts", "step", "frame", "tick", "sample", "cycle", "epoch", "day", "position"}
_COUNTERS |= {"elapsed", "seconds", "sec", "ms", "millis", "measurement"}
_ROW_NUMBERS = re.compile(r"|unnamed\d+|index|idx|indexlevel\d|row(id|no|num|number|names?)?|no")
_NUMBERED = re.compile(r"(.*?)[\s_.\-\[]*(\d+(?:\.\d+)?)\]?")


def key(name: str) -> str:
    """The same for any case or spacing of a name."""
    plain = unicodedata.normalize("NFKC", name).casefold()
    return re.sub(r"[\s_]+|(?<=\w)-(?=\w)|(?<=[^\W\d])\.(?=\w)", "", plain)


def by_key(names: Iterable[str]) -> dict[str, str]:
    return {key(name): name for name in names}


def numbered_channels(count: int) -> tuple[str, ...]:
    """Names for channels that have none. These match a model's channels by position."""
    return tuple(f"channel_{index}" for index in range(count))


def are_unnamed(channels: tuple[str, ...]) -> bool:
    return channels == numbered_channels(len(channels))


def label_rank(name: str) -> int:
    """3 for `label`, 2 for `fault_type`, 1 for other words about labels, and 0 for the rest."""
    words = _words(name)
    if words & _LABELS:
        return 3 if words <= _LABELS else 2 if not words & _LABEL_HINTS else 1
    if words & _LABEL_TOPICS and words <= _LABEL_TOPICS | _LABEL_FILLERS:
        return 2
    return int(bool(words & _LABEL_HINTS) or key(name) in _LABEL_HINTS)


def id_rank(name: str) -> int:
    """2 for a name that means "the sequence", and 1 for any other id."""
    words = _words(name)
    if key(name) == "id" or (words & _SEQUENCES and words <= _SEQUENCES | _ID_FILLERS):
        return 2
    names_a_group = bool(words & _GROUPS) and words <= _GROUPS | _ID_FILLERS
    return int(names_a_group or "id" in words or "uuid" in words)


def time_rank(name: str) -> int:
    """2 for `time_ms`, and 1 for `t` or `event_time`, which might be measurements."""
    words = _words(name)
    if words & _TIMES:
        return 2 if words <= _TIMES | _TIME_UNITS else 1
    return int(bool(words & _COUNTERS) and words <= _COUNTERS | _TIME_UNITS | _ID_FILLERS)


def is_row_number(name: str) -> bool:
    return bool(_ROW_NUMBERS.fullmatch(re.sub(r"[\W_]", "", name.casefold())))


def names_a_role(name: str) -> bool:
    return max(label_rank(name) - 1, id_rank(name), time_rank(name)) >= 2


def stem_and_number(name: str) -> tuple[str, float] | None:
    """`acc_x_17` as `acc_x` and 17."""
    found = _NUMBERED.fullmatch(name[-200:])
    return (found[1], float(found[2])) if found else None


def _words(name: str) -> set[str]:
    spaced = re.sub(r"(?<=[a-z])(?=[A-Z])", " ", unicodedata.normalize("NFKC", name))
    return set(re.findall(r"[^\W_]+", spaced.casefold()))
