import itertools

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from sparring.training.balance import Cost, divided, ends_for, guessed_costs, measured_costs

costs = st.builds(Cost, st.integers(0, 20), st.integers(1, 9))


def test_the_training_stage_gets_fewer_steps():
    assert divided(5, guessed_costs(2)) == [3.5, 1.5]
    assert divided(3, guessed_costs(4)) == [1, 1, 1, 0]
    assert divided(10, [Cost(0, 4), Cost(2, 1)]) == [2.375, 7.625]


def test_a_stage_that_took_no_steps_is_taken_to_be_as_quick_as_the_rest():
    batches = [[(7, 6, 3), (5, 0, 0)], [(13, 12, 3), (5, 0, 0)]]
    assert measured_costs(batches) == [Cost(1, 3), Cost(5, 3)]


@given(st.lists(costs, min_size=2, max_size=3), st.integers(3, 6))
def test_no_division_is_quicker(costs, steps):
    def tick(shares):
        return max(map(Cost.of, costs, shares))

    firsts = itertools.product(np.arange(1, steps + 0.1, 1 / 8), repeat=len(costs) - 1)
    allowed = [(*each, steps - sum(each)) for each in firsts if sum(each) <= steps]
    found = tuple(divided(steps, costs))
    assert found in allowed
    assert tick(found) == min(map(tick, allowed))


@given(st.lists(costs, min_size=2, max_size=5), st.integers(4, 12))
def test_each_batch_gets_every_step_and_each_stage_its_share_on_average(costs, steps):
    shares = divided(steps, costs)
    taken = np.diff([ends_for(batch, shares) for batch in range(3, 11)], prepend=0)
    assert (taken.sum(1) == steps).all()
    assert (abs(taken - shares) < 1).all()
    assert taken.mean(0).tolist() == shares
