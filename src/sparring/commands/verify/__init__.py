"""`sparring verify`."""
