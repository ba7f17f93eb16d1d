import pytest
import torch
from torch.testing import assert_close

from sparring import InputError
from sparring.nets import (
    CapsuleNet,
    Capsules,
    ClassCapsules,
    ConvCapsules,
    spread_loss,
    spread_margin,
)
from sparring.nets.capsules import layers
from sparring.nets.capsules.inspection import counting_operations

SMALL = {"features": 8, "primary": 3, "first": 4, "second": 5}


def test_the_default_network_has_the_published_size():
    assert sum(w.numel() for w in CapsuleNet(channels=1, classes=5).parameters()) == 67_154


@pytest.mark.parametrize("size", [(28, 28), (32, 32), (32, 48), (13, 17), (1, 5)])
@pytest.mark.parametrize("iterations", [1, 2, 5])
def test_activations_start_unsaturated_with_finite_gradients(size, iterations):
    net = CapsuleNet(3, 10, iterations=iterations)
    x = torch.cat([torch.rand(2, 3, *size), torch.zeros(1, 3, *size)]).requires_grad_()
    activations = net(x)
    assert activations.shape == (3, 10)
    if min(size) >= 28:  # on a tiny grid few parents compete, and each has much data
        assert 0.02 < activations[:2].min() <= activations[:2].max() < 0.98
    spread_loss(activations, torch.arange(3), 0.5).backward()
    assert all(each.grad.isfinite().all() and each.grad.any() for each in (x, *net.parameters()))


@pytest.mark.parametrize("options", [{}, SMALL | {"affine": True, "iterations": 3}])
def test_the_fused_network_matches_the_plain_one(options):
    fused, plain = CapsuleNet(**options), CapsuleNet(**options, fused=False).double()
    plain.load_state_dict(fused.state_dict())
    x, y = torch.rand(2, 1, 20, 27), torch.arange(2)
    found, expected = fused(x), plain(x.double())
    assert_close(found.double(), expected, atol=1e-5, rtol=0)
    (spread_loss(found, y, 0.5) + spread_loss(expected, y, 0.5)).backward()
    for one, other in zip(fused.parameters(), plain.parameters(), strict=True):
        assert (one.grad - other.grad).norm() < 1e-3 * other.grad.norm()


def test_each_layer_is_scaled_to_its_data(monkeypatch):
    seen, route = [], layers.route
    monkeypatch.setattr(layers, "route", lambda *a, **k: seen.append(a[1]) or route(*a, **k))
    CapsuleNet(iterations=3)(torch.rand(1, 1, 32, 32))
    assert [tuple(each.children.shape) for each in seen] == [(49, 72), (25, 144), (1, 400)]
    assert [each.scale for each in seen] == pytest.approx([22.22, 11.11, 1.25], rel=1e-3)
    assert seen[0].sharpness == pytest.approx((5e-4, 9.75e-4, 1.426e-3), rel=1e-3)


def test_a_lone_child_gives_its_class_its_vote_and_its_place():
    layer, pose, activation = (
        ClassCapsules(2, 3),
        torch.randn(1, 4, 5, 2, 4, 4),
        torch.zeros(1, 4, 5, 2),
    )
    activation[0, 1, 3, 1] = 1
    expected = pose[0, 1, 3, 1] @ layer.weight[:, 1]
    expected[:, :2, 3] += torch.tensor([3.5 / 5, 1.5 / 4])
    assert_close(layer(Capsules(pose, activation)).pose[0], expected)


def test_a_parent_sees_its_own_window():
    layer, pose = ConvCapsules(2, 3, stride=2, iterations=1), torch.randn(1, 5, 8, 2, 4, 4)
    activation = torch.zeros(1, 5, 8, 2)
    activation[0, 3, 4, 1] = 1  # in row 1 of a window, and in column 2 of one and 0 of the next
    parents = layer(Capsules(pose, activation)).pose[0]
    expected = torch.zeros(2, 3, 3, 4, 4)
    weights = layer.weight.unflatten(1, (3, 3, 2))[:, 1, :, 1]
    expected[1, 1], expected[1, 2] = (pose[0, 3, 4, 1] @ weights[:, column] for column in (2, 0))
    assert_close(parents, expected)


def test_dropout_silences_capsules_in_training_and_scales_none():
    layer = ConvCapsules(2, 20, dropout=0.5)
    given = Capsules(torch.randn(4, 5, 5, 2, 4, 4), torch.rand(4, 5, 5, 2))
    dropped, whole = layer(given).activation, layer.eval()(given).activation
    assert 0.4 < (dropped == 0).float().mean() < 0.6
    assert_close(dropped[dropped > 0], whole[dropped > 0])


def test_an_image_is_standardised_alone():
    net, x = CapsuleNet(**SMALL), torch.rand(3, 1, 64, 64)
    assert_close(net(x)[:1], net(0.8 * x[:1] + 0.1), atol=1e-3, rtol=0)


def test_the_decoder_reads_one_class():
    net = CapsuleNet(3, 4, decoder=True, size=(16, 20), **SMALL)
    capsules = net.class_capsules(torch.rand(2, 3, 16, 20))
    images, best = net.reconstruct(capsules), capsules.activation.argmax(1)
    assert images.shape == (2, 3, 16, 20)
    assert torch.equal(images, net.reconstruct(capsules, best))
    assert not torch.equal(images, net.reconstruct(capsules, (best + 1) % 4))


def test_the_spread_loss_and_its_margin():
    activations, labels = torch.tensor([[0.9, 0.8, 0.1], [0.2, 0.3, 0.0]]), torch.tensor([0, 0])
    expected = (0.4**2 + 0.6**2 + 0.3**2) / 2
    assert float(spread_loss(activations, labels, 0.5)) == pytest.approx(expected)
    assert [spread_margin(done) for done in (0, 1)] == pytest.approx([0.1, 0.5])


def test_operations_are_counted_for_each_pair():
    net = CapsuleNet(iterations=1)
    with counting_operations(net) as counts:
        net(torch.rand(2, 1, 32, 32))
    assert counts == [2 * 208 * pairs for pairs in (49 * 72 * 16, 25 * 144 * 16, 400 * 5)]


def test_second_derivatives_need_the_reference():
    x = torch.rand(1, 1, 16, 16, requires_grad=True)
    with pytest.raises(RuntimeError, match="fused=False"):
        torch.autograd.grad(CapsuleNet(**SMALL)(x).sum(), x, create_graph=True)
    plain = CapsuleNet(**SMALL, fused=False)
    assert torch.autograd.grad(plain(x).sum(), x, create_graph=True)[0].requires_grad


@pytest.mark.filterwarnings("error")
def test_it_runs_under_torch_func():
    net, x = CapsuleNet(**SMALL), torch.rand(1, 1, 24, 24, requires_grad=True)
    (expected,) = torch.autograd.grad(net(x).sum(), x)
    assert_close(torch.func.grad(lambda x: net(x).sum())(x), expected, atol=1e-4, rtol=1e-3)


def test_a_replaced_weight_cannot_lead_the_kernels_astray():
    net = CapsuleNet(**SMALL)
    net.head.weight = torch.nn.Parameter(torch.randn(40, 5, 4, 4))
    with pytest.raises(InputError, match="Build a new layer"):
        net(torch.rand(1, 1, 16, 16))


def test_an_empty_batch_passes():
    assert CapsuleNet(**SMALL)(torch.rand(0, 1, 16, 16)).shape == (0, 5)


@pytest.mark.slow
@pytest.mark.parametrize("fused", [True, False])
def test_it_runs_under_torch_compile(fused):
    net, x = CapsuleNet(**SMALL, fused=fused), torch.rand(2, 1, 16, 16, requires_grad=True)
    compiled = torch.compile(net, backend="aot_eager", fullgraph=not fused)
    assert_close(*(torch.autograd.grad(each(x).sum(), x) for each in (net, compiled)))


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: CapsuleNet(iterations=0), "iterations is 0"),
        (lambda: CapsuleNet(floor=0), "floor is 0"),
        (lambda: CapsuleNet(dropout=1), "dropout is 1"),
        (lambda: CapsuleNet(decoder=True), "height and width"),
        (lambda: CapsuleNet().reconstruct(None), "no decoder"),
        (
            lambda: ConvCapsules(2, 2)(
                Capsules(torch.ones(1, 2, 9, 2, 4, 4), torch.ones(1, 2, 9, 2))
            ),
            "at least 3",
        ),
        (
            lambda: ClassCapsules(3, 2)(
                Capsules(torch.ones(1, 1, 1, 2, 4, 4), torch.ones(1, 1, 1, 2))
            ),
            "x 3 activ",
        ),
    ],
)
def test_bad_settings_are_refused(make, message):
    with pytest.raises(InputError, match=message):
        make()


def test_aligned_votes_keep_the_poses_above_the_floor():
    def spread(**options):
        net = CapsuleNet(**options)
        features = net.stem(torch.randn(2, 1, 32, 32)).relu()
        return net.second(net.first(net.primary(features))).pose.var()

    assert spread(aligned=False) < 1e-4 < spread()
