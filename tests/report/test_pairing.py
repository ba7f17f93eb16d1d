from dataclasses import replace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from sparring.commands.compare.pairing import compare_reports
from sparring.core.errors import InputError
from sparring.report.intervals import paired_interval
from sparring.report.schema import Finding


def changes(comparison):
    return [(item.run, item.eps, item.gained, item.lost) for item in comparison.differences]


def codes(comparison):
    return [warning.code for warning in comparison.warnings]


def test_counts_gained_and_lost_at_each_shared_eps(make_audit):
    comparison = compare_reports(
        {
            "old": make_audit({0.1: "rrrbm", 0.2: "rrbbm", 0.3: "bbbbm"}),
            "new": make_audit({0.1: "mrcrr", 0.2: "mbbbb"}),
        }
    )
    assert comparison.eps == [0.1, 0.2]
    assert changes(comparison) == [("new", None, 1, 1), ("new", 0.1, 2, 1), ("new", 0.2, 0, 2)]
    assert comparison.differences[2].interval == paired_interval(0, 2, 5)
    assert [(run.clean, run.robust) for run in comparison.runs] == [(4, [3, 2]), (4, [4, 0])]
    assert comparison.worst_drop() == 0.4
    assert comparison.rows[2].statuses == ("robust", "certified")
    assert codes(comparison) == []


def test_worst_drop_is_over_all_later_runs_and_counts_clean_accuracy(make_audit):
    letters = {"base": "rrbb", "less clean": "rrmm", "better": "rrrb", "worse": "rbbb"}
    runs = {name: make_audit({0.1: verdicts}) for name, verdicts in letters.items()}
    assert compare_reports(runs).worst_drop() == 0.5
    del runs["less clean"]
    assert compare_reports(runs).worst_drop() == 0.25
    del runs["worse"]
    assert compare_reports(runs).worst_drop() == 0


@given(st.text("rbm", min_size=1, max_size=12), st.randoms(use_true_random=False))
def test_the_order_of_the_images_changes_nothing(make_audit, letters, random):
    order = random.sample(range(len(letters)), len(letters))
    shuffled = make_audit(
        {0.1: "".join(letters[at] for at in order)}, digests=[f"d{at}" for at in order]
    )
    comparison = compare_reports({"a": make_audit({0.1: letters}), "b": shuffled})
    assert changes(comparison) == [("b", None, 0, 0), ("b", 0.1, 0, 0)]


def test_copies_pair_by_occurrence_and_only_common_images_count(make_audit):
    first = make_audit({0.1: "rbrr"}, digests="xxxy", names=["cat"])
    second = make_audit({0.1: "bbr"}, digests="zxx", names=["cat"])
    comparison = compare_reports({"a": first, "b": second})
    assert [row.statuses for row in comparison.rows] == [("robust", "broken"), ("broken", "robust")]
    assert (comparison.samples, comparison.runs[0].samples) == (2, 4)
    assert codes(comparison) == ["different-images"]


def test_an_eps_typed_as_a_decimal_is_the_same_eps(make_audit):
    runs = {"a": make_audit({8 / 255: "rb"}), "b": make_audit({0.03137255: "rr"})}
    assert changes(compare_reports(runs))[1] == ("b", 8 / 255, 1, 0)


def test_inconclusive_images_count_as_lost_and_are_flagged(make_audit):
    comparison = compare_reports({"a": make_audit({0.1: "rr"}), "b": make_audit({0.1: "ri"})})
    assert comparison.worst_drop() == 0.5
    assert codes(comparison) == ["inconclusive"]
    assert comparison.headline().startswith("This comparison is incomplete")


@pytest.mark.parametrize(("baseline", "later"), [("ii", "bb"), ("ii", "ii"), ("ri", "ib")])
def test_inconclusive_images_never_hide_a_drop(make_audit, baseline, later):
    runs = {"a": make_audit({0.1: baseline}), "b": make_audit({0.1: later})}
    assert compare_reports(runs).worst_drop() == 1


@pytest.mark.parametrize(
    ("options", "mend"),
    [
        ({"warnings": [Finding(code="cut-short", message="Late.")]}, "--resume"),
        ({"settings": {"target": 0}}, "--target"),
        ({"settings": {"effort": "quick"}}, "--effort"),
        ({"data": {"labelled": False}}, "labels"),
        ({"verdicts": {0.0: "rr", 0.2: "rb"}}, "--eps"),
    ],
)
def test_unlike_runs_have_no_drop_to_gate_on(make_audit, options, mend):
    usual = {"verdicts": {0.0: "rr", 0.1: "rb"}}
    runs = [make_audit(**usual), make_audit(**usual | options)]
    for order in (runs, runs[::-1]):
        comparison = compare_reports(dict(zip("ab", order, strict=True)))
        with pytest.raises(InputError, match=mend):
            comparison.worst_drop()


def test_an_image_with_no_finite_output_is_not_clean(make_audit):
    rows = make_audit({0.1: "ri"}).rows
    spoilt = make_audit({0.1: "ri"}, clean=1, rows=[rows[0], replace(rows[1], prediction=None)])
    comparison = compare_reports({"a": make_audit({0.1: "rr"}), "b": spoilt})
    assert [run.clean for run in comparison.runs] == [2, 1]
    assert changes(comparison)[0] == ("b", None, 0, 1)


@pytest.mark.parametrize(
    ("options", "code"),
    [
        ({"settings": {"effort": "quick"}}, "different-efforts"),
        ({"settings": {"target": 0}}, "different-targets"),
        ({"names": "abc"}, "different-labels"),
        ({"data": {"labelled": False}}, "different-labels"),
        ({"warnings": [Finding(code="masked-gradients", message="Flat.")]}, "masked-gradients"),
    ],
)
def test_what_makes_runs_unlike_is_a_warning(make_audit, options, code):
    assert codes(compare_reports({"a": make_audit(), "b": make_audit(**options)})) == [code]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"settings": {"norm": "l2"}}, r"different norms \(a: Linf; b: L2\)"),
        ({"verdicts": {0.1: "r"}}, r"share no eps \(a: 4/255, 8/255; b: 0.1\)"),
        ({"digests": "abcdefghij"}, "no image in common"),
        ({"rows": []}, "no image digests"),
    ],
)
def test_runs_that_cannot_be_paired_are_refused(make_audit, options, message):
    with pytest.raises(InputError, match=message):
        compare_reports({"a": make_audit(), "b": make_audit(**options)})


def test_only_two_or_more_audits_compare(make_audit):
    with pytest.raises(InputError, match="two runs or more"):
        compare_reports({"a": make_audit()})
    comparison = compare_reports({"a": make_audit(), "b": make_audit()})
    with pytest.raises(InputError, match="c is not an audit"):
        compare_reports({"a": make_audit(), "c": comparison})
