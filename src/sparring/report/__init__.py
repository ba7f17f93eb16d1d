"""The kit that reports are made from: records, files, charts and pages. It needs no torch."""
