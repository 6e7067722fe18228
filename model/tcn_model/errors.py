"""Failures that a user can fix. Each message names the cause and the place."""

from pydantic import ValidationError


class TCNError(Exception):
    """The base of every failure whose message is written for the user."""


class DataError(TCNError, ValueError):
    """A data file can't be read, or doesn't suit the job."""


class InputError(TCNError, ValueError):
    """Sequences, steps or options that the model can't take."""


class ModelFileError(TCNError):
    """A model file is broken, or holds a graph that can't stream."""


class ProviderError(TCNError):
    """The execution provider that was asked for doesn't work here."""


class QuantizationError(TCNError):
    """No int8 model that is fit to write can be made from this one."""


class TrainingError(TCNError):
    """Training didn't produce a model that is fit to write."""


class WriteError(TCNError, OSError):
    """A file can't be written, as when the disk is full. It takes an OSError's arguments."""

    def __str__(self) -> str:
        return f"can't write {self.filename}: {self.strerror}"


def describe_fields(error: ValidationError, most: int = 3) -> str:
    """Word pydantic's findings on one line, as `chunks[2].offset: Input should be ...`."""
    findings = []
    for found in error.errors(include_url=False)[:most]:
        place = "".join(f"[{at}]" if isinstance(at, int) else f".{at:.60}" for at in found["loc"])
        message = found["msg"].removeprefix("Value error, ")
        if isinstance(found["input"], str | int | float) and found["type"] != "extra_forbidden":
            message += f", got {found['input']!r:.60}"
        findings.append(f"{place.lstrip('.')}: {message}" if place else message)
    return "; ".join(findings)
