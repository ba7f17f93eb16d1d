"""A small anchor-free detector whose edges have variances, and a defence that is built on it."""
