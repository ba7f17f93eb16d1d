import itertools

from hypothesis import given
from hypothesis import strategies as st

from sparring.training.balance import Cost, divided, guessed_costs, tick

costs = st.builds(Cost, st.integers(0, 20), st.integers(1, 9))


def test_the_training_stage_gets_fewer_steps():
    assert divided(10, guessed_costs(2)) == [6, 4]
    assert divided(3, guessed_costs(4)) == [1, 1, 1, 0]
    assert divided(10, [Cost(0, 4), Cost(2, 1)]) == [2, 8]


@given(st.lists(costs, min_size=2, max_size=4), st.integers(3, 8))
def test_no_division_is_quicker(costs, steps):
    every = itertools.product(range(steps + 1), repeat=len(costs))
    allowed = [each for each in every if sum(each) == steps and all(each[:-1])]
    found = tuple(divided(steps, costs))
    assert found in allowed
    assert tick(found, costs) == min(tick(each, costs) for each in allowed)
