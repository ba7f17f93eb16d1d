"""Class names from a model's own labels, with ImageNet's synonyms and WordNet ids."""

import ast
import json
import re
from collections import Counter
from collections.abc import Mapping, Sequence
from contextlib import suppress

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


def literal(text: object) -> object:
    """The list or table that metadata holds as JSON or as Python prints it. Other values stay."""
    if isinstance(text, str) and text.strip()[:1] in "[{(":
        for read in (json.loads, ast.literal_eval):
            with suppress(ValueError, TypeError, SyntaxError, RecursionError, MemoryError):
                return read(text.strip())
    return text


def names_in(stated: object, *, starts: Sequence[int] = (0,)) -> list[str]:
    """From separated text, a list, or a table between indices and names. Or a `ValueError`."""
    names = literal(stated)
    if isinstance(names, str) and not names.strip().startswith(("[", "{", "(")):
        parts = names.strip().split("\n") if "\n" in names.strip() else re.split("[,;]", names)
        names = [part.strip() for part in parts[: -1 if not parts[-1].strip() else None]]
    if isinstance(names, Mapping):
        by_index = all(str(key).isdecimal() for key in names)
        pairs = [(key, item) if by_index else (item, key) for key, item in names.items()]
        pairs = sorted(((int(str(at)), name) for at, name in pairs), key=lambda pair: pair[0])
        if not any(all(at == n for n, (at, _) in enumerate(pairs, start)) for start in starts):
            raise ValueError("the classes are not numbered in turn")
        names = [name for _, name in pairs]
    if not (isinstance(names, list | tuple) and all(type(name) in (str, int) for name in names)):
        raise ValueError("it is no list of names")
    return [str(name) for name in names]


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
