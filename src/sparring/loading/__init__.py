"""From a MODEL string or a module to a `Model`, into training, and back to a folder or a file."""

from sparring.loading.devices import choose_device
from sparring.loading.graphs.onnx_export import to_onnx
from sparring.loading.heads import with_new_head
from sparring.loading.load import load_model
from sparring.loading.saved.folder import save_model
from sparring.loading.trainable import renewed, trainable_copy

__all__ = [
    "choose_device",
    "load_model",
    "renewed",
    "save_model",
    "to_onnx",
    "trainable_copy",
    "with_new_head",
]
