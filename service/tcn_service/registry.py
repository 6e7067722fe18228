"""The models being served."""

from collections.abc import Iterator, Mapping
from pathlib import Path

import tcn_model
from tcn_model import Model, ModelFileError
from tcn_service.problems import NotFound
from tcn_service.settings import Settings


class Registry:
    def __init__(self, models: Mapping[str, Model]) -> None:
        self._models = dict(models)

    @classmethod
    def load(cls, path: Path, settings: Settings) -> "Registry":
        """One model file, or those in a folder, each under its file's stem."""
        files = sorted(path.glob("[!.]*.onnx")) if path.is_dir() else [path]
        if not files:
            raise ModelFileError(f"{path} holds no .onnx file; `tcn train` writes one")
        options = settings.provider, settings.threads, settings.cache_bytes
        return cls({file.stem: tcn_model.load(file, *options) for file in files})

    def __iter__(self) -> Iterator[tuple[str, Model]]:
        return iter(self._models.items())

    def get(self, name: str) -> Model:
        model = self._models.get(name)
        if model is None:
            raise NotFound(f"no model is named {name!r:.80}; served: {', '.join(self._models)}")
        return model
