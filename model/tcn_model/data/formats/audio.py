"""Reads WAV and FLAC, with full scale as 1."""

import io

from tcn_model.data.dataset import Dataset
from tcn_model.data.formats.signals import even_clock, reading_with, recording, wanted_channels
from tcn_model.data.guide import Guide
from tcn_model.data.names import numbered_channels
from tcn_model.data.recordings import Track
from tcn_model.data.source import Source


def read_audio(source: Source, guide: Guide) -> Dataset:
    with (
        reading_with("soundfile", "audio", source) as soundfile,
        soundfile.SoundFile(source.name if source.path else io.BytesIO(source.content())) as file,
    ):
        source.require_within_limit(file.frames * file.channels)
        steps, rate = file.read(dtype="float32", always_2d=True), file.samplerate
    wanted = wanted_channels(numbered_channels(steps.shape[1]), guide, source.name)
    if (places := list(wanted.values())) != list(range(steps.shape[1])):
        steps = steps.take(places, axis=1)
    track = Track(list(wanted), steps, even_clock(rate, source.name))
    return recording(source, "audio", [track], (), guide)
