"""What the service keeps of a stream beside its row in a table, and where it finds each one."""

import hashlib
import weakref
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from tcn_model import Model
from tcn_model.arrays import Records, Steps
from tcn_model.streams.append import Append, Hole
from tcn_model.streams.events import Event
from tcn_model.streams.options import StreamOptions
from tcn_model.streams.table import Standing, StreamTable
from tcn_service.limits import MOST_RECENT_EVENTS
from tcn_service.replies import Reply

EVENT_BYTES = 100  # what an event counts for in a stream's size
UNKNOWN_VERSION = ""  # of a listed stream that is stored in a later release's format


def key_of(name: str, part: str) -> str:
    """Name a model's stream or version. With the length in front, no two pairs give the same."""
    return f"{len(name)}:{name}:{part}"


def digest_of(offset: int, every: int, is_insistent: bool, steps: Steps) -> bytes:
    """Identify a chunk, so that a repeat of it can be recognised."""
    steps = steps.clip(0) if steps.ndim == 1 else steps  # unknown tokens are alike
    content = b"%d %d %d " % (offset, every, not is_insistent) + steps.tobytes()
    return hashlib.sha256(content).digest()


def digest_in(append: Append, at: int) -> bytes:
    """The digest of a chunk that an append has taken."""
    return _digest_before(append.rows[at], append.steps_of(at))


def _digest_before(row: Records, steps: Steps) -> bytes:
    return digest_of(
        row["offset"] - len(steps), row["last_every"], row["last_was_insistent"], steps
    )


class RecentEvents(NamedTuple):
    """Every event that became known after the offset `since`."""

    since: int
    events: tuple[Event, ...] = ()

    def followed_by(self, news: Sequence[Event]) -> RecentEvents:
        events = *self.events, *news
        if len(events) <= MOST_RECENT_EVENTS:
            return RecentEvents(self.since, events)
        return RecentEvents(events[-MOST_RECENT_EVENTS - 1].offset, events[-MOST_RECENT_EVENTS:])


@dataclass(frozen=True, slots=True)
class Notes:
    """What it takes to answer a repeat of the last append, where the table's row is not enough."""

    digest: bytes = b""
    trace: bytes = b""  # float32 [points, classes]
    events: Sequence[Event] = ()
    hole: Hole | None = None
    reply: Reply | None = None  # after a move: as the earlier version worded it
    unreserved: int = 0  # the bytes of a trace, and of more events than the stream has room for


NO_NOTES = Notes()


@dataclass(slots=True, eq=False)
class Stream:
    key: str
    epoch: str  # drawn at each open, since an id can be closed and opened again
    version: str
    options: StreamOptions
    reserved: int  # bytes for a full window and a reply, so that a plain append always fits
    recent: RecentEvents | None = None  # None if events are off
    notes: Notes = NO_NOTES
    moves: int = 0  # to other versions; a move alone changes a stream and not its offset
    stored_as: tuple[int, bytes] = (0, b"")  # its format and position, in a shared store
    home: VersionTable = field(init=False, repr=False)  # these two, once it is in a table
    row: int = field(init=False, repr=False)

    @property
    def size(self) -> int:
        return self.reserved + self.notes.unreserved

    def saved(self, with_steps: bool = True) -> Saved:
        return Saved(self, self.home.table.read(self.row, self.options, with_steps))

    def last_digest(self) -> bytes:
        """The last chunk's digest. Most are never asked for, and can be made from the ring."""
        table = self.home.table
        row = table.columns.rows[self.row]
        if self.notes.digest or not (length := row["last_length"]):
            return self.notes.digest
        return _digest_before(row, table.last_steps(self.row, length))


class Saved(NamedTuple):
    """All of one stream, on its way into a table or out of one."""

    stream: Stream
    standing: Standing


class VersionTable:
    """The table of one version of one model. It doesn't keep that model loaded."""

    def __init__(self, name: str, model: Model) -> None:
        self.name, self.version, self.file = name, model.version, model.content
        self.table = StreamTable(model.spec)
        self.streams: dict[int, Stream] = {}  # by row
        self.engine = weakref.ref(model.engine)  # that holds its caches
        self.expires_at = 0.0  # when the last stream that it has had would

    def use(self, model: Model) -> None:
        self.engine = weakref.ref(model.engine)

    def add(self, saved: Saved) -> Stream:
        stream = saved.stream
        stream.home, stream.row = self, self.table.add(saved.standing)
        self.streams[stream.row] = stream
        return stream

    def remove(self, stream: Stream) -> None:
        del self.streams[stream.row]
        self.table.remove(stream.row, self.engine())


class Directory:
    """The streams that this process holds, by key."""

    def __init__(self) -> None:
        self.streams: dict[str, Stream] = {}
        self.tables: dict[tuple[str, str], VersionTable] = {}  # by name and version
        self.busy: set[str] = set()  # keys whose turn someone has; nobody else may remove those
        self.bytes = 0
        self.most_classes: dict[str, int] = {}  # by name, of the versions that have had tables

    def table_of(self, name: str, model: Model) -> VersionTable:
        if (key := (name, model.version)) not in self.tables:
            self.tables[key] = VersionTable(name, model)
            self.most_classes[name] = max(self.most_classes.get(name, 0), len(model.classes))
        return self.tables[key]

    def put(self, name: str, model: Model, saved: Saved) -> Stream:
        """Hold a stream, in place of any that has its key."""
        home = self.table_of(name, model)
        stream = home.add(saved)
        self.pop(stream.key)
        self.streams[stream.key] = stream
        self.bytes += stream.size
        home.expires_at = max(home.expires_at, saved.standing.expires_at)
        return stream

    def pop(self, key: str) -> Stream | None:
        if stream := self.streams.pop(key, None):
            self.bytes -= stream.size
            stream.home.remove(stream)
        return stream

    def note(self, stream: Stream, notes: Notes) -> None:
        """Give a stream an append's notes, in place of the last one's."""
        if self.streams.get(stream.key) is stream:
            self.bytes += notes.unreserved - stream.notes.unreserved
        stream.notes = notes
        if stream.recent and notes.events:
            stream.recent = stream.recent.followed_by(notes.events)

    def expired(self, now: float, most: int) -> Iterator[str]:
        """Give the keys of some streams that have expired, and drop tables that nothing needs."""
        for name, home in list(self.tables.items()):
            if not home.streams and home.expires_at <= now:
                del self.tables[name]
            rows = home.table.expired(now)[: most + len(self.busy)].tolist()
            yield from {home.streams[row].key for row in rows} - self.busy
