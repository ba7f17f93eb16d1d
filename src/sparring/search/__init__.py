"""The audit of a batch: its search, its self-checks and its verdicts."""
