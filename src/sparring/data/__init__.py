"""From files, arrays and Datasets to batches of images with stable positions."""

from sparring.data.class_names import read_class_names
from sparring.data.images import Images
from sparring.data.label_options import LabelOptions
from sparring.data.opening import open_source
from sparring.data.source import Source

__all__ = ["Images", "LabelOptions", "Source", "open_source", "read_class_names"]
