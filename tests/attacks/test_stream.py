import time

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch import nn

from sparring.attacks.meter import Meter, OutOfTime
from sparring.attacks.oracle import Oracle
from sparring.attacks.stream import together
from sparring.search.stage_log import StageLog
from sparring.tasks.classification import ClassGoal
from sparring.tasks.goal import margin


class Network(nn.Module):
    def __init__(self, rows_first=True):
        super().__init__()
        torch.manual_seed(0)
        self.first, self.last = nn.Linear(4, 8), nn.Linear(8, 3)
        self.rows_first, self.calls = rows_first, []

    def forward(self, x):
        self.calls.append(len(x))
        h = self.first(x.flatten(1))
        return self.last(h.relu() if self.rows_first else h[None].relu()[0])


def read(oracle, x, softness):
    return oracle.read(x, ClassGoal(torch.zeros(len(x), dtype=torch.int64)), margin, softness)


@given(
    asks=st.lists(
        st.tuples(st.integers(1, 20), st.sampled_from([None, 0, 0.1, 0.9])), min_size=2, max_size=4
    ),
    batch_size=st.integers(1, 16),
    asynchronous=st.booleans(),
    rows_first=st.booleans(),
)
def test_jobs_get_the_answers_that_they_would_get_alone(asks, batch_size, asynchronous, rows_first):
    network, meter = Network(rows_first), Meter(batch_size, asynchronous=asynchronous)
    oracle, log, answers = Oracle(network, meter), StageLog(meter), {}
    points = [torch.rand(rows, 1, 2, 2) for rows, _ in asks]

    def job(number):
        with log.stage(str(number)):
            answers[number] = [read(oracle, points[number], asks[number][1]) for _ in range(2)]

    together(meter, [lambda number=number: job(number) for number in range(len(asks))])
    assert max(network.calls) <= batch_size
    booked = [log.counts[f"{number}/forward"] for number in range(len(asks))]
    assert sum(booked) == meter.forward
    assert asynchronous or booked == [2 * rows for rows, _ in asks]
    for number, (_, softness) in enumerate(asks):
        alone = read(Oracle(network), points[number], softness)
        torch.testing.assert_close(answers[number], [alone, alone])


def test_a_long_run_on_few_rows_is_carried_by_the_calls_of_a_short_one_on_many():
    network, meter = Network(), Meter(16, asynchronous=True)
    oracle = Oracle(network, meter)

    def job(rows, steps, softness):
        return lambda: [read(oracle, torch.rand(rows, 1, 2, 2), softness) for _ in range(steps)]

    together(meter, [job(60, 1, 0.5), job(2, 10, 0.1), job(80, 1, None)])
    assert network.calls == [16] * 10


def test_scores_that_ride_with_gradients_of_rows_that_cannot_mix_hold_no_graph():
    meter, found = Meter(16, asynchronous=True), []
    oracle, x = Oracle(Network(rows_first=False), meter), torch.rand(2, 1, 2, 2)
    together(meter, [lambda s=s: found.append(read(oracle, x, s)) for s in (0.1, 0.9, None)])
    assert [each.scores.requires_grad for each in found] == [False] * 3


def test_calls_have_few_shapes_and_their_padding_is_counted():
    network, meter = Network(), Meter(100, asynchronous=True)
    for rows in range(1, 130):
        assert len(Oracle(network, meter).scores(torch.rand(rows, 1, 2, 2))) == rows
    assert set(network.calls) == {1, 2, 4, 7, 13, 25, 50, 100}
    assert meter.forward == sum(network.calls)


def test_a_deadline_stops_only_the_jobs_that_have_one():
    meter, ended = Meter(4, deadline=time.monotonic() - 1), []
    oracle, x = Oracle(Network(), meter), torch.rand(3, 1, 2, 2)

    def exempt():
        with meter.without_deadline():
            ended.extend(len(read(oracle, x, 0).scores) for _ in range(2))

    def late():
        with pytest.raises(OutOfTime):
            read(oracle, x, 0)
        ended.append("late")

    together(meter, [exempt, late])
    assert ended == ["late", 3, 3]
    assert meter.deadline < time.monotonic()


def test_an_error_in_one_job_ends_the_others():
    meter, closed = Meter(4), []
    oracle, x = Oracle(Network(), meter), torch.rand(1, 1, 2, 2)

    def endless():
        try:
            while True:
                oracle.scores(x)
        finally:
            closed.append(True)

    def failing():
        oracle.scores(x)
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        together(meter, [endless, failing])
    assert closed == [True]
