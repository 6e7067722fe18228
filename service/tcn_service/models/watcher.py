"""Keeps the registry in step with the files that it was loaded from.

It polls, because change events don't cross network mounts or Docker Desktop's shared folders.
"""

import asyncio
import logging
from collections.abc import Callable
from pathlib import Path

from tcn_model import Model, TCNError
from tcn_service.models.model_files import stamp_files
from tcn_service.models.registry import Registry

log = logging.getLogger(__name__)


class Watcher:
    def __init__(self, registry: Registry, retire: Callable[[str, Model], None]) -> None:
        self._registry = registry
        self._retire = retire
        self._is_folder = registry.path.is_dir()
        self._last_look = dict(registry.stamps)
        self._is_blind = False

    async def look(self) -> None:
        """Act on each change that the last look saw too; any other may still be under way."""
        path, handled = self._registry.path, self._registry.stamps
        try:
            stamps = await asyncio.to_thread(stamp_files, path)
            if self._is_folder and path in stamps:
                raise NotADirectoryError("it is no longer a folder")
        except OSError as error:
            if not self._is_blind:
                log.error("Can't look in %s, so its models stay as they are: %s", path, error)
            self._is_blind = True
            return
        last_look, self._last_look, self._is_blind = self._last_look, stamps, False
        for file in sorted({*stamps, *handled}):
            if handled.get(file) != stamps.get(file) == last_look.get(file):
                if file in stamps:
                    handled[file] = stamps[file]
                    await self._load(file)
                else:
                    del handled[file]
                    self._swap(file.stem, None)

    async def _load(self, file: Path) -> None:
        old = self._registry.find(file.stem)
        try:
            model = await asyncio.to_thread(self._registry.read, file)
        except TCNError as error:
            outcome = f"Still serving {file.stem} {old.version}" if old else "Not serving a file"
            log.error("%s: %s", outcome, error)
            return
        if old is None or old.version != model.version:
            self._swap(file.stem, model)

    def _swap(self, name: str, model: Model | None) -> None:
        if old := self._registry.find(name):
            self._retire(name, old)
            log.info("Retired %s %s; its open streams keep it.", name, old.version)
        self._registry.serve(name, model)
        if model:
            log.info("Loaded %s %s on %s.", name, model.version, model.provider.name)
