"""Which array holds the labels of which, among the files of a folder or the members of an .npz."""

from collections.abc import Callable, Iterable

from sparring.data.labels.columns import is_bookkeeping, unknown_labels, words_in
from sparring.data.splits import SPLIT_NAMES, is_of_split, split_of

_IMAGE_WORDS = {"x", "xs", "image", "images", "img", "imgs", "data", "inputs", "features"}
_LABEL_WORDS = {"y", "ys", "label", "labels", "lbl", "lbls", "target", "targets"}


def names_labels(name: str) -> bool:
    return bool(_words(name) & _LABEL_WORDS)


def names_images(name: str) -> bool:
    return bool(_words(name) & _IMAGE_WORDS) and not names_labels(name)


def find_labels(
    images: str, count: int, others: Iterable[str], shape_of: Callable[[str], tuple[int, ...]]
) -> tuple[list[str], bool]:
    """The arrays that may hold the labels of `count` images, and whether their names say so.

    The labels' name is the images' with a word such as 'y' for 'x': y_test for X_test. Failing
    that, it may say less (labels for fog), if the lengths agree.
    """
    own, split = _words(images) - _IMAGE_WORDS, split_of(images)
    rests = {
        name: _words(name) - _LABEL_WORDS - _IMAGE_WORDS
        for name in others
        if not split or not split_of(name) or is_of_split(name, split)
    }
    if twins := [name for name, rest in rests.items() if names_labels(name) and rest == own]:
        return twins, True
    fitting = [
        name
        for name in rests
        if not names_images(name) and not is_bookkeeping(name) and "clients" not in _words(name)
        if (shape := shape_of(name))[:1] == (count,) and len(shape) <= 2
    ]
    named = [name for name in fitting if names_labels(name) and rests[name] <= own]
    return named or fitting, bool(named)


def find_label_array(
    images: str,
    count: int,
    names: Iterable[str],
    shape_of: Callable[[str], tuple[int, ...]],
    source: object,
) -> str | None:
    """Among the arrays of an .npz or a dict. One that may hold labels is never passed over."""
    found, sure = find_labels(images, count, [name for name in names if name != images], shape_of)
    if len(found) > sure:
        raise unknown_labels(source, found)
    return found[0] if found else None


def _words(name: str) -> set[str]:
    """'xtest' and 'testy' are two words each."""
    words = set()
    for word in words_in(name):
        split = next((each for each in SPLIT_NAMES if word.strip("xy") == each != word), None)
        words |= {split, word.replace(split, "")} if split else {word}
    return words
