"""`sparring predict`."""
