"""Audits and patches, where the model is a detector."""
