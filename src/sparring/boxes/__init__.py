"""Boxes with uncertainty, for anyone's detector (He et al., arXiv 1809.08545)."""

from sparring.boxes.loss import kl_loss
from sparring.boxes.suppression import Kept, nms

__all__ = ["Kept", "kl_loss", "nms"]
