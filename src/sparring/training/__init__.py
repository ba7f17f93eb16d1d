"""The one optimiser loop, and the recipes that it follows."""
