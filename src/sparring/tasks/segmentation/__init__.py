"""The task of giving each pixel a class."""
