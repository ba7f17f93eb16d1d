"""The float twin of a quantised model: its own weights and limits, without its rounding."""
