"""The FedAvg job of `federation.pfl_row`, in pfl. It prints its time and its accuracy."""

import os
import sys
import time
from unittest.mock import MagicMock

import numpy as np
import torch
import torch.nn.functional as F

from benchmarks.subjects import FASHION
from sparring.commands.inputs import open_model
from sparring.data import Images, open_source


def main(clients, cohort, rounds, rate, batch):
    # Only its privacy accounting imports this, which pins an old attrs.
    for name in ("dp_accounting", "dp_accounting.pld", "dp_accounting.rdp"):
        sys.modules[name] = MagicMock()
    from pfl.aggregate.simulate import SimulatedBackend
    from pfl.aggregate.weighting import WeightByDatapoints
    from pfl.algorithm import FederatedAveraging, NNAlgorithmParams
    from pfl.callback.base import TrainingProcessCallback
    from pfl.data.dataset import Dataset
    from pfl.data.federated_dataset import FederatedDataset
    from pfl.data.sampling import get_user_sampler
    from pfl.hyperparam import NNEvalHyperParams, NNTrainHyperParams
    from pfl.metrics import Metrics, Weighted
    from pfl.model.pytorch import PyTorchModel

    np.random.seed(0)
    model = open_model("cnn-small", open_source(FASHION), device="cpu")
    (x, y), test = (_tensors(model, split) for split in ("train", "test"))
    network = model.network.to(memory_format=torch.channels_last).train()
    network.loss = lambda x, y: F.cross_entropy(network(x), y)
    network.metrics = lambda x, y: {"images": Weighted(1, 1)}  # so that it evaluates nothing
    parts = [Dataset((x[own], y[own])) for own in torch.randperm(len(x)).chunk(clients)]
    data = FederatedDataset(parts.__getitem__, get_user_sampler("minimize_reuse", range(clients)))
    ticks = []

    class Clock(TrainingProcessCallback):
        def after_central_iteration(self, *_, **__):
            ticks.append(time.perf_counter())
            return False, Metrics()

    FederatedAveraging().run(
        NNAlgorithmParams(rounds, 10**6, cohort, 0),
        SimulatedBackend(data, None, postprocessors=[WeightByDatapoints()]),
        PyTorchModel(network, torch.optim.SGD, torch.optim.SGD(network.parameters(), 1.0)),
        NNTrainHyperParams(local_learning_rate=rate, local_num_epochs=1, local_batch_size=batch),
        NNEvalHyperParams(local_batch_size=None),
        [Clock()],
        send_metrics_to_platform=False,
    )
    if os.environ.get("RANK", "0") == "0":
        with torch.no_grad():
            right = (network(test[0]).argmax(1) == test[1]).float().mean()
        print("result", ticks[-1] - ticks[0], float(right))


def _tensors(model, split):
    source = open_source(FASHION, split=split)
    batch = Images(source, model.preprocessing, model.classes).batch(range(len(source)))
    return batch.x, batch.y


if __name__ == "__main__":
    main(*map(int, sys.argv[1:4]), float(sys.argv[4]), int(sys.argv[5]))
