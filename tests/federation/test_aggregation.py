import math

import pytest
import torch

from sparring.federation.server.aggregation import Aggregator
from sparring.federation.settings import RoundSettings


def weights(weight, statistic=0.0, counter=0):
    return {"w": torch.tensor([weight]), "s": torch.tensor([statistic]), "n": torch.tensor(counter)}


def server(**settings):
    return Aggregator(weights(1.0), ["w"], ["s", "n"], RoundSettings.model_construct(**settings))


def after(aggregator, *replies):
    for reply, samples in replies:
        aggregator.add(reply, samples)
    aggregator.apply()
    return [float(aggregator.weights[name]) for name in "wsn"]


def test_the_mean_is_weighted_by_images_and_a_counter_stays_whole():
    aggregator = server()
    assert after(aggregator, (weights(2.0, 8.0, 3), 1), (weights(6.0, 4.0, 7), 3)) == [5, 5, 7]
    assert aggregator.weights["n"].dtype == torch.int64


def test_the_servers_optimiser_moves_trained_weights_alone():
    momentum = server(server="momentum", server_learning_rate=0.5)
    assert after(momentum, (weights(3.0, 3.0), 1)) == [2, 3, 0]
    assert after(momentum, (weights(2.0, 5.0), 1)) == pytest.approx([2.9, 5, 0])
    adam = server(server="adam", server_learning_rate=0.1)
    assert after(adam, (weights(3.0, 3.0), 1)) == pytest.approx([1 + 0.1 * 2 / 2.001, 3, 0])


@pytest.mark.parametrize(
    ("rule", "values", "expected"),
    [
        ("median", [1, 2, 9, 1e9], 5.5),
        ("median", [1, 2, 1e9], 2),
        ("trimmed", [-1e9, 1, 2, 6, 1e9], 3),
        ("trimmed", [1, 2, 1e9], 2),
        ("trimmed", [1, 2], 1.5),
    ],
)
def test_robust_rules_ignore_outliers_and_claimed_sizes(rule, values, expected):
    replies = [(weights(float(value)), 1 + int(abs(value))) for value in values]
    assert after(server(aggregate=rule), *replies)[0] == expected


@pytest.mark.parametrize(
    "bad",
    [weights(math.nan, 0.0, 99), weights(1.0, math.inf), {}, weights(1.0) | {"w": torch.ones(2)}],
)
def test_a_bad_reply_leaves_no_trace(bad):
    aggregator = server()
    with pytest.raises(ValueError, match=r"not finite|do not match"):
        aggregator.add(bad, 5)
    assert after(aggregator, (weights(4.0), 1)) == [4, 0, 0]
