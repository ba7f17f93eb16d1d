"""Programs that the manual shows. A package, or one of that name in site-packages would win."""
