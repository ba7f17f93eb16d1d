import pytest
import torch

import sparring

pytestmark = [pytest.mark.blank_charts, pytest.mark.few_queries]


def test_training_further_with_another_seed_tests_on_unseen_images(tmp_path):
    data, short = (
        (torch.rand(100, 1, 8, 8), torch.arange(100) % 2),
        {"recipe": "natural", "steps": 1},
    )
    sparring.train("cnn-small", data, out=tmp_path, **short)
    further = sparring.train(tmp_path, data, seed=1, **short)
    assert len(further.trained_model.trained_on) == 80  # so the other 20 are still unseen
