"""From a MODEL string or a module to a `Model`, and back to a folder."""

from sparring.loading.devices import choose_device
from sparring.loading.load import load_model
from sparring.loading.saved import save_model

__all__ = ["choose_device", "load_model", "save_model"]
