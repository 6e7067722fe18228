"""Tells of the sequences in a data file that are unlike a model's training data."""

from tcn_model.cli.terminal import messages
from tcn_model.data.dataset import Dataset
from tcn_model.model import Model
from tcn_model.streams.checks import InputWarning

_MOST_SHOWN = 5


def find_warnings(model: Model, dataset: Dataset) -> list[tuple[str, list[InputWarning]]]:
    """The id and the warnings of each sequence that has any."""
    found = model.checks.of_sequences(dataset.as_input_of(model.spec), dataset.sample_rate)
    return [(id_, own) for id_, own in zip(dataset.ids, found, strict=True) if own]


def tell_warnings(model: Model, dataset: Dataset) -> None:
    warned = find_warnings(model, dataset)
    for id_, warnings in warned[:_MOST_SHOWN]:
        messages.print(f"Warning: sequence {id_!r}: {warnings[0].detail}")
    if warned:
        messages.print(
            f"Input is unlike the training data in {len(warned):,} of {len(dataset.ids):,} "
            "sequences, so their answers may be wrong however confident; "
            "`tcn predict --warnings` lists the causes."
        )
