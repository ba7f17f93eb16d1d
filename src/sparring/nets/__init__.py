"""The built-in networks, as plain modules that take images in [0, 1]."""

from sparring.nets.cnn import CNN, SmallCNN

__all__ = ["CNN", "SmallCNN"]
