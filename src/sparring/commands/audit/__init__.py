"""`sparring audit`."""
