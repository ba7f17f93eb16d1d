"""`--resize`: windows from anywhere in training, and from the centre afterwards."""

import pytest
import torch
import torch.nn.functional as F

import sparring
from sparring import InputError
from sparring.data import Images, open_source
from sparring.training import Recipe

pytestmark = [pytest.mark.few_queries, pytest.mark.blank_charts]

# Each pixel's level is its place, so a window's corner says where it was cut.
PLACES = (torch.arange(144) / 255).view(1, 1, 12, 12).expand(200, -1, -1, -1)
DATA = PLACES, torch.arange(200) % 2


def test_training_sees_every_window_and_the_saved_model_the_centre(tmp_path):
    trained_on, checked_on = [], []

    def recipe(model):
        def note(module, given):
            (trained_on if module.training else checked_on).extend(given[0])

        model.network[0].register_forward_pre_hook(note)
        phases = [lambda step: {"model": F.cross_entropy(model(step.x), step.y)}]
        return Recipe(
            networks={"model": model}, optimisers=torch.optim.SGD(model.parameters()), phases=phases
        )

    sparring.train("cnn-small", DATA, recipe=recipe, size="8x10", resize=12, steps=4, out=tmp_path)
    corners = {divmod(round(255 * float(x[0, 0, 0])), 12) for x in trained_on}
    assert corners == {(top, left) for top in range(5) for left in range(3)}
    assert all(torch.allclose(x - x[0, 0, 0], PLACES[0, :, :8, :10]) for x in trained_on)
    assert torch.equal(checked_on[0], PLACES[0, :, 2:10, 1:11])

    model = sparring.load_model(tmp_path)
    images = Images(open_source(DATA), model.preprocessing, model.classes, fit_arrays=True)
    assert torch.equal(images.batch([0]).x[0], checked_on[0])


@pytest.mark.parametrize(
    ("size", "resize", "message"), [(8, 8, "a side above"), (None, 16, "nothing to crop")]
)
def test_a_resize_with_no_room_is_refused(size, resize, message):
    with pytest.raises(InputError, match=message):
        sparring.train("cnn-small", DATA, recipe="natural", size=size, resize=resize)
