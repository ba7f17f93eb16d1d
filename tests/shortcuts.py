"""Work that a test may spare when its assertions do not rest on it. Each is a marker's effect."""

from dataclasses import replace

import pytest

from sparring.search.efforts import EFFORTS


def few_queries(monkeypatch):
    """Attacks get tens of queries. On a tiny model they would often spend thousands in vain."""
    for name, effort in EFFORTS.items():
        monkeypatch.setitem(EFFORTS, name, replace(effort, queries=20))
    monkeypatch.setattr("sparring.search.self_checks._TRIAL", 10)


def blank_charts(monkeypatch):
    """Charts are plotted, but neither laid out nor drawn."""
    from matplotlib.figure import Figure

    def blank(figure, file, *, format, save=Figure.savefig, **options):
        if format == "svg":
            file.write('<svg viewBox="0 0 1 1"></svg>')
        else:
            save(figure, file, format=format, **options)

    monkeypatch.setattr(Figure, "savefig", blank)


ALL = (few_queries, blank_charts)


def take_all():
    """For the life of a job's process, which no marker reaches."""
    for shortcut in ALL:
        shortcut(pytest.MonkeyPatch())
