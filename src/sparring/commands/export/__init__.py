"""`sparring export`."""
