"""Find out how easily a vision model is fooled, and make it harder to fool."""

__version__ = "0.1.0"
