import pytest
import torch

import sparring

pytestmark = [pytest.mark.blank_charts, pytest.mark.few_queries]


def test_a_built_in_network_is_sized_for_all_of_a_regressions_values():
    x, options = torch.rand(40, 1, 8, 8), {"task": "regress", "tolerance": 0.5, "clients": "iid:2"}
    data = (x, torch.rand(40, 3))
    report = sparring.federate_train("cnn-small", data, recipe="natural", rounds=1, **options)
    assert report.trained_model(x).shape == (40, 3)
