"""What every other package shares. Importing the package itself loads no torch."""
