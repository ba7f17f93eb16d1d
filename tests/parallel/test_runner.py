import threading
from typing import NamedTuple

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from sparring import InputError
from sparring.parallel import Runner, Stage

ADD = Stage(lambda x: {"x": x + 1}, inputs=("x",), outputs=("x",))


@pytest.mark.parametrize(("stages", "batches"), [(10, 9), (10, 10), (10, 5), (10, 25), (1, 3)])
def test_a_batch_comes_out_one_call_less_than_the_stages_later(stages, batches):
    with Runner([ADD] * stages) as runner:
        assert runner.is_finished()
        outputs = [runner.run({"x": 100 * n}) for n in range(batches)]
        while not runner.is_finished():
            outputs.append(runner.run())
        assert runner.run() == {}
    assert outputs == [{}] * (stages - 1) + [{"x": 100 * n + stages} for n in range(batches)]


@given(st.integers(1, 6), st.lists(st.booleans(), max_size=20))
def test_bubbles_keep_their_places(stages, pattern):
    fed = [*pattern, *[False] * stages]
    with Runner([ADD] * stages) as runner:
        for call, is_batch in enumerate(fed):
            source = call - stages + 1
            expected = {"x": source + stages} if source >= 0 and fed[source] else {}
            assert runner.run({"x": call} if is_batch else None) == expected
            assert runner.is_finished() != any(fed[max(0, source + 1) : call + 1])


def test_stages_run_at_the_same_time():
    meeting, met = threading.Barrier(3, timeout=20), []

    def meet(x):  # on the third call, stage n holds the batch 2 - n
        if x == 2:
            met.append(meeting.wait())
        return {"x": x + 1}

    with Runner([Stage(meet, ("x",), ("x",))] * 3) as runner:
        for x in range(3):
            runner.run({"x": x})
    assert sorted(met) == [0, 1, 2]


def test_values_go_by_name_and_tensors_to_the_stages_device():
    class Pair(NamedTuple):
        tensor: torch.Tensor
        word: str

    split = Stage(lambda x: {"a": [Pair(x, "kept")], "b": 1, "spare": 2}, "x", ("a", "b"))
    look = Stage(
        lambda b, a: {"seen": (a[0].tensor.device.type, a[0].word)}, ("b", "a"), "seen", "meta"
    )
    with Runner([split, look]) as runner:
        runner.run({"x": torch.ones(1), "unknown": 0})
        assert runner.run() == {"seen": ("meta", "kept")}


def test_stages_share_the_threads_and_follow_the_callers_grad_mode():
    def look():
        return {"seen": (torch.get_num_threads(), torch.is_grad_enabled())}

    before = torch.get_num_threads()
    torch.set_num_threads(4)
    try:
        same = Stage(lambda seen: {"seen": seen}, "seen", "seen")
        with Runner([Stage(look, (), "seen"), same]) as runner, torch.no_grad():
            runner.run({})
            assert runner.run() == {"seen": (2, False)}
        assert torch.get_num_threads() == 4
    finally:
        torch.set_num_threads(before)


def test_an_error_reaches_the_caller_and_empties_the_pipeline():
    invert = Stage(lambda x: {"x": 1 / x}, ("x",), ("x",), name="invert")
    with Runner([ADD, invert]) as runner:
        runner.run({"x": -1})
        with pytest.raises(ZeroDivisionError, match=r"stage 1 \(invert\)"):
            runner.run({"x": 5})
        assert runner.is_finished()
        assert [runner.run({"x": 1}), runner.run()] == [{}, {"x": 0.5}]


def test_a_bad_batch_loses_none_of_the_others():
    with Runner([ADD, ADD]) as runner:
        runner.run({"x": 0})
        with pytest.raises(InputError, match=r"needs a dict with \['x'\], not \['y'\]"):
            runner.run({"y": 0})
        assert runner.run() == {"x": 2}


def test_closing_ends_its_threads():
    before = set(threading.enumerate())
    with Runner([ADD] * 3) as runner:
        runner.run({"x": 0})
    assert set(threading.enumerate()) <= before
    with pytest.raises(InputError, match="closed"):
        runner.run()


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: Runner([]), "one or more"),
        (lambda: Runner([ADD, Stage(dict, "y", "y")]), r"stage 0 are \['x'\].*stage 1 are \['y'\]"),
        (lambda: Runner([Stage(dict, "x", "x", "cuda:99")]), "cuda:99"),
        (lambda: Stage(dict, ("x", "x"), "x"), "distinct"),
        (lambda: Stage(None, "x", "x"), "NoneType"),
        (lambda: Runner([Stage(dict, "x", "y")]).run({"x": 1}), r"returned \['x'\]"),
    ],
)
def test_mistakes_are_refused(make, message):
    with pytest.raises(InputError, match=message):
        make()
