"""Which of the model's outputs each label means."""

import difflib
import re
from collections import defaultdict
from dataclasses import dataclass

import numpy as np

from sparring.core.errors import InputError, Note
from sparring.core.preprocessing import BACKGROUND, Classes
from sparring.data.labels.columns import listed
from sparring.data.labels.options import AS_GIVEN, Numbering
from sparring.data.labels.parsing import Labels, as_index, name_key, natural_key

_GIVE_NAMES = "list the model's classes in order, one a line, with --classes FILE"
LEVELS_MEND = (
    "List each value with its class, as '128,lung', in a classes.csv beside the masks' folder or "
    "in --labels FILE; or if their edges are blended, save them again by nearest neighbour."
)
_NO_LABEL = ("no finding", "none")
# In the order of their ids, as detectors number them.
_COCO_LIST = """
person, bicycle, car, motorcycle, airplane, bus, train, truck, boat, traffic light,
fire hydrant, stop sign, parking meter, bench, bird, cat, dog, horse, sheep, cow, elephant,
bear, zebra, giraffe, backpack, umbrella, handbag, tie, suitcase, frisbee, skis, snowboard,
sports ball, kite, baseball bat, baseball glove, skateboard, surfboard, tennis racket,
bottle, wine glass, cup, fork, knife, spoon, bowl, banana, apple, sandwich, orange,
broccoli, carrot, hot dog, pizza, donut, cake, chair, couch, potted plant, bed,
dining table, toilet, tv, laptop, mouse, remote, keyboard, cell phone, microwave, oven,
toaster, sink, refrigerator, book, clock, vase, scissors, teddy bear, hair drier, toothbrush
"""
COCO_NAMES = tuple(name.strip() for name in _COCO_LIST.split(","))
# Where Pascal VOC and COCO name the same thing differently.
_VOC_TO_COCO = {
    "aeroplane": "airplane",
    "diningtable": "dining table",
    "motorbike": "motorcycle",
    "pottedplant": "potted plant",
    "sofa": "couch",
    "tvmonitor": "tv",
}
_OTHER_NAME = _VOC_TO_COCO | {coco: voc for voc, coco in _VOC_TO_COCO.items()}


@dataclass(frozen=True)
class Match:
    outputs: dict[int, int]  # from a label's code to the model's class
    classes: Classes  # the model's, with the data's names where it has none
    notes: tuple[Note, ...] = ()


def match_labels(
    labels: Labels, classes: Classes, source: str, numbering: Numbering = AS_GIVEN
) -> Match:
    match = _matched(labels, classes, source, numbering)
    if classes.names[0] == BACKGROUND and labels.places is None and 0 in match.outputs.values():
        raise InputError(
            f"{source} has objects of class 0, which is the model's background. If the labels "
            f"count from 0, give --label-shift 1. Otherwise {_GIVE_NAMES}."
        )
    return match


def _matched(labels: Labels, classes: Classes, source: str, numbering: Numbering) -> Match:
    used: list[int] = np.unique(labels.codes).tolist()
    if not used:  # images with no boxes
        return Match({}, classes)
    if labels.places is not None and (match := _of_masks(labels, used, classes, source, numbering)):
        return match
    if labels.absent is not None:
        used = _columns_in_use(labels, classes, source)
    if numbering == AS_GIVEN:
        return _as_given(labels, used, classes, source)
    names = {code: labels.names[code] if labels.names else str(code) for code in used}
    indices = {code: n for code, name in names.items() if (n := as_index(name)) is not None}
    if numbering.order is None and len(indices) == len(used):
        numbers = indices
    elif numbering.order is None and labels.numbered:
        numbers = _own_numbers(labels, used, len(classes) - numbering.shift)
    else:
        count = len(classes) - numbering.shift
        every = labels.names
        if len(every) != count and len(indices) == len(used):  # some have no images
            names = {code: str(index) for code, index in indices.items()}
            every = tuple(map(str, range(count)))
        if len(every) != count or not set(names.values()) <= set(every):
            raise InputError(
                f"{source} does not have all {count} classes, so it cannot tell their order. "
                f"Instead {_GIVE_NAMES}."
            )
        ordered = sorted(every, key=natural_key if numbering.order == "natural" else None)
        place = {name: index for index, name in enumerate(ordered)}
        numbers = {code: place[name] for code, name in names.items()}
        if not (classes.named or numbering.shift):
            classes = Classes(tuple(ordered))
    return _by_index({code: n + numbering.shift for code, n in numbers.items()}, classes, source)


def _of_masks(
    labels: Labels, used: list[int], classes: Classes, source: str, numbering: Numbering
) -> Match | None:
    """Refuse a value with no class. A shift leaves those that fall below 0 with none, as -1."""
    shift, top, names = numbering.shift, max(used), labels.names
    if numbering.order is not None:
        raise InputError(f"--class-order does not apply: the masks of {source} are numbered.")
    if labels.width == 2 < len(classes):
        raise InputError(
            f"The masks of {source} have two values, but the model has {len(classes)} classes. "
            "Store classes in them or, if 255 marks pixels with none, give --ignore-index 255."
        )
    count, owner = (len(names), "data") if names and not shift else (len(classes), "model")
    if top + shift >= count:
        mend = f"If it marks pixels with no class, give --ignore-index {top}."
        if top == count:
            mend += " If 0 does, and the classes count from 1, give --label-shift -1."
            mend += " If 0 is the background, list it first in the table." * (owner == "data")
        elif top > 4 * count + 30:
            mend += f" Are these grey levels? {LEVELS_MEND}"
        elif count == 19 and top < 34:
            mend += " If these are Cityscapes' ids, end the masks' names in _labelIds.png."
        raise InputError(
            f"{(labels.places or {}).get(top, source)} has the value {top}, but the {owner}'s "
            f"{count} classes run from 0 to {count - 1}. {mend}"
        )
    if not shift:
        return None
    if not classes.named and len(names) in (count, count - shift):
        classes = Classes(names[-count:]) if len(names) >= count else classes
    return Match({code: max(code + shift, -1) for code in used}, classes)


def _columns_in_use(labels: Labels, classes: Classes, source: str) -> list[int]:
    count = len(labels.codes)
    if labels.width and count != len(classes) and not (labels.names and classes.named):
        named = f" ({listed(labels.names, 5)}; choose with --label-column)" * bool(labels.names)
        raise InputError(
            f"{source} has {count:,} labels for each image{named}, but the model returns "
            f"{len(classes):,}. Check that they belong together."
        )
    # A word for having no label is a label only where the model has an output for it.
    blank = [code for code, name in enumerate(labels.names) if name_key(name) in _NO_LABEL]
    lookup = _NameLookup(classes)
    is_spare = count != len(classes) or classes.named
    spare = [code for code in blank if is_spare and not lookup.find(labels.names[code])]
    return [code for code in range(count) if code not in spare or count == 1]


def _as_given(labels: Labels, used: list[int], classes: Classes, source: str) -> Match:
    if not labels.names:
        return _by_index({code: code for code in used}, classes, source)
    numbers = {code: n for code in used if (n := as_index(labels.names[code])) is not None}
    if not (classes.named or numbers) and (match := _by_convention(labels, used, classes, source)):
        return match
    # Where the model's own names are numbers, a number is a name.
    numeric_names = classes.named and all(as_index(name) is not None for name in classes.names)
    # A nameless model with the data's count of classes was most likely trained on its numbers.
    own_order = labels.numbered and not classes.named and len(labels.names) == len(classes)
    if len(numbers) == len(used) and not numeric_names and not own_order:
        return _by_index(numbers, classes, source)
    if classes.named:
        return _by_name(labels, used, classes, source, indices_allowed=not numeric_names)
    if not labels.numbered:
        return _in_sorted_order(labels, used, classes, source)
    # The data numbers its classes and the model names none, so the numbers stand.
    outputs = _by_index(_own_numbers(labels, used, len(classes)), classes, source).outputs
    if own_order:
        return Match(outputs, Classes(labels.names))
    message = (
        f"The data has {len(labels.names)} classes and the model {len(classes)}, with no names. "
        f"The data's numbers were taken as the model's. To match by name, {_GIVE_NAMES}."
    )
    return Match(outputs, classes, (("assumed-class-order", message),))


def _by_convention(labels: Labels, used: list[int], classes: Classes, source: str) -> Match | None:
    """For a model with no names: one with a class for the background, or with COCO's 80."""
    if classes.names[0] == BACKGROUND and len(labels.names) == len(classes) - 1:
        rest = _as_given(labels, used, Classes.numbered(len(labels.names)), source)
        outputs = {code: output + 1 for code, output in rest.outputs.items()}
        return Match(outputs, Classes((BACKGROUND, *rest.classes.names)), rest.notes)
    if len(classes) != len(COCO_NAMES) or len(labels.names) == len(classes):
        return None
    coco = Classes(COCO_NAMES)
    if not all(map(_NameLookup(coco).find, (labels.names[code] for code in used))):
        return None
    message = (
        "The model has 80 classes and no names, and the data's are among COCO's 80, so it was "
        f"taken to have those, in their usual order. If that is wrong, {_GIVE_NAMES}."
    )
    outputs = _by_name(labels, used, coco, source, indices_allowed=False).outputs
    return Match(outputs, coco, (("assumed-class-order", message),))


def find_class(given: int | str, classes: Classes, flag: str) -> int:
    """The one class that a name, a synonym or an index means."""
    text = str(given)
    found = _NameLookup(classes).find(text) if isinstance(given, str) else set()
    if not found and (index := as_index(text)) is not None and 0 <= index < len(classes):
        return index
    if len(found) == 1:
        return found.pop()
    if found:
        options = " or ".join(f"{i} ({classes.names[i]})" for i in sorted(found)[:4])
        raise InputError(f"{flag} '{text}' could be {options}. Use the index.")
    known = {name_key(name): name for name in classes.names}
    close = difflib.get_close_matches(name_key(text), known, n=1) if classes.named else []
    mend = (
        f"Did you mean '{known[close[0]]}'?" if close else f"Use an index up to {len(classes) - 1}."
    )
    raise InputError(f"{flag} '{text}' is not one of the model's classes. {mend}")


def _by_index(outputs: dict[int, int], classes: Classes, source: str) -> Match:
    low, high = min(outputs.values()), max(outputs.values())
    if low < 0 or high >= len(classes):
        mend = "Check that the model and the data belong together."
        if low < 0:
            mend = "Check --label-shift."
        elif low >= 1 and high == len(classes):
            mend = "If the labels count from 1, give --label-shift -1."
        raise InputError(
            f"{source} has the label {low if low < 0 else high}, but the model's {len(classes)} "
            f"classes run from 0 to {len(classes) - 1}. {mend}"
        )
    return Match(outputs, classes)


def _own_numbers(labels: Labels, used: list[int], count: int) -> dict[int, int]:
    # COCO's ids have gaps. A model with room for them has outputs there too; any other has none.
    by_id = len(labels.names) != count and 0 <= max(labels.ids, default=-1) < count
    return {code: labels.ids[code] if by_id else code for code in used}


def _in_sorted_order(labels: Labels, used: list[int], classes: Classes, source: str) -> Match:
    """Neither side links names to numbers, so assume the order of torchvision's ImageFolder."""
    present = [labels.names[code] for code in used]
    names = sorted(present if len(present) == len(classes) else labels.names)
    if len(names) != len(classes):
        raise InputError(
            f"{source} has {len(present)} named classes ({listed(present, 5)}), but the model has "
            f"{len(classes)} outputs and no names for them. To match them, {_GIVE_NAMES}."
        )
    place = {name: index for index, name in enumerate(names)}
    message = (
        "The model has no class names, so the data's were numbered in sorted order, as "
        f"torchvision's ImageFolder does: {listed(names, 5)}. If that is wrong, {_GIVE_NAMES}."
    )
    outputs = {code: place[labels.names[code]] for code in used}
    return Match(outputs, Classes(tuple(names)), (("assumed-class-order", message),))


def _by_name(
    labels: Labels, used: list[int], classes: Classes, source: str, *, indices_allowed: bool
) -> Match:
    lookup = _NameLookup(classes)
    found = {code: lookup.find(labels.names[code]) for code in used}
    own_order = labels.numbered and len(labels.names) == len(classes)
    if own_order and all(code in found[code] for code in used if found[code]):
        # No name contradicts the data's numbers, so they settle what names leave open.
        unknown = [labels.names[code] for code in used if not found[code]]
        message = (
            f"The model has no class named {listed(unknown, 5)}, but as many classes as the data. "
            "The data's numbers were taken as the model's."
        )
        notes = (("assumed-class-order", message),) if unknown else ()
        return Match({code: code for code in used}, classes, notes)
    for code, candidates in found.items():
        name = labels.names[code]
        if not candidates and indices_allowed and (index := as_index(name)) is not None:
            candidates.add(index)
        if len(candidates) > 1:
            options = " or ".join(f"{i} ({classes.names[i]})" for i in sorted(candidates)[:4])
            raise InputError(
                f"The label '{name}' in {source} could be the model's class {options}. "
                "Use the index or the WordNet id."
            )
    if unknown := [labels.names[code] for code in used if not found[code]]:
        close = difflib.get_close_matches(unknown[0], classes.names, n=1)
        hint = f"Did you mean '{close[0]}'?" if close else f"It has {listed(classes.names, 5)}."
        raise InputError(
            f"The model has no class named {listed(unknown, 5)}, as in {source}. {hint} "
            f"Rename the label, or {_GIVE_NAMES}."
        )
    return _by_index({code: min(found[code]) for code in used}, classes, source)


class _NameLookup:
    """Finds classes by exact name, then by name in any spelling, then by synonym."""

    def __init__(self, classes: Classes) -> None:
        self._exact: dict[str, set[int]] = defaultdict(set)
        self._names: dict[str, set[int]] = defaultdict(set)
        self._synonyms: dict[str, set[int]] = defaultdict(set)
        for index, name in enumerate(classes.names):
            self._exact[name].add(index)
            self._names[_key(name)].add(index)
            for alias in (name, *(classes.aliases[index] if classes.aliases else ())):
                for synonym in (alias, *alias.split(",")):
                    self._synonyms[_key(synonym)].add(index)

    def find(self, label: str) -> set[int]:
        key = _key(label)
        if found := self._exact.get(label) or self._names.get(key) or self._synonyms.get(key):
            return set(found)
        if found := self._names.get(_OTHER_NAME.get(key, key)):
            return set(found)
        if wordnet_id := re.match(r"n[0-9]{8}\b", key):  # as in 'n02085620-Chihuahua'
            return set(self._synonyms.get(wordnet_id[0], ()))
        # As in 'tench, Tinca tinca': the class that has every one of the synonyms.
        return set.intersection(*(self._synonyms.get(_key(s), set()) for s in label.split(",")))


def _key(name: str) -> str:
    index = as_index(name)
    return name_key(name) if index is None else str(index)
