"""`sparring demo`."""
