import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from sparring.core.errors import InputError
from sparring.core.preprocessing import Classes
from sparring.data.labels.parsing import Labels, labels_from_cells, labels_from_text
from sparring.data.labels.to_classes import match_labels

MODEL = Classes(
    ("tench", "sea lion", "crane", "crane", "Cardigan", "cardigan"),
    (("n01440764", "Tinca tinca"), ("n02077923",), ("n02012849",), ("n03126707",), (), ()),
)


def outputs(labels, classes):
    match = match_labels(labels, classes, "data")
    return [match.outputs[code] for code in labels.codes], [code for code, _ in match.notes]


@pytest.mark.parametrize(
    ("name", "index"),
    [
        ("Sea_Lion", 1),
        ("sea-lion", 1),
        ("n03126707", 3),
        ("n02077923-seal", 1),
        ("tinca tinca", 0),
        ("tench, Tinca tinca", 0),
        ("Cardigan", 4),
        ("cardigan", 5),
        ("004", 4),
        ("4.0", 4),
        ("4.000000e+00", 4),
    ],
)
def test_a_class_is_found_by_name_synonym_id_or_index(name, index):
    assert outputs(labels_from_text([name]), MODEL) == ([index], [])


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("crane", r"could be the model's class 2 \(crane\) or 3"),
        ("sea loin", "no class named 'sea loin'.*Did you mean 'sea lion'"),
        ("6", "label 6.*0 to 5.*count from 1"),
        ("-1", "no class named '-1'"),
    ],
)
def test_unclear_labels_are_named(name, message):
    with pytest.raises(InputError, match=message):
        outputs(labels_from_text([name]), MODEL)


@given(st.lists(st.integers(0, 29), min_size=1))
def test_any_subset_of_classes_keeps_the_models_indices(chosen):
    named = Classes(tuple(f"class {index}" for index in range(30)))
    assert outputs(labels_from_text([f"Class_{i}" for i in chosen]), named)[0] == chosen
    assert outputs(labels_from_text([str(i) for i in chosen]), Classes.numbered(30))[0] == chosen


def test_a_nameless_model_gets_image_folders_order_and_a_note():
    labels = labels_from_text(["c2", "c10", "Zebra"])
    assert outputs(labels, Classes.numbered(3)) == ([2, 1, 0], ["assumed-class-order"])
    assert match_labels(labels, Classes.numbered(3), "").classes.names == ("Zebra", "c10", "c2")
    with pytest.raises(InputError, match=r"3 named classes.*10 outputs.*--classes"):
        outputs(labels, Classes.numbered(10))


def test_numbers_are_names_where_the_models_names_are_numbers():
    assert outputs(labels_from_text(["1", "3"]), Classes(("1", "2", "3")))[0] == [0, 2]
    with pytest.raises(InputError, match="no class named '0'"):
        outputs(labels_from_text(["0", "1"]), Classes(("1", "2", "3")))


def test_data_that_numbers_its_own_classes():
    labels = Labels(np.array([0, 1]), ("dog", "cat"))
    assumed = ["assumed-class-order"]
    assert outputs(labels, Classes.numbered(2)) == ([0, 1], [])
    assert outputs(labels, Classes.numbered(3)) == ([0, 1], assumed)
    assert outputs(labels, Classes(("cat", "dog"))) == ([1, 0], [])
    assert outputs(labels, Classes(("hound", "cat"))) == ([0, 1], assumed)
    with pytest.raises(InputError, match="no class named 'dog'"):
        outputs(labels, Classes(("cat", "hound")))
    assert outputs(Labels(np.array([3, 2]), MODEL.names), MODEL) == ([3, 2], [])


def test_typed_spellings_merge_but_letters_keep_their_case():
    assert labels_from_cells(["sea lion", "Sea_lion", "a", "A"]).codes.tolist() == [2, 2, 1, 0]
