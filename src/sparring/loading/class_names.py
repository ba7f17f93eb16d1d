"""Class names from a model's own labels, with ImageNet's synonyms and WordNet ids."""

import re
from collections import Counter
from collections.abc import Sequence

from sparring.core.errors import InputError, import_extra
from sparring.core.preprocessing import Classes


def classes_from(labels: Sequence[str]) -> Classes:
    """Classes named by `labels`. Placeholders are no names, and ImageNet's are recognised."""
    if all(re.fullmatch(f"(LABEL_)?{index}", label) for index, label in enumerate(labels)):
        return Classes.numbered(len(labels))
    if len(labels) == 1:  # one logit: the label names the positive class
        return Classes((f"not {labels[0]}", labels[0]))
    if len(labels) != 1000:
        return Classes(tuple(labels))
    try:
        imagenet = imagenet_classes("imagenet-1k")
    except InputError:  # timm holds the table; without it the labels are all that is known
        return Classes(tuple(labels), tuple(tuple(label.split(", ")) for label in labels))
    pairs = list(zip(labels, imagenet.aliases, strict=True))
    if sum(label in aliases for label, aliases in pairs) < 900:  # libraries reword a few
        return Classes(tuple(labels))
    merged = tuple(tuple(dict.fromkeys((*aliases, label))) for label, aliases in pairs)
    return Classes(imagenet.names, merged)


def imagenet_classes(subset: str) -> Classes:
    data = import_extra("timm.data", extra="timm", needed_for="Naming ImageNet's classes")
    info = data.ImageNetInfo(subset)
    ids, descriptions = info.label_names(), info.label_descriptions()
    synonyms = [[word.strip() for word in text.split(",")] for text in descriptions]
    uses = Counter(words[0] for words in synonyms)  # "crane" is a bird and a machine
    names = tuple(
        words[0] if uses[words[0]] == 1 else f"{words[0]} ({wordnet_id})"
        for wordnet_id, words in zip(ids, synonyms, strict=True)
    )
    aliases = tuple(
        tuple(dict.fromkeys((wordnet_id, *words, text)))
        for wordnet_id, words, text in zip(ids, synonyms, descriptions, strict=True)
    )
    return Classes(names, aliases)
