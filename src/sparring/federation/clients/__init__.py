"""Who the clients are, and which images each holds."""
