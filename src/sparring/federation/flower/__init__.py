"""Real sites, over Flower."""
