"""Labels: where they are, how they are written, and which of the model's classes they mean."""
