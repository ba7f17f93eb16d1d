import pytest
from torch import nn

from sparring.core.errors import InputError
from sparring.loading import load_model


class Viewing(nn.Linear):
    def forward(self, x):
        return super().forward(x.view(-1, 784))


@pytest.mark.parametrize(
    ("module", "data_shape", "found"),
    [
        (Viewing(784, 4), (3, 28, 28), (1, (28, 28))),  # colour would give three times the rows
        (nn.Sequential(nn.Flatten(), nn.Linear(3 * 6 * 9, 4)), (1, 6, 9), (3, (6, 9))),
        (nn.Sequential(nn.Flatten(), nn.Linear(3 * 32 * 32, 4)), (3, 50, 40), (3, (32, 32))),
        (nn.Conv2d(1, 4, 28), None, (1, (28, 28))),  # larger images would give a map
    ],
)
def test_the_shape_is_found_by_trying(module, data_shape, found):
    preprocessing = load_model(module, data_shape=data_shape).preprocessing
    assert (preprocessing.channels, preprocessing.size) == found


def test_a_model_that_never_runs_gives_the_shape_its_error_and_the_mend(net):
    message = r"3 x 10 x 10 images.*other shapes.*cannot be multiplied.*--size and --channels"
    with pytest.raises(InputError, match=message):
        load_model(net, data_shape=(3, 10, 10))


@pytest.mark.parametrize("options", [{"size": (16, 16)}, {"channels": 1}])
def test_an_explicit_shape_is_never_replaced(net, options):
    with pytest.raises(InputError, match="does not run on"):
        load_model(net, data_shape=(3, 8, 12), **options)


@pytest.mark.parametrize(
    "form",
    [
        lambda n, x: [{"boxes": row[:4], "scores": row[4:]} for row in n(x)],
        lambda n, x: {"logits": n(x), "pred_boxes": n(x)},
    ],
)
def test_a_detector_is_told_what_to_return(wrap, form):
    with pytest.raises(InputError, match="from before NMS"):
        load_model(wrap(form), size=(8, 12))
