"""One function a command: from settings, to objects, to a run folder."""
