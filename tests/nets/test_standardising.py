import numpy as np
import pytest
import torch
from scipy.ndimage import gaussian_filter
from torch.testing import assert_close

import sparring
from sparring import InputError
from sparring.nets.standardising import Standardise


def test_local_contrast_matches_scipy():
    def blurred(x, sigma):
        same = {"sigma": sigma, "mode": "constant", "truncate": 20}
        return gaussian_filter(x, **same) / gaussian_filter(np.ones_like(x), **same)

    def standardised(x):
        return (x - x.mean()) / np.sqrt(x.var() + 1 / x.size)

    x = np.random.default_rng(0).random((12, 17))
    detail = standardised(standardised(x) - blurred(standardised(x), 1.5))
    expected = detail / np.sqrt(blurred(detail**2, 3.0) + 0.3)
    assert_close(Standardise(1.5)(torch.tensor(x)[None, None])[0, 0], torch.tensor(expected))


def test_a_blank_image_has_finite_gradients():
    x = torch.zeros(1, 3, 8, 8, requires_grad=True)
    assert torch.autograd.grad(Standardise(1.5)(x).square().sum(), x)[0].isfinite().all()


@pytest.mark.blank_charts
@pytest.mark.parametrize("name", ["cnn:", "capsules:features=8,primary=2,first=4,second=4,"])
def test_a_saved_folder_keeps_the_contrast(name, tmp_path):
    x, y = torch.rand(20, 1, 16, 16), torch.arange(20) % 2
    report = sparring.train(name + "contrast=1.5", (x, y), recipe="natural", steps=2, out=tmp_path)
    opened = sparring.load_model(tmp_path)
    assert [each.contrast for each in opened.modules() if isinstance(each, Standardise)] == [1.5]
    assert torch.equal(opened(x), report.trained_model(x))
    script = {"__file__": str(tmp_path / "standalone.py"), "__name__": "standalone"}
    exec((tmp_path / "standalone.py").read_text(), script)
    assert_close(script["load"]()(x), opened.network(x), atol=1e-4, rtol=0)


def test_a_negative_contrast_is_refused():
    with pytest.raises(InputError, match="contrast is -1"):
        Standardise(-1)
