"""What an attacker may change."""

from sparring.threats.ball import Ball

__all__ = ["Ball"]
