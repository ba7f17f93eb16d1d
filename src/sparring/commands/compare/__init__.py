"""`sparring compare`."""
