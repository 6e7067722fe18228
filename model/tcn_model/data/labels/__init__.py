"""Labels: their spellings, sets of them, and whether they belong to sequences or to steps."""

from tcn_model.data.labels.classes import Labels, class_name

__all__ = ["Labels", "class_name"]
