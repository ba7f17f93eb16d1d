"""Environment variables that Sparring sets for its own processes."""

# In the ranks of `--devices`: the file through which they find each other.
RENDEZVOUS = "SPARRING_RENDEZVOUS"
# These keep Flower from reaching any host but the SuperLink.
QUIET = {
    "FLWR_TELEMETRY_ENABLED": "0",
    "FLWR_DISABLE_UPDATE_CHECK": "1",
    "FLWR_DISABLE_RUNTIME_DEPENDENCY_INSTALLATION": "1",
}
