"""The folder that a training writes, which is a MODEL."""
