"""`--holdout-by`."""

from pathlib import Path

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch import nn

import sparring
from sparring import InputError
from sparring.commands.train.holdout import Groups
from sparring.commands.train.run import TrainRun
from sparring.commands.train.settings import TrainOptions
from sparring.data import open_source

pytestmark = [pytest.mark.few_queries, pytest.mark.blank_charts]

PATIENTS = np.arange(120) // 4


def arrays(groups, y=None, seed=0):
    x = np.random.default_rng(seed).integers(256, size=(len(groups), 1, 4, 4), dtype=np.uint8)
    y = np.arange(len(x)) % 2 if y is None else y
    return {"x": x, "y": np.array(y), "patient": np.array(groups)}


def keywords(data, **changes):
    torch.manual_seed(0)
    network = nn.Sequential(nn.Flatten(), nn.Linear(16, 2))
    usual = {"model": network, "data": data, "recipe": "natural", "steps": 4}
    return usual | {"holdout_by": "Patient", "no_images": True} | changes


def prepared(data, **changes):
    run = TrainRun(TrainOptions.checked(**keywords(data, **changes)))
    run.prepare()
    return run


def cut(groups, y=None, seed=0):
    found = Groups(open_source(arrays(groups, y)), range(len(groups)), "patient")
    return found.cut(["test", "held-out"], len(groups) // 10, seed), dict(found.notes)


@given(st.lists(st.integers(1, 60), min_size=3, max_size=12), st.integers(0, 9))
def test_each_group_is_in_one_part_and_no_part_is_empty(sizes, seed):
    groups = np.repeat(range(len(sizes)), sizes)
    parts, _ = cut(groups, np.zeros_like(groups), seed)
    assert sorted(each for part in parts.values() for each in part) == list(range(len(groups)))
    assert all(parts.values())
    assert sum(len(set(groups[part])) for part in parts.values()) == len(sizes)


def test_the_parts_are_a_tenth_each_and_follow_the_seed():
    (first, notes), (second, _) = (cut(np.arange(600) // 6, seed=seed) for seed in (0, 1))
    assert [len(part) for part in first.values()] == [60, 60, 480]
    assert first == cut(np.arange(600) // 6)[0] != second
    assert not notes


def test_of_uneven_groups_the_largest_trains_and_the_audit_gets_enough():
    parts, notes = cut(np.repeat(list("abc"), [3, 100, 90]))
    assert {name: len(part) for name, part in parts.items()} == {
        "test": 90,
        "held-out": 3,
        "training": 100,
    }
    assert "only 1 value of 'patient'" in notes["few-groups"]


@pytest.mark.parametrize("seed", range(5))
def test_a_rare_class_is_trained_on_and_is_in_every_part_if_it_can_be(seed):
    y = np.select([PATIENTS < 5, PATIENTS == 5], [1, 2])
    parts, notes = cut(PATIENTS, y, seed)
    assert [set(y[part]) for part in parts.values()] == [{0, 1}, {0, 1}, {0, 1, 2}]
    assert "lack 1 of the 3 classes" in notes["classes-not-held-out"]


@pytest.mark.parametrize("limit", [None, 70])
def test_a_run_divides_its_sample_by_the_column(limit):
    parts = prepared(arrays(PATIENTS), limit=limit).parts
    sides = parts.training, parts.validation, parts.test.positions
    names = [name for side in sides for name in set(PATIENTS[side])]
    assert len(names) == len(set(names))
    assert sum(map(len, sides)) == (limit or 120)


def test_a_large_group_is_sampled_for_the_checks_and_none_of_it_is_trained_on(monkeypatch):
    monkeypatch.setattr("sparring.commands.train.inputs._MOST_HELD_OUT", 10)
    parts = prepared(arrays(np.arange(120) // 40)).parts
    assert (len(parts.training), len(parts.validation), len(parts.test.positions)) == (40, 10, 40)


def test_splits_of_the_datas_own_are_checked(tmp_path):
    def run(val, test):
        for seed, (name, groups) in enumerate(
            {"train": PATIENTS, "val": val, "test": test}.items()
        ):
            np.savez(tmp_path / f"{name}.npz", **arrays(groups, seed=seed))
        found = prepared(tmp_path)
        return found.holdout.groups, dict(found.notes)

    assert run([40, 41], [50, 51]) == ({"training": 30}, {})
    for val in ([0, 41], [41, 50]):
        groups, notes = run(val, [50, 51])
        assert groups == {"training": 27, "held-out": 3}
        assert "shares 1 value of 'patient'" in notes["validation-not-used"]
    assert "The test images" in run([40, 41], [50, np.nan])[1]["groups-not-checked"]
    with pytest.raises(InputError, match=r"test data shares 2 values .* such as '7'"):
        run([40, 41], [7, 8, 50])


def test_data_without_the_column_is_said_to_be_unchecked():
    other = arrays([1, 2], seed=1)
    notes = dict(prepared(arrays(PATIENTS), val_data=(other["x"], other["y"])).notes)
    assert "The held-out images" in notes["groups-not-checked"]


@pytest.mark.parametrize(
    ("data", "changes", "message"),
    [
        (arrays(["", *"ab" * 10]), {}, "blank for 1 image, such as image 0"),
        (arrays(list("ab" * 10)), {}, "has 2 values, and --holdout-by needs 3"),
        (arrays(PATIENTS % 3, PATIENTS % 3), {}, "a class with no training images"),
        (arrays(PATIENTS), {"holdout_by": "site"}, "site"),
        (arrays(PATIENTS), {"val_data": arrays([3, 40], seed=1)}, "--val-data shares 1 value"),
        (arrays(PATIENTS), {"test_data": arrays(PATIENTS)}, "test data shares 30 values"),
        (arrays(PATIENTS), {"recipe": "locator", "area": 0.1}, "Drop --holdout-by"),
    ],
)
def test_what_cannot_be_kept_apart_is_refused(data, changes, message):
    with pytest.raises(InputError, match=message):
        prepared(data, **changes)


def test_it_is_reported_and_resumes_only_with_the_same_division(tmp_path):
    def train(groups=PATIENTS, **changes):
        return sparring.train(**keywords(arrays(groups), out=tmp_path, resume=True, **changes))

    def crash(title, done, total):
        assert (title, done) != ("Training", 3), "crash"

    def refuses_others():
        with pytest.raises(InputError, match=r"holdout_by \(it was patient\)"):
            train(holdout_by=None)
        with pytest.raises(InputError, match="has changed: data"):
            train(np.roll(PATIENTS, 2))

    with pytest.raises(AssertionError, match="crash"):
        train(checkpoint_every=2, progress=crash)
    refuses_others()
    report = train()
    refuses_others()
    assert (report.resumed_from_step, report.audit.samples) == (2, 12)
    assert train().holdout == report.holdout
    page = Path(tmp_path, "report.html").read_text()
    assert "each with all its images: 24 training, 3 held-out, 3 test." in page


def test_training_further_keeps_the_groups_apart_without_the_flag(tmp_path):
    data = arrays(PATIENTS)
    first = sparring.train(**keywords(data, model="cnn-small", size=8, steps=1, out=tmp_path))
    second = prepared(data, model=tmp_path, size=8, holdout_by=None)
    assert second.holdout == first.holdout
    del data["patient"]
    assert prepared(data, model=tmp_path, size=8, holdout_by=None).holdout is None


@pytest.mark.parametrize("changes", [{"seed": 1}, {"seed": 2, "limit": 100}])
def test_training_further_tests_on_no_group_that_was_trained_on(tmp_path, changes):
    data, network = arrays(PATIENTS), {"model": "cnn-small", "size": 8}
    learnt = set(PATIENTS[prepared(data, **network).parts.training])
    sparring.train(**keywords(data, **network, steps=1, out=tmp_path))
    parts = prepared(data, model=tmp_path, size=8, **changes).parts
    for positions in (parts.test.positions, parts.validation):
        assert len(positions) >= 4
        assert learnt.isdisjoint(PATIENTS[list(positions)])


def test_where_every_group_has_been_seen_the_parts_are_cut_as_usual():
    groups = Groups(open_source(arrays(PATIENTS)), range(120), "patient")
    assert groups.cut(["test", "held-out"], 12, 0, set(range(0, 120, 2))) == cut(PATIENTS)[0]


def test_a_lone_unseen_group_goes_to_the_test_part_and_none_is_warned_of():
    def divided(seen):
        groups = Groups(open_source(arrays(PATIENTS)), range(120), "patient")
        return groups.cut(["test", "held-out"], 12, 0, seen)["test"], dict(groups.notes)

    test, notes = divided(range(116))
    assert (test, "tested-on-training-data" in notes) == ([116, 117, 118, 119], False)
    assert "shares 3 values of 'patient'" in divided(range(120))[1]["tested-on-training-data"]


def test_a_group_that_was_learnt_beyond_this_runs_limit_is_not_tested_on(tmp_path):
    data, network = arrays(PATIENTS), {"model": "cnn-small", "size": 8, "limit": 30}
    learnt = set(PATIENTS[prepared(data, **network).parts.training])
    sparring.train(**keywords(data, **network, steps=1, out=tmp_path))
    for seed in (1, 2, 3):
        parts = prepared(data, model=tmp_path, size=8, limit=40, seed=seed).parts
        assert learnt.isdisjoint(PATIENTS[list(parts.test.positions)])
