"""A replica without its HTTP, for tests that must control the order of events."""

from tcn_service.models.registry import Registry
from tcn_service.service import Service
from tcn_service.settings import Settings
from tcn_service.streams.chunks import Chunk
from tcn_service.streams.opening import Opening


class InProcess(Service):
    """Serves one model file. Its chores run only inside `running`."""

    def __init__(self, path, **options):
        settings = Settings(provider="cpu", **options)
        super().__init__(Registry.load(path, settings), settings)
        self.name = path.stem

    async def __aenter__(self):
        return self

    async def __aexit__(self, *_):
        await self._store.aclose()

    async def open(self, stream, opening=None):
        async def read(_):
            return opening or Opening()

        return await self.streams.open(self.name, stream, None, read)

    async def chunk(self, stream, steps, offset=None):
        model = await self.streams.model_of(self.name, stream)
        return Chunk(stream, model, model.reader.read(steps), offset, sent=steps)

    async def append(self, stream, steps, offset=None):
        return await self.streams.append(self.name, await self.chunk(stream, steps, offset))
