from collections import OrderedDict, namedtuple
from dataclasses import dataclass

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch import nn
from torch.testing import assert_close

from sparring import InputError
from sparring.federation import assign, snapshot, zeros_like

Pair = namedtuple("Pair", "left right")


@dataclass(frozen=True)
class Box:
    content: object


def trees(children):
    return st.one_of(
        st.lists(children, max_size=3),
        st.tuples(children),
        st.dictionaries(st.text(max_size=2), children, max_size=3),
        st.builds(Pair, children, children),
        st.builds(Box, children),
    )


def plain(tree):
    if isinstance(tree, dict):
        return {key: plain(value) for key, value in tree.items()}
    if isinstance(tree, Box):
        return ("box", plain(tree.content))
    return tree.tolist() if torch.is_tensor(tree) else (type(tree), *map(plain, tree))


@given(st.recursive(st.lists(st.integers(1, 9), max_size=2).map(torch.tensor), trees, max_leaves=8))
def test_any_tree_goes_into_its_zeros_and_a_snapshot_stays(tree):
    target, kept, before = zeros_like(tree), snapshot(tree), plain(tree)
    assign(target, tree)
    assign(tree, zeros_like(tree))
    assert plain(target) == plain(kept) == before


def test_a_batchnorm_model_round_trips_with_its_counter():
    trained, fresh = (nn.Sequential(nn.Linear(2, 3), nn.BatchNorm1d(3)) for _ in range(2))
    trained(torch.rand(5, 2))
    kept = snapshot({"model": trained})
    trained(torch.rand(5, 2))
    assign({"model": fresh}, {"model": OrderedDict(reversed(kept["model"].items()))})
    assert fresh[1].num_batches_tracked.dtype == torch.int64
    assert fresh[1].num_batches_tracked == 1
    assert_close(fresh.state_dict(), kept["model"], rtol=0, atol=0)
    assert fresh[0].weight.requires_grad


def test_a_swap_reads_before_it_writes():
    one, two = torch.ones(1), torch.full((1,), 2.0)
    assign([one, two], [two, one])
    assert (one, two) == (2, 1)


@pytest.mark.parametrize(
    ("source", "message"),
    [
        (Pair(torch.ones(2), [torch.ones(3)]), r"target\['b'\].right\[0\] is .* \(2,\), .* \(3,\)"),
        (Pair(torch.ones(2).double(), [torch.ones(2)]), r"\['b'\].left .*float64"),
        (Pair(torch.ones(2), []), r"the source lacks target\['b'\].right\[0\]"),
        (Pair(torch.ones(2), {0: torch.ones(2)}), r"right is a list, and its source is a dict"),
        (Pair(1.0, [torch.ones(2)]), "left .* a float"),
        (namedtuple("Other", "right left")([torch.ones(2)], torch.ones(2)), "another order"),
        ((torch.ones(2), [torch.ones(2)]), "a Pair"),
    ],
)
def test_a_mismatch_names_its_path_and_changes_nothing(source, message):
    target = {"a": torch.zeros(1), "b": Pair(torch.zeros(2), [torch.zeros(2)])}
    with pytest.raises(InputError, match=message):
        assign(target, {"a": torch.ones(1), "b": source})
    assert plain(target) == plain(zeros_like(target))


@pytest.mark.parametrize("call", [snapshot, zeros_like, lambda tree: assign(tree, tree)])
def test_a_generator_is_not_passed_over(call):
    with pytest.raises(InputError, match="a generator"):
        call({"model": nn.Linear(1, 1).parameters()})
