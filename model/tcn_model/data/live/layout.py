"""Which cells of an arriving row are its channels, its id and its time."""

from collections.abc import Sequence
from dataclasses import dataclass

from tcn_model.data.guide import Guide
from tcn_model.data.live.lines import fault
from tcn_model.data.names import (
    Fit,
    as_id,
    as_time,
    finder,
    key,
    may_be_a_channel,
)
from tcn_model.data.tables.cells import is_missing
from tcn_model.data.tables.header import is_number
from tcn_model.data.tables.times import DATE


@dataclass(frozen=True)
class Layout:
    names: Sequence[str]
    channels: Sequence[int]  # in the model's order; or the one column of tokens
    id: Sequence[int] = ()
    time: Sequence[int] = ()
    notes: Sequence[str] = ()
    own_names: Sequence[str] | None = None  # of channels that were taken by position


def find_layout(names: Sequence[str] | None, line: int, cells: list[str], guide: Guide) -> Layout:
    """`cells` is the first row of data."""
    if names is None:
        return _by_position(line, cells, guide)
    require_width(names, line, cells)
    find = finder(names)

    def required(wanted: Sequence[str]) -> list[int]:
        if missing := [name for name in wanted if find(name) is None]:
            raise fault(line, f"the column {missing[0]!r} is missing; got {', '.join(names):.200}")
        return [position[find(name)] for name in wanted]

    position: dict[str | None, int] = {name: at for at, name in enumerate(names)}
    chosen, known = guide.chosen, guide.known
    if guide.expects_tokens:
        channels = required([chosen.tokens or known.tokens or names[-1]])
    else:
        channels = required(chosen.channels or known.channels or guide.channels_named_in(find))
    taken = {*channels, *required(chosen.ignore)}
    spare = [(at, name) for at, name in enumerate(names) if at not in taken]
    ids = required(chosen.id) or [
        at for at, name in spare if key(name) in map(key, known.id) or as_id(name) >= Fit.LIKELY
    ]
    time = required(chosen.time) or [
        at for at, name in spare if key(name) in map(key, known.time) or as_time(name) >= Fit.LIKELY
    ]
    by_position = not channels and not guide.overrules_names
    channels = channels or [
        at
        for at, name in spare
        if at not in (*ids, *time)
        and (is_number(cells[at]) or is_missing(cells[at]))
        and may_be_a_channel(name)
    ]
    if not guide.expects_tokens and len(channels) != guide.width:
        raise fault(
            line,
            f"expected {guide.width} channels, got {len(channels)} "
            f"({', '.join(names[at] for at in channels):.200}); name them with --channels",
        )
    notes = [
        f"Each value of {names[at]!r} gets a stream of its own; if it shouldn't, use --ignore."
        for at in (() if chosen.id else ids)
    ]
    own_names = [names[at] for at in channels] if by_position else None
    return Layout(names, channels, ids, time, notes, own_names)


def require_width(names: Sequence[str], line: int, cells: list[str]) -> None:
    if len(cells) != len(names):
        raise fault(line, f"expected {len(names)} columns, got {len(cells)}")


def _by_position(line: int, cells: list[str], guide: Guide) -> Layout:
    """Nothing but the channels in order, and perhaps a time that can't be mistaken for one."""
    if guide.expects_tokens:
        return Layout(["text"], [0])
    time = [at for at, cell in enumerate(cells) if _is_time(cell.strip())]
    channels = [at for at in range(len(cells)) if at not in time]
    if len(channels) - 1 == guide.width and not cells[-1].strip():  # it ends with a separator
        channels.pop()
    chosen = guide.chosen
    if len(channels) != guide.width or chosen.channels or chosen.id or chosen.time:
        raise fault(
            line,
            f"no header says which of these {len(cells)} columns are the model's {guide.width} "
            "channels; name the columns with --columns, or include the header with `tail -n +1 -f`",
        )
    if {*guide.picked} == {str(at + 1) for at in channels}:  # training took them in another order
        channels = [int(number) - 1 for number in guide.picked]
    return Layout([f"column {at + 1}" for at in range(len(cells))], channels, time=time)


def _is_time(cell: str) -> bool:
    return bool(DATE.fullmatch(cell)) or (":" in cell and cell[:1].isdigit())
