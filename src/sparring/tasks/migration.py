"""The built-in tasks' stats, from an audit's saved progress of format 1, which had none."""

import base64
from collections.abc import Mapping, Sequence

import numpy as np
import torch
from torch import Tensor

from sparring.core.stats import Stats
from sparring.report.schema import STANDING, Row
from sparring.tasks.detection.precision import precision_stats


def stats_from_rows(rows: Sequence[Row]) -> Stats:
    """A classifier's."""
    stats, sizes = Stats(), sorted({row.eps for row in rows})
    for row in rows:
        stats.add({"images": 1, "right": row.status in STANDING}, f"task {sizes.index(row.eps)}")
        if row.eps == sizes[0]:
            stats.add({"images": 1, "right": row.prediction == row.label}, "task clean")
    return stats


def stats_from_tables(counts: Mapping[str, int], tables: Mapping[str, str]) -> Stats:
    """A detector's. `tables` are K x 6 in base64, under "VIEW/index". One view is the "truth"."""

    def table(name: str) -> Tensor:
        return torch.tensor(np.frombuffer(base64.b64decode(tables[name]), "<f4")).view(-1, 6)

    stats = Stats({name.replace("boxes ", "task ", 1): count for name, count in counts.items()})
    for name in tables:
        view, index = name.split("/")
        if view != "truth":
            own = precision_stats(table(f"truth/{index}"), table(name)) + {"images": 1}
            stats.add(own, f"task {view}")
    return stats
