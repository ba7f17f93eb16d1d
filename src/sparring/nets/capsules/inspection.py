"""What the rest of the product needs to know about any network that has capsule layers."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

from torch import nn

from sparring.core.model import Model
from sparring.nets.capsules.layers import Capsules, ClassCapsules, RoutedCapsules

# For one child and one parent, a multiply-add counting as two: the vote, then sums over it.
_FIT, _SCORE = 128 + 5 * 16, 128 + 3 * 16


def has_class_capsules(network: nn.Module) -> bool:
    return any(isinstance(part, ClassCapsules) for part in network.modules())


def gives_activations(model: Model) -> bool:
    """Whether its scores are the logarithms of class capsules' activations."""
    return model.probabilities and has_class_capsules(model.network)


def has_routing(network: nn.Module) -> bool:
    """Whether any stands between the classes and their votes."""
    layers = _routed_layers(network)
    return any(isinstance(layer, ClassCapsules) and layer.iterations > 1 for layer in layers)


@contextmanager
def counting_operations(network: nn.Module) -> Iterator[list[int]]:
    """Collects the arithmetic of each layer's forward pass, which torch's counter cannot see."""
    counts: list[int] = []

    def count(layer: RoutedCapsules, given: tuple[Capsules], parents: Capsules) -> None:
        is_last = isinstance(layer, ClassCapsules)
        children = given[0].activation[0].numel() if is_last else layer.weight.shape[1]
        each = layer.iterations * _FIT + (layer.iterations - 1) * _SCORE
        counts.append(parents.activation.numel() * children * each)

    with ExitStack() as hooks:
        for layer in _routed_layers(network):
            hooks.enter_context(layer.register_forward_hook(count))
        yield counts


def _routed_layers(network: nn.Module) -> list[RoutedCapsules]:
    return [part for part in network.modules() if isinstance(part, RoutedCapsules)]
