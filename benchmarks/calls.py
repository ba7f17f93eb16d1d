"""The shape of an audit as a GPU would feel it: calls, their sizes, and reads from the device."""

import statistics

import torch
from torch import nn
from torch.overrides import TorchFunctionMode

import sparring
from benchmarks.subjects import opened

BATCH = 256
# Each case's subject, images and options.
CASES = {
    "demo, Linf 0.1": ("demo", 1000, {"eps": 0.1}),
    "wk17a, Linf 0.13": ("wk17a", 500, {"eps": 0.13}),
    "demo, L2 1.25": ("demo", 1000, {"eps": 1.25, "norm": "l2"}),
    "demo, smoothing": ("demo", 100, {"smooth": 0.25}),
}
# What makes the host wait for the device.
_READS = {
    *("item", "tolist", "numpy", "__array__", "__bool__", "__int__", "__float__", "__index__"),
    *("nonzero", "unique", "allclose", "equal", "bincount", "masked_select"),
}


class Recorded(nn.Module):
    """Notes the rows of each call, in its copies too."""

    def __init__(self, network, note):
        super().__init__()
        self.network, self.note = network, note

    def forward(self, x):
        self.note(x.shape[0])
        return self.network(x)


class Reads(TorchFunctionMode):
    """Counts every tensor that is read, though some would lie on the host."""

    count = 0

    def __torch_function__(self, function, types, args=(), kwargs=None):
        name = getattr(function, "__name__", "")
        if name in ("__getitem__", "__setitem__"):
            parts = args[1] if isinstance(args[1], tuple) else (args[1],)
            self.count += any(torch.is_tensor(p) and p.dtype == torch.bool for p in parts)
        self.count += name in _READS
        return function(*args, **(kwargs or {}))


def counted(model, data, **options):
    """The report, the rows of each call, and the reads."""
    calls = []
    with Reads() as reads:
        recorded = Recorded(model, lambda rows: calls.append(rows))
        report = sparring.audit(recorded, data, **{"device": "cpu"} | options)
    return report, calls, reads.count


def row(name):
    subject, images, options = CASES[name]
    model, x, y = opened(subject, images)
    _, calls, reads = counted(model, (x, y), batch_size=BATCH, **options)
    return {
        "Audit": name,
        "Images": f"{len(x):,}",
        "Calls": f"{len(calls):,}",
        "Mean rows": f"{statistics.mean(calls):.0f}",
        "Median rows": f"{statistics.median(calls):.0f}",
        "Shapes": len(set(calls)),
        "Reads": f"{reads:,}",
    }
