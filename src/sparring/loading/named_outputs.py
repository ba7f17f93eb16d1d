"""Which of a file's or an endpoint's outputs holds the scores."""

from collections.abc import Mapping, Sequence

_WORDS = ("logit", "score", "prob", "softmax", "pred")
_WEAK_WORDS = ("conf", "class")


def likeliest_scores(shapes: Mapping[str, Sequence[object]]) -> list[str]:
    """By shape, and then by name. Several where those do not tell. Shapes start with the batch."""
    if exact := [name for name in shapes if name.lower() == "logits"]:
        return exact[:1]
    long = {name: sum(n != 1 for n in shape[1:]) for name, shape in shapes.items()}
    names = [name for name in shapes if long[name] <= 1]
    # YOLO's maps come after its candidates.
    names = names or [name for name in shapes if len(shapes[name]) == 3] or list(shapes)
    # A score for each class says more than the winner's score beside it.
    wide = [name for name in names if long[name]]
    for among, words in ((wide, _WORDS), (names, _WORDS + _WEAK_WORDS)):
        for word in words:
            if named := [name for name in among if word in name.lower()]:
                return [min(named, key=len)]  # `logit` rather than `aux_logit`
    return names
