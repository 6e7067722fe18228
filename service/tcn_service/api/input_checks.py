"""The warnings about a batch's input, for both protocols."""

from tcn_model import InputWarning, Model
from tcn_model.arrays import Steps
from tcn_service.api.routing import by_size
from tcn_service.telemetry.tally import count_warnings


async def check_input(
    name: str, model: Model, sequences: list[Steps], sample_rate: float | None = None
) -> dict[int, list[InputWarning]]:
    """The warnings of each sequence that has any. They are counted in the metrics."""
    values = sum(map(len, sequences)) * len(model.spec.channels or ())
    found = await by_size(values, model.checks.of_sequences, sequences, sample_rate)
    if not any(found):
        return {}
    warned = {index: warnings for index, warnings in enumerate(found) if warnings}
    for warnings in warned.values():
        count_warnings(name, warnings)
    return warned
