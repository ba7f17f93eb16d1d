"""The built-in networks, as plain modules that take images in [0, 1]."""

from sparring.nets.capsules.layers import Capsules, ClassCapsules, ConvCapsules, PrimaryCapsules
from sparring.nets.capsules.loss import spread_loss, spread_margin
from sparring.nets.capsules.network import CapsuleNet
from sparring.nets.cnn import CNN, SmallCNN
from sparring.nets.detection.network import Detector
from sparring.nets.detection.shield import Shielded
from sparring.nets.resnet import ResNet
from sparring.nets.segmenter import Segmenter

__all__ = [
    "CNN",
    "CapsuleNet",
    "Capsules",
    "ClassCapsules",
    "ConvCapsules",
    "Detector",
    "PrimaryCapsules",
    "ResNet",
    "Segmenter",
    "Shielded",
    "SmallCNN",
    "spread_loss",
    "spread_margin",
]
