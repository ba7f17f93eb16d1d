"""What it means to fool a detector, and how to measure one."""
