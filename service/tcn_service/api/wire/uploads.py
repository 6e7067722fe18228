"""Data files that come as request bodies."""

from collections.abc import Callable
from dataclasses import dataclass

from tcn_model.arrays import Steps
from tcn_model.data.files import read_content
from tcn_model.data.guide import Guide
from tcn_model.spec import ModelSpec

BODY = "the body"


@dataclass(frozen=True)
class Batch:
    sequences: list[Steps]
    locate: Callable[[int], str] = "sequences[{}]".format
    ids: list[str] | None = None
    warnings: tuple[str, ...] = ()
    sample_rate: float | None = None


def read_file(spec: ModelSpec, content: bytes, most_bytes: int) -> Batch:
    dataset = read_content(BODY, content, Guide(with_labels=False).for_model(spec), most_bytes)
    sequences = dataset.as_input_of(spec)
    return Batch(
        sequences,
        lambda index: dataset.locate(index, 0),
        dataset.ids,
        dataset.warnings,
        dataset.sample_rate,
    )
