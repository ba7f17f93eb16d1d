"""Environment variables that Sparring sets for its own processes."""

# In the ranks of `--devices`: the file through which they find each other.
RENDEZVOUS = "SPARRING_RENDEZVOUS"
