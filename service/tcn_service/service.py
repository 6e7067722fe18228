"""The parts of a running server, put together."""

from tcn_service.registry import Registry
from tcn_service.scheduler import Scheduler
from tcn_service.settings import Settings
from tcn_service.streams.memory import MemoryStore
from tcn_service.streams.service import Streams


class Service:
    def __init__(self, registry: Registry, settings: Settings) -> None:
        self.registry = registry
        self.settings = settings
        self.scheduler = Scheduler(settings.max_queue_seconds)
        store = MemoryStore(settings.stream_ttl, settings.max_streams)
        self.streams = Streams(registry, self.scheduler, store, settings.max_window)
