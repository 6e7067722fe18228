"""The models that streams run on: those being served, and the earlier ones that streams keep."""

import asyncio
import logging
from collections.abc import Awaitable, Callable
from time import monotonic
from weakref import WeakValueDictionary

from tcn_model import Model, TCNError
from tcn_service.models.registry import Registry
from tcn_service.problems import Conflict, Overloaded

_Key = tuple[str, str]  # name and version
FetchFile = Callable[[str, str], Awaitable[bytes | None]]

log = logging.getLogger(__name__)


class Versions:
    def __init__(self, registry: Registry, fetch_file: FetchFile, idle_seconds: float) -> None:
        self._registry = registry
        self._fetch_file = fetch_file
        self._idle_seconds = idle_seconds
        self._loaded: WeakValueDictionary[_Key, Model] = WeakValueDictionary()
        self._last_use: dict[Model, float] = {}  # this, or a socket, keeps an earlier one loaded
        self._loading: dict[_Key, asyncio.Task[Model]] = {}

    def loaded(self) -> list[Model]:
        return list({*self._loaded.values(), *(model for _, model in self._registry)})

    def retire(self, name: str, model: Model) -> None:
        """Keep a model that is no longer served, and its streams' caches, while it is in use."""
        self._loaded[name, model.version] = model
        self._last_use[model] = monotonic()

    def unload_idle(self) -> None:
        since = monotonic() - self._idle_seconds
        self._last_use = {model: used for model, used in self._last_use.items() if used > since}

    async def get(self, name: str, version: str) -> Model:
        current, key = self._registry.find(name), (name, version)
        if current and current.version == version:
            return current
        model = self._loaded.get(key)
        if model is None:
            if key not in self._loading:
                self._loading[key] = asyncio.create_task(self._load(name, version))
            model = await asyncio.shield(self._loading[key])
        self.retire(name, model)
        return model

    async def _load(self, name: str, version: str) -> Model:
        try:
            content = await self._fetch_file(name, version)
            if content is None:
                raise Conflict(
                    f"version: {version!r:.80} is not served, and no stream keeps it; open or "
                    f"resume without `version` to use the current one, "
                    f"{self._registry.get(name).version}"
                )
            model = await asyncio.to_thread(self._registry.open, content)
        except TCNError as error:
            log.error("Can't load %s %s from the store: %s", name, version, error)
            raise Overloaded(f"this replica can't load version {version} of {name!r}") from None
        finally:
            del self._loading[name, version]
        log.info("Loaded %s %s from the store, for the streams that keep it.", name, version)
        return model
