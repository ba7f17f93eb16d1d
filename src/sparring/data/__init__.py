"""From files, arrays and Datasets to batches of images with stable positions."""

from sparring.data.formats import open_source
from sparring.data.images import Images
from sparring.data.labels.class_names import read_class_names
from sparring.data.labels.options import LabelOptions
from sparring.data.source import Source

__all__ = ["Images", "LabelOptions", "Source", "open_source", "read_class_names"]
