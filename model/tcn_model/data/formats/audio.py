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
        steps, rate = file.read(file.frames, "float32", always_2d=True), file.samplerate
    channels = numbered_channels(steps.shape[1])
    if guide.chosen.channels or guide.chosen.ignore or guide.known.ignore:
        wanted = wanted_channels(channels, guide, source.name)
        channels, steps = tuple(wanted), steps.take(list(wanted.values()), axis=1)
    track = Track(channels, steps, even_clock(rate, source.name))
    return recording(source, "audio", [track], (), guide)
