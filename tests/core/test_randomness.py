import torch
from scipy import stats

from sparring.core import randomness


def test_the_stream_is_splitmix64():
    # The generator's first outputs from the seed 1234567, as published with it.
    published = [6457827717110365317, 3203168211198807973, 9817491932198370423]
    expected = [(bits % 2**23 + 0.5) / 2**23 for bits in published]
    assert randomness.uniform(torch.tensor([1234567]), (3,))[0].tolist() == expected


def test_a_key_follows_the_pixels_and_the_seed_but_not_the_batch():
    x = torch.rand(5, 1, 4, 4)
    keys = randomness.keys_of(x, 0)
    assert len(keys.unique()) == 5
    assert torch.equal(randomness.keys_of(x[[3, 1]], 0), keys[[3, 1]])
    assert (randomness.keys_of(x, 1) != keys).all()


def test_draws_have_their_distributions_and_purposes_are_independent():
    keys = torch.arange(200)
    first = randomness.uniform(randomness.derive(keys, "one"), (50,)).flatten()
    second = randomness.normal(randomness.derive(keys, "two"), (50,)).flatten()
    assert stats.kstest(first, "uniform").pvalue > 0.01
    assert stats.kstest(second, "norm").pvalue > 0.01
    assert abs(stats.pearsonr(first, second).statistic) < 0.03
