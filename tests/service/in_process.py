"""A replica without its HTTP, for tests that must control the order of events."""

from tcn_model.streams.options import StreamOptions
from tcn_service.models.registry import Registry
from tcn_service.service import Service
from tcn_service.settings import Settings
from tcn_service.streams.fleet import Fleet
from tcn_service.streams.opening import Opening
from tcn_service.streams.queue import Call, Chunk
from tcn_service.streams.replies import reply_to


class InProcess(Service):
    """Serves one model file. Its chores run only inside `running`."""

    def __init__(self, path, **options):
        settings = Settings(provider="cpu", **options)
        super().__init__(Registry.load(path, settings), settings)
        self.name, self.store = path.stem, self.streams.store
        self.fleet = Fleet(self.streams, self.name)

    async def __aenter__(self):
        return self

    async def __aexit__(self, *_):
        await self.store.aclose()

    @property
    def model(self):
        return self.registry.get(self.name)

    async def open(self, stream, offset=None, history=None, owner="", **options):
        async def read(_):
            return Opening(StreamOptions(**options), offset=offset, history=history)

        return await Fleet(self.streams, self.name, owner).open(stream, None, read)

    async def append(self, stream, steps, offset=None, **options):
        [chunk] = await self.append_many([Chunk(stream, steps, offset, **options)])
        return reply_to(chunk)

    async def append_many(self, chunks):
        await self.fleet.append(Call(self.name, count=len(chunks)), chunks)
        return chunks
