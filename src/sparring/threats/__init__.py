"""What an attacker may change."""

from sparring.threats.ball import Ball
from sparring.threats.patch import Patch, Placement

__all__ = ["Ball", "Patch", "Placement"]
