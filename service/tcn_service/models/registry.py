"""The models being served."""

from collections.abc import Iterator
from pathlib import Path

from tcn_model import Model, ModelFileError, load
from tcn_model.engine.cores import usable_cores
from tcn_model.engine.provider import choose_provider
from tcn_service.models.model_files import Stamp, stamp_files
from tcn_service.problems import NotFound
from tcn_service.settings import Settings


class Registry:
    def __init__(self, path: Path, settings: Settings) -> None:
        self.path = path
        self.stamps: dict[Path, Stamp] = {}  # of the files, as they were when last read
        self._settings = settings
        self._models: dict[str, Model] = {}

    @classmethod
    def load(cls, path: Path, settings: Settings) -> "Registry":
        """One model file, or those in a folder, each under its file's stem."""
        registry = cls(path, settings)
        registry.stamps = stamp_files(path)
        if not registry.stamps:
            raise ModelFileError(f"{path} holds no .onnx file; `tcn train` writes one")
        for file in registry.stamps:
            registry.serve(file.stem, registry.read(file))
        return registry

    def __iter__(self) -> Iterator[tuple[str, Model]]:
        return iter(self._models.items())

    def find(self, name: str) -> Model | None:
        return self._models.get(name)

    def get(self, name: str) -> Model:
        model = self._models.get(name)
        if model is None:
            raise NotFound(f"no model is named {name!r:.80}; served: {', '.join(self._models)}")
        return model

    def serve(self, name: str, model: Model | None) -> None:
        """Put a model under a name, or with None, give the name up."""
        models = self._models | {name: model}  # a new dictionary, since threads may be reading
        self._models = {name: one for name, one in sorted(models.items()) if one}

    def read(self, file: Path) -> Model:
        """Slow, as is `open`: each runs every plan against the graph, which also warms them."""
        settings = self._settings
        return load(file, settings.provider, settings.threads, settings.cache_bytes)

    def open(self, content: bytes) -> Model:
        settings = self._settings
        provider, threads = choose_provider(settings.provider), settings.threads or usable_cores()
        return Model(content, provider, threads, settings.cache_bytes)
