"""What a column's name says about it."""

import glob
import re
import unicodedata
from collections.abc import Callable, Iterable, Sequence
from enum import IntEnum
from fnmatch import fnmatchcase
from functools import lru_cache, wraps

from tcn_model.errors import DataError

CALENDAR = ("year", "month", "week", "day", "hour", "minute", "second")

_LABELS = {"label", "labels", "class", "target", "category", "classval"}
_LABEL_TOPICS = {"activity", "gesture", "anomaly", "fault", "failure", "diagnosis", "outcome"}
_LABEL_TOPICS |= {"truth", "true", "cls", "diagnoses"}
_LABEL_FILLERS = {"id", "name", "code", "type", "is", "ground", "index", "number", "y", "machine"}
_OTHER_LABELS = {"changepoint", "prediction", "predicted", "pred", "annotation", "rul"}
_SEQUENCES = {"sequence", "seq", "series", "recording", "unique", "instance"}
_SUBJECTS = {"subject", "user", "patient", "participant", "machine", "device", "unit", "group"}
_GROUPS = _SUBJECTS | {"trial", "episode", "run", "session", "case", "rep", "segment", "window"}
_GROUPS |= {"file", "fold", "experiment", "serial", "repetition"}
_ID_FILLERS = {"id", "no", "nr", "num", "number", "name", "index"}
_TIMES = {"time", "timestamp", "datetime", "date", "timestep", "stamp"}
_TIME_UNITS = {"s", "sec", "seconds", "ms", "us", "ns", "min", "h", "utc", "unix", "step", "idx"}
_SECONDS_IN = {"s": 1, "sec": 1, "seconds": 1, "ms": 1e-3, "millis": 1e-3, "us": 1e-6}
_SECONDS_IN |= {"micros": 1e-6, "ns": 1e-9, "min": 60, "h": 3600, "secs": 1, "msec": 1e-3}
_SECONDS_IN |= {"milliseconds": 1e-3, "mins": 60, "minutes": 60, "hrs": 3600, "hours": 3600}
_COUNTERS = {"t", "ts", "step", "frame", "tick", "sample", "cycle", "epoch", "position", "packet"}
_COUNTERS |= {"elapsed", "seconds", "sec", "ms", "millis", "micros", "measurement", "counter"}
_ROW_NUMBERS = re.compile(r"|unnamed\d+|index|idx|indexlevel\d|row(id|no|num|number|names?)?|no")

_SAMPLE_RATE = re.compile(r"sampl(e|ing)(rate|freq(uency)?)(k?hz)?$")

_NUMBER = r"\d+(?:\.\d+)?"
_STEP_NAMES = [
    re.compile(pattern, re.IGNORECASE)
    for pattern in [
        rf"(?P<number>-?{_NUMBER}) ?(?P<stem>m?s|sec|[mu]?hz|nm|)",  # -200ms
        rf"(?P<stem>t) ?(?P<number>[-+]{_NUMBER})",  # t-3
        rf"(?:t|time|step)[ _]?(?P<number>{_NUMBER})[ _.](?P<stem>\D.*)",  # t0_x
        rf"(?P<stem>.*?)[\s_.\-\[]*(?P<number>{_NUMBER})\]?",  # acc_x_17
    ]
]


class Fit(IntEnum):
    """How well a name fits a role."""

    NONE = 0
    POSSIBLE = 1
    LIKELY = 2
    CERTAIN = 3


def _remembered[Verdict](judge: Callable[[str], Verdict]) -> Callable[[str], Verdict]:
    """Cache a function of a name, for names short enough that a server can afford to keep."""
    cached = lru_cache(maxsize=4096)(judge)
    return wraps(judge)(lambda name: cached(name) if len(name) < 100 else judge(name))


@_remembered
def key(name: str) -> str:
    """Reduce a name to what is the same in any case or spacing."""
    plain = unicodedata.normalize("NFKC", name).casefold()
    return re.sub(r"[\s_]+|(?<=\w)-(?=\w)|(?<=[^\W\d])\.(?=\w)", "", plain)


def by_key(names: Iterable[str]) -> dict[str, str]:
    return {key(name): name for name in names}


def finder(names: Iterable[str]) -> Callable[[str], str | None]:
    """Make a search of these names: as spelled, since `v` is not `V`, or else by their keys."""
    exact = {name: name for name in names}
    loose = by_key(exact)
    return lambda name: exact[name] if name in exact else loose.get(key(name))


def numbered_channels(count: int) -> tuple[str, ...]:
    """Make up names for channels that have none."""
    return tuple(f"channel_{index}" for index in range(count))


def are_unnamed(channels: Sequence[str]) -> bool:
    return tuple(channels) == numbered_channels(len(channels))


def match_channels(given: Sequence[str], wanted: Sequence[str], place: str) -> list[int]:
    """Find where each wanted channel is among those given.

    Names decide. Position does only where one side's names are made up, and the other side
    doesn't use them.
    """
    if are_unnamed(given):
        by_name = not are_unnamed(wanted) and {*wanted} <= {*given}
    else:
        by_name = not are_unnamed(wanted) or any(map(finder(given), wanted))
    if by_name:
        return find_channels(given, wanted, place)
    if len(given) != len(wanted):
        raise DataError(
            f"{place}: expected {len(wanted)} channels, got {len(given)} ({', '.join(given):.200})"
        )
    return list(range(len(given)))


def choose_channels(given: Sequence[str], wanted: Sequence[str], place: str) -> dict[str, str]:
    """Map each wanted channel to its name among those given, where `*` stands for any text.

    A pattern that fits just one name gives it its own, since the rest may differ in each file.
    """
    chosen: dict[str, str] = {}
    for name in wanted:
        found = matching(given, name)
        own = name.replace("*", "").strip("_ .-") if len(found) == 1 and "*" in name else ""
        chosen |= {own: found[0]} if own else {one: one for one in found}
        if not found:
            raise DataError(
                f"{place}: the channel {name!r} is missing; it has {', '.join(given):.200}. "
                "In --channels, * stands for any text"
            )
    return chosen


def matching(given: Sequence[str], pattern: str) -> list[str]:
    """List the names that a pattern fits, or the one that a plain name stands for."""
    if found := finder(given)(pattern):
        return [found]
    escaped = "*".join(map(glob.escape, pattern.casefold().split("*")))
    return [name for name in given if "*" in pattern and fnmatchcase(name.casefold(), escaped)]


def find_channels(given: Sequence[str], wanted: Sequence[str], place: str) -> list[int]:
    """Find where each wanted channel is among those given, by name alone."""
    find = finder(given)
    free = {name: index for index, name in enumerate(given)}
    order = []
    for name in wanted:
        if (found := find(name)) is None or found not in free:
            missing = f"the channel {name!r} is missing"
            fault = missing if found is None else f"two channels would both be {found!r}"
            raise DataError(f"{place}: {fault}; it has {', '.join(given):.200}")
        order.append(free.pop(found))
    return order


@_remembered
def as_label(name: str) -> Fit:
    """Rate a name as a label's: `label` is certain, `fault_type` likely, `predicted` possible."""
    own = words(name)
    if own & _OTHER_LABELS or key(name) in _OTHER_LABELS:
        return Fit.POSSIBLE
    if own and own <= _LABELS:
        return Fit.CERTAIN
    if own & (_LABELS - {"target"}):  # `target_rpm` is a set point
        return Fit.LIKELY
    subject = own - _LABEL_FILLERS
    return Fit.LIKELY if subject and subject <= _LABEL_TOPICS | _LABELS else Fit.NONE


@_remembered
def as_id(name: str) -> Fit:
    """Rate a name as an id's: `series_id` is certain, `subject` likely, `event_id` possible."""
    own = words(name)
    if key(name) == "id" or (own & _SEQUENCES and own <= _SEQUENCES | _ID_FILLERS):
        return Fit.CERTAIN
    if own & _GROUPS and own <= _GROUPS | _ID_FILLERS:
        return Fit.LIKELY
    return Fit.POSSIBLE if own & {"id", "uuid"} else Fit.NONE


@_remembered
def as_time(name: str) -> Fit:
    """Rate a name as a time's: `time_ms` is certain; `t` may be measured, so is only possible."""
    own = words(name)
    if own & _TIMES:
        return Fit.CERTAIN if own <= _TIMES | _TIME_UNITS else Fit.POSSIBLE
    counts = own & _COUNTERS and own <= _COUNTERS | _TIME_UNITS | _ID_FILLERS
    return Fit.POSSIBLE if counts or key(name) in CALENDAR else Fit.NONE


def seconds_in_unit(name: str) -> float | None:
    """Find the unit that a name such as `time_ms` states. A plain `time` may count anything."""
    units = {_SECONDS_IN[word] for word in words(name) & _SECONDS_IN.keys()}
    return units.pop() if len(units) == 1 else None


def rate_in(name: str, value: object) -> float | None:
    """Find the steps a second that a field such as `fs` or `interval_ms` states."""
    own = words(name)
    if isinstance(value, bool) or not isinstance(value, int | float) or not 0 < value < 1e12:
        return None
    if "fs" in own or "srate" in own or _SAMPLE_RATE.search(key(name)):
        return value * (1e3 if "khz" in key(name) else 1.0)
    unit = seconds_in_unit(name)
    return 1 / (value * unit) if unit and own & {"interval", "period"} else None


@_remembered
def is_subject(name: str) -> bool:
    own = words(name)
    return bool(own & _SUBJECTS) and own <= _SUBJECTS | _ID_FILLERS


@_remembered
def is_row_number(name: str) -> bool:
    return bool(_ROW_NUMBERS.fullmatch(re.sub(r"[\W_]", "", name.casefold())))


@_remembered
def names_a_role(name: str) -> bool:
    return Fit.CERTAIN in (as_label(name), as_id(name), as_time(name))


def may_be_a_channel(name: str) -> bool:
    """Judge a column by its name alone, for when there are too few rows to judge what it holds."""
    has_a_role = max(as_id(name), as_time(name)) >= Fit.LIKELY or as_label(name)
    return not (has_a_role or is_row_number(name))


@_remembered
def stem_and_number(name: str) -> tuple[str, float] | None:
    """Split the name of a wide table's column into its channel and its step."""
    found = next(filter(None, (pattern.fullmatch(name[-200:]) for pattern in _STEP_NAMES)), None)
    if found is None:
        return None
    return "" if found.re is _STEP_NAMES[0] else found["stem"], float(found["number"])


def words(name: str) -> set[str]:
    return set(words_in_order(name))


def words_in_order(name: str) -> list[str]:
    """Split a name at its punctuation and capitals, into lower-case words."""
    spaced = re.sub(r"(?<=[a-z])(?=[A-Z])", " ", unicodedata.normalize("NFKC", name))
    return re.findall(r"[^\W_]+", spaced.casefold())
