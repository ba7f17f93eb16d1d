"""Pascal VOC: an XML file for each picture, and lists that name the splits."""

from collections.abc import Sequence
from pathlib import Path, PurePosixPath
from xml.etree import ElementTree

from sparring.core.dense import DIFFICULT
from sparring.core.errors import InputError, first_line
from sparring.data.boxes.annotations import Drawing, as_rows, open_drawings, stated_size
from sparring.data.boxes.folders import Part, find_parts, subfolder
from sparring.data.image_files import is_picture
from sparring.data.labels.parsing import Labels, as_number, is_true, labels_from_cells
from sparring.data.limits import check_boxes
from sparring.data.paths import folded, list_folder
from sparring.data.source import Source
from sparring.data.splits import SPLIT_NAMES, Split, open_split
from sparring.data.text_files import contains, read_lines, read_small_text

_EDGES = ("xmin", "ymin", "xmax", "ymax")

_Object = tuple[str, list[float], bool]  # the class, the corners, and whether difficult


def open_voc(root: Path, split: Split) -> Source | None:
    parts = find_parts(root, ".xml", lambda file: contains(file, "<annotation", "<bndbox"))
    if not parts:
        return None
    # Only all the files together name the classes, which every split must number alike.
    files = {file: _read(root / file) for part in parts for file in part.pairs.values() if file}
    spellings = sorted({name for objects, _ in files.values() for name, _, _ in objects})
    labels = labels_from_cells(spellings)
    codes = dict(zip(spellings, labels.codes.tolist(), strict=True))
    if parts[0].split is None:
        parts = listed_parts(root, parts[0], "main") or parts

    def open_part(part: Part) -> Source:
        drawings = []
        for picture, file in part.pairs.items():
            objects, stated = files[file] if file else ([], None)
            rows = [[*box, codes[name], DIFFICULT * hard] for name, box, hard in objects]
            drawings.append(Drawing(picture, f"'{file or picture}'", as_rows(rows), stated))
        return open_drawings(str(root), root, drawings, part.faults(), Labels(names=labels.names))

    return open_split(((part.split, part) for part in parts), open_part, split)


def listed_parts(root: Path, whole: Part, kind: str) -> list[Part]:
    """The splits that ImageSets lists, in its folder `kind`."""
    sets = subfolder(root, ("imagesets",))
    folder = sets and (subfolder(sets, (kind,)) or sets)
    lists = {file.lower(): folder / file for file in list_folder(folder)[1]} if folder else {}
    start = PurePosixPath(next(iter(whole.pairs))).parts[:-1][:1]
    by_id = {_id(picture.split("/", len(start))[-1]): picture for picture in whole.pairs}
    by_id = {_id(picture.rpartition("/")[2]): picture for picture in whole.pairs} | by_id
    parts = {}
    for split in (*SPLIT_NAMES, "trainval"):
        if (file := lists.get(f"{split}.txt")) is not None:
            listed = [_find(line, by_id, start) for _, line in read_lines(file)]
            if listed:
                parts[split] = {picture: whole.pairs.get(picture) for picture in listed}
    if not parts and (empty := lists.get("test.txt") or lists.get("train.txt")):
        raise InputError(f"{empty} lists no images. Write an image's name on each line.")
    # Without a labelled test list, val is what a model is tested on, so it is not trained on.
    both = parts.pop("trainval", None)
    if both and ("train" not in parts or any(parts.get("test", {}).values())):
        parts["train"] = both
    return [Part(split, pairs) for split, pairs in parts.items()]


def _id(file: str) -> str:
    return folded(file.rpartition(".")[0] if is_picture(file) else file)


def _find(line: str, by_id: dict[str, str], start: Sequence[str]) -> str:
    """The picture that a list's line means, or else the name under which it is missed."""
    line = line.replace("\\", "/")
    for text in (line, line.rpartition("/")[2], *line.split()[:1]):
        if picture := by_id.get(_id(text.removesuffix(".xml"))):
            return picture
    return "/".join([*start, line if is_picture(line) else f"{line}.jpg"])


def _read(file: Path) -> tuple[list[_Object], tuple[float, float] | None]:
    """The objects, and the stated height and width."""
    text = read_small_text(file).strip()
    if "<!ENTITY" in text:  # which can unfold to any size
        raise InputError(f"{file} declares XML entities, which are not read. Take them out.")
    try:
        top = ElementTree.fromstring(text or "<annotation/>")
    except (ElementTree.ParseError, ValueError) as error:
        raise InputError(f"{file} is not valid XML ({first_line(error)}). Mend it.") from error
    for element in top.iter():
        element.tag = element.tag.rpartition("}")[2].lower()
    if top.tag != "annotation":
        raise InputError(f"{file} is not Pascal VOC, which starts with <annotation>. Move it away.")
    # An object's parts, such as a person's hands, lie deeper and are not objects.
    elements = top.findall("object")
    check_boxes(len(elements), str(file))
    objects = [_object(element, number, file) for number, element in enumerate(elements, 1)]
    return objects, stated_size(top.findtext("size/height"), top.findtext("size/width"))


def _object(element: ElementTree.Element, number: int, file: Path) -> _Object:
    name = element.findtext("name", "").strip()
    if not name:
        raise InputError(f"Object {number} of {file} has no <name>. Give it its class.")
    corners = []
    for edge in _EDGES:
        text = element.findtext(f"bndbox/{edge}")
        if (value := as_number(text)) is None:
            found = f"no <{edge}>" if text is None else f"the <{edge}> {text[:40]!r}"
            raise InputError(f"Object {number} of {file} has {found}. Give a number of pixels.")
        corners.append(value)
    # VOC counts pixels from 1 and includes both ends. A click, with equal ends, stays without area.
    for axis in (0, 1):
        if corners[axis] != corners[axis + 2]:
            low = min(axis, axis + 2, key=corners.__getitem__)
            corners[low] -= min(max(corners[low], 0), 1)
    return name, corners, is_true(element.findtext("difficult"))
