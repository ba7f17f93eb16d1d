"""Models that run elsewhere, and answer queries."""
