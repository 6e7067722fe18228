"""The models being served, kept in step with the files that they come from.

It polls, because change events don't cross network mounts or Docker Desktop's shared folders.
"""

import asyncio
import logging
import stat
from collections.abc import Callable, Iterator
from pathlib import Path

from tcn_model import Model, ModelFileError, TCNError, load
from tcn_model.engine.cores import usable_cores
from tcn_model.engine.provider import choose_provider
from tcn_service.problems import NotFound
from tcn_service.settings import Settings

_Stamp = tuple[int, ...]  # it changes when its file does

log = logging.getLogger(__name__)


class Registry:
    """Serves one model file, or those in a folder, each under its file's stem."""

    def __init__(self, path: Path, settings: Settings) -> None:
        self._path, self._settings = path, settings
        self._is_folder = path.is_dir() or not (path.exists() or path.suffix == ".onnx")
        self._models: dict[str, Model] = {}
        self._handled: dict[Path, _Stamp] = {}  # the files as they were when last read
        self._last_look: dict[Path, _Stamp] = {}
        self._is_blind = False
        self.failures: dict[str, str] = {}  # why each file that didn't load at the start didn't

    @classmethod
    def load(cls, path: Path, settings: Settings, may_be_empty: bool = False) -> Registry:
        """Load every file that loads. It raises if none does, unless `may_be_empty`."""
        choose_provider(settings.provider)  # if that fails, no file is to blame
        registry = cls(path, settings)
        try:
            registry._handled = registry._look()
        except OSError as error:
            registry.failures[path.stem] = f"can't look in {error.filename}: {error.strerror}"
        for file in registry._handled:
            try:
                registry._models[file.stem] = registry._read(file)
            except TCNError as error:
                registry.failures[file.stem] = str(error)
        if not (registry._models or may_be_empty):
            nothing = "holds no .onnx file" if registry._is_folder else "names no file"
            reasons = "\n".join(registry.failures.values())
            raise ModelFileError(reasons or f"{path} {nothing}; `tcn train` writes one")
        return registry

    def __iter__(self) -> Iterator[tuple[str, Model]]:
        return iter(self._models.items())

    def __len__(self) -> int:
        return len(self._models)

    def find(self, name: str) -> Model | None:
        return self._models.get(name)

    def get(self, name: str) -> Model:
        model = self._models.get(name)
        if model is None:
            served = ", ".join(self._models) or "none"
            raise NotFound(f"no model is named {name!r:.80}; served: {served}")
        return model

    def open(self, content: bytes) -> Model:
        """Load a model from its bytes. It is slow, since it checks and warms every plan."""
        settings = self._settings
        provider, threads = choose_provider(settings.provider), settings.threads or usable_cores()
        return Model(content, provider, threads, settings.cache_bytes)

    async def refresh(self, retire: Callable[[str, Model], None]) -> None:
        """Act on each change that the last look saw too; any other may still be under way."""
        try:
            stamps = await asyncio.to_thread(self._look)
        except OSError as error:
            if not self._is_blind:
                log.error("Can't look in %s, so its models stay as they are: %s", self._path, error)
            self._is_blind = True
            return
        last_look, self._last_look, self._is_blind = self._last_look, stamps, False
        for file in sorted({*stamps, *self._handled}):
            if self._handled.get(file) != stamps.get(file) == last_look.get(file):
                if file in stamps:
                    self._handled[file] = stamps[file]
                    await self._reload(file, retire)
                else:
                    del self._handled[file]
                    self._swap(file.stem, None, retire)

    def _look(self) -> dict[Path, _Stamp]:
        """Stamp each model file that is there. It raises if the folder itself has gone."""
        if self._is_folder:
            files = sorted(filter(_is_for_serving, self._path.iterdir()))
        else:
            self._path.parent.stat()
            files = [self._path]
        return {file: stamp for file in files if (stamp := _stamp(file)) is not None}

    def _read(self, file: Path) -> Model:
        settings = self._settings
        try:
            return load(file, settings.provider, settings.threads, settings.cache_bytes)
        except MemoryError:
            raise ModelFileError(f"can't load model {file}: it doesn't fit in memory") from None

    async def _reload(self, file: Path, retire: Callable[[str, Model], None]) -> None:
        name, old = file.stem, self.find(file.stem)
        try:
            model = await asyncio.to_thread(self._read, file)
        except TCNError as error:
            outcome = f"Still serving {name} {old.version}" if old else f"Not serving {name}"
            log.error("%s: %s", outcome, error)
            return
        if old is None or old.version != model.version:
            self._swap(name, model, retire)

    def _swap(self, name: str, model: Model | None, retire: Callable[[str, Model], None]) -> None:
        if old := self.find(name):
            retire(name, old)
            log.info("Retired %s %s; its open streams keep it.", name, old.version)
        models = self._models | {name: model}  # a new dictionary, since threads may be reading
        self._models = {name: one for name, one in sorted(models.items()) if one}
        if model:
            log.info("Loaded %s %s on %s.", name, model.version, model.provider.name)


def _is_for_serving(file: Path) -> bool:
    """Leave out hidden, partly written files, and what an interrupted `tcn train` leaves."""
    is_left_over = file.name.startswith(".") or file.name.endswith(".stopped.onnx")
    return file.suffix == ".onnx" and not is_left_over


def _stamp(file: Path) -> _Stamp | None:
    """Stamp a regular file, or give None if there is none: reading a pipe could take forever.

    Links are followed, since Kubernetes changes a mounted folder by moving one.
    """
    try:
        status = file.stat()
    except FileNotFoundError:
        return None
    except OSError:  # it may well be there, and reading it will say what is wrong
        return ()
    stamp = status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns
    return stamp if stat.S_ISREG(status.st_mode) else None
