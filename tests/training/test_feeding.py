from collections import Counter

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from sparring.data import training_pool
from sparring.parallel.ranks import Ranks
from sparring.training import fit
from sparring.training.augmenting import augmented
from sparring.training.feeding import Feed


class Numbers:
    """A pool whose labels are the positions."""

    reads_ahead = False

    def take(self, positions, keys):
        return torch.zeros(len(positions), 1, 1, 1), positions


@given(st.integers(1, 101), st.integers(1, 40), st.integers(1, 4), st.integers(1, 3))
def test_each_image_weighs_the_same_in_its_batch_and_comes_once(images, batch, ranks, parts):
    feeds = [Feed(Numbers(), range(images), batch, ranks=Ranks(n, ranks)) for n in range(ranks)]
    weights = Counter()
    for step in range(feeds[0].steps_per_epoch):
        for feed in feeds:
            for part, share in feed.parts(step, 0, parts, "cpu"):
                for position in part.y.tolist():
                    weights[position] += share * feed.size_of(step) / len(part.y)
    assert weights == pytest.approx(dict.fromkeys(range(images), 1))


def test_the_order_follows_the_epoch_and_the_seed():
    def order(epoch, seed):
        return tuple(Feed(Numbers(), range(20), 20, seed).parts(epoch, 0, 1, "cpu")[0].step.y)

    assert order(0, 0) == order(0, 0) != order(1, 0) != order(0, 1) != order(0, 0)


def test_data_too_large_for_memory_trains_alike(data, dense, descent, monkeypatch):
    kept, streamed = dense(), dense()
    fit(descent(kept), data, epochs=2, batch_size=5)
    monkeypatch.setattr(training_pool, "_MOST_BYTES", 0)
    fit(descent(streamed), data, epochs=2, batch_size=5)
    torch.testing.assert_close(streamed.state_dict(), kept.state_dict(), rtol=0, atol=0)


def test_augmentations_reach_every_shift_and_both_sides():
    x = torch.zeros(400, 1, 24, 12)
    x[:, 0, 10, 3] = 1
    moved = augmented(x, torch.arange(400), torch.arange(400), ["shift", "flip"])[0]
    places = {tuple(place) for place in moved[:, 0].nonzero()[:, 1:].tolist()}
    assert places == {(row, column) for row in range(8, 13) for column in (2, 3, 4, 7, 8, 9)}


def test_a_warp_keeps_the_centre_and_stretches_by_at_most_its_limit():
    x = torch.zeros(200, 1, 41, 61)
    x[:, :, 16:25, 26:35] = 1
    warped = augmented(x, torch.arange(200), torch.arange(200), ["warp"])[0]
    growth = warped.sum((1, 2, 3)) / 81
    assert warped[:, 0, 20, 30].min() > 0.999
    assert 0.72 < growth.min() < 0.85 < 1.2 < growth.max() < 1.45
    assert torch.equal(augmented(x[:3], torch.arange(3), torch.arange(3), ["warp"])[0], warped[:3])
