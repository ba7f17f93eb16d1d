import pytest
import torch
from torch import nn

from sparring.core.errors import InputError
from sparring.core.preprocessing import Classes
from sparring.loading import load_model, renewed, trainable_copy


def test_training_the_copy_leaves_the_callers_module_alone(net, images):
    before = {key: value.clone() for key, value in net.state_dict().items()}
    model = trainable_copy(load_model(net, size=(8, 12)))
    model(images).sum().backward()
    torch.optim.SGD(model.parameters(), lr=1).step()
    torch.testing.assert_close(net.state_dict(), before, atol=0, rtol=0)
    assert not torch.equal(model.network[1].running_mean, net[1].running_mean)
    assert (net.training, net[0].weight.grad) == (False, None)


def test_frozen_layers_stay_frozen_unless_all_are(net):
    net[0].requires_grad_(False)
    copy = trainable_copy(load_model(net, size=(8, 12)))
    assert [p.requires_grad for p in copy.parameters()] == [False] * 2 + [True] * 4
    copy = trainable_copy(load_model(net.requires_grad_(False), size=(8, 12)))
    assert all(p.requires_grad for p in copy.parameters())


def test_half_precision_becomes_float32(net, images):
    copy = trainable_copy(load_model(net.bfloat16(), size=(8, 12))).eval()
    assert net[0].weight.dtype == torch.bfloat16
    torch.testing.assert_close(copy(images), net.float()(images))


@pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore::FutureWarning")
def test_what_cannot_be_trained_is_refused(net, images):
    for graph in (torch.jit.trace(net, images), torch.export.export(net, (images,)).module()):
        with pytest.raises(InputError, match=r"stored graph.*FILE\.py:factory"):
            trainable_copy(load_model(graph, size=(8, 12)))
    with pytest.raises(InputError, match="no parameters"):
        trainable_copy(load_model(nn.Flatten(), size=(2, 2), mean=[0.5]))


def test_a_renewed_model_is_known_by_its_present_weights():
    model = load_model("cnn-small", data_shape=(1, 8, 8), classes=Classes.numbered(2))
    assert renewed(model, "same").digest == model.digest
    next(model.parameters()).data += 1
    after = renewed(model, "trained")
    assert (after.name, after.notes, after.probe_passes) == ("trained", (), 0)
    assert after.digest != model.digest
