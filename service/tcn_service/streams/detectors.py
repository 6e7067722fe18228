"""Streams with the same model and options share one event detector."""

from weakref import WeakValueDictionary, ref

from tcn_model import Model
from tcn_model.streams.detector import Detector, choose_detector
from tcn_service.streams.state import Options

_IN_USE: WeakValueDictionary[object, Detector] = WeakValueDictionary()


def detector_for(model: Model, options: Options) -> Detector | None:
    key = ref(model), options.events, options.hop
    detector = _IN_USE.get(key) or choose_detector(model.spec, options.events, options.hop)
    if detector:
        _IN_USE[key] = detector
    return detector
