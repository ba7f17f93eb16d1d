"""The shape of an audit as a GPU would feel it: calls, their sizes, and reads from the device."""

import torch
from torch import nn
from torch.overrides import TorchFunctionMode

import sparring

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
