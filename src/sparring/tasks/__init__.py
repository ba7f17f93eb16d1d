"""What "correct" means, and the objectives that attacks climb."""
