"""The built-in networks, as plain modules that take images in [0, 1]."""

from sparring.nets.cnn import CNN, SmallCNN
from sparring.nets.resnet import ResNet

__all__ = ["CNN", "ResNet", "SmallCNN"]
