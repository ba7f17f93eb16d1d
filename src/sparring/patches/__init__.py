"""`sparring patch`: training a universal patch, scoring it, and its report."""
