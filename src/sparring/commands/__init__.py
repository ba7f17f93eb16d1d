"""The life of a run, and a folder for each command: its settings, work, record and page."""
