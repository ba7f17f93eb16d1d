import pytest
import torch
from torch import nn


@pytest.fixture
def net():
    """Five classes from 3 x 8 x 12 images, and from no other shape."""
    layers = [nn.Conv2d(3, 4, 3, padding=1), nn.BatchNorm2d(4), nn.ReLU(), nn.MaxPool2d(2)]
    network = nn.Sequential(*layers, nn.Flatten(), nn.Linear(4 * 4 * 6, 5))
    network[1].running_mean.uniform_(-0.2, 0.2)
    return network.eval()


@pytest.fixture
def images():
    return torch.rand(7, 3, 8, 12)


class Wrapped(nn.Module):
    def __init__(self, network, function):
        super().__init__()
        self.network = network
        self.function = function

    def forward(self, x):
        return self.function(self.network, x)


@pytest.fixture
def wrap(net):
    """Makes a module that computes `function(net, x)`."""
    return lambda function: Wrapped(net, function).eval()


class Attending(nn.Module):
    """Has a class token, and reshapes that put the batch second."""

    def __init__(self):
        super().__init__()
        self.patches = nn.Conv2d(3, 8, 4, stride=4)
        self.token = nn.Parameter(torch.randn(1, 1, 8))
        self.attention = nn.MultiheadAttention(8, 2, batch_first=True)
        self.head = nn.Linear(8, 5)

    def forward(self, x):
        x = self.patches(x).flatten(2).transpose(1, 2)
        x = torch.cat([self.token.expand(x.shape[0], -1, -1), x], 1)
        return self.head(nn.functional.gelu(self.attention(x, x, x)[0][:, 0]))


@pytest.fixture
def transformer():
    return Attending().eval()


@pytest.fixture
def assert_same(images):
    """Checks a Model's scores, verdicts and gradients against a plain function's."""

    def check(model, function, x=images, tolerance=1e-4):
        for rows in (1, 2, len(x)):
            batch = x[:rows].clone().requires_grad_()
            expected, scores = function(batch).float(), model(batch)
            torch.testing.assert_close(scores, expected, atol=tolerance, rtol=0)
            torch.testing.assert_close(model.judge(batch), expected, atol=tolerance, rtol=0)
            gradients = [torch.autograd.grad(s[:, 1].sum(), batch)[0] for s in (scores, expected)]
            torch.testing.assert_close(*gradients, atol=tolerance, rtol=0)

    return check


@pytest.fixture
def calls_in():
    """The names of the functions that a TorchFunctionMode sees while a module runs."""

    def run(module, x):
        names = []

        class Watching(torch.overrides.TorchFunctionMode):
            def __torch_function__(self, func, types, args=(), kwargs=None):
                names.append(func.__name__.partition(".")[0])
                return func(*args, **(kwargs or {}))

        with Watching():
            module(x)
        return names

    return run


@pytest.fixture
def assert_same_pixels():
    """Checks a Model's preprocessing against a library's own transform of a PIL image."""

    def check(model, transform):
        from PIL import Image
        from torchvision.transforms import InterpolationMode
        from torchvision.transforms import functional as tv

        coarse = torch.randint(40, 215, (9, 12, 3), dtype=torch.uint8).numpy()
        image = Image.fromarray(coarse).resize((403, 301), Image.Resampling.BILINEAR)
        stated = model.preprocessing
        resized = tv.resize(image, stated.resize, InterpolationMode(stated.interpolation))
        x = tv.to_tensor(tv.center_crop(resized, stated.size))
        theirs = transform(image) * model.std[0] + model.mean[0]
        assert x.shape == theirs.shape
        assert (x - theirs).abs().mean() < 0.2 / 255
        return x[None], transform(image)[None]

    return check
