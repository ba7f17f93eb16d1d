"""Telling which form the data has, and opening it."""

import os
import re
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from itertools import filterfalse
from pathlib import Path

from sparring.core.errors import InputError
from sparring.core.factories import call_factory, is_factory
from sparring.data import splits
from sparring.data.arrays.cifar import is_cifar, open_cifar, open_cifar_folder
from sparring.data.arrays.idx import IDX_IMAGES, open_idx
from sparring.data.arrays.label_names import names_labels
from sparring.data.arrays.npy import ARRAY_SUFFIXES
from sparring.data.arrays.numpy_files import open_array_file, open_array_folder
from sparring.data.arrays.smallnorb import SMALLNORB_IMAGES, open_smallnorb, refuse_other_mat
from sparring.data.boxes.coco import open_coco, open_coco_folder
from sparring.data.boxes.voc import open_voc
from sparring.data.boxes.yolo import open_yolo, open_yolo_folder
from sparring.data.boxes.yolo_config import YAML_SUFFIXES
from sparring.data.image_files import SUFFIXES, is_picture
from sparring.data.image_folders import FileSource, class_folders, holds_images, open_pictures
from sparring.data.labels.arrays import ARRAY_KINDS, guessed_kind
from sparring.data.labels.class_names import read_class_names
from sparring.data.labels.columns import listed
from sparring.data.labels.options import AS_GIVEN, LabelOptions
from sparring.data.labels.parsing import NoClassesError
from sparring.data.masks.folders import open_mask_folder
from sparring.data.paths import all_files, by_prefix, list_folder
from sparring.data.python_objects import open_object
from sparring.data.source import Source
from sparring.data.splits import Split, split_of
from sparring.data.tables import in_folders
from sparring.data.tables.manifest import open_manifest
from sparring.data.tables.parquet import open_parquet, open_parquet_folder
from sparring.data.text_files import TABLE_SUFFIXES

_NO_OPTIONS = LabelOptions()
_SAMPLE = "fashion-mnist"
_DEEPEST = 3  # folders around data with boxes, as in an unpacked archive's VOCdevkit/VOC2007
_FORMS = (
    "Give a folder of images or of class folders, a .csv, .npz or .parquet file, a folder of IDX, "
    f"CIFAR or smallNORB files, VOC, COCO or YOLO data, images/ beside masks/, "
    f"FILE.py:factory, or {_SAMPLE}."
)
_MENDS = {
    (".zip", ".tar", ".tgz", ".gz", ".bz2", ".xz", ".7z", ".rar"): "Unpack it first.",
    in_folders.SHEET_SUFFIXES: "Save the sheet as CSV.",
    (".pt", ".pth", ".pkl", ".pickle"): "Save it with numpy.savez(file, x=images, y=labels).",
    (".xml",): "Give the folder that holds the images and their XML files.",
    (".py",): "Name the function that returns the Dataset, as FILE.py:factory.",
}


@dataclass(frozen=True)
class _Request:
    split: Split
    options: LabelOptions
    classes: Sequence[str] = ()  # the training split's
    tables: Sequence[Path] = ()  # in the folders above, which may name this one's images

    @property
    def labelled(self) -> bool:
        return not self.options.no_labels


def open_source(
    data: object, *, split: Split = "test", options: LabelOptions = _NO_OPTIONS
) -> Source:
    """Open a path, a factory, 'fashion-mnist', arrays or a Dataset, reading few of its images.

    `split` chooses among the data's own splits, where it has any.
    """
    if isinstance(data, Source):
        return data.without_labels() if options.no_labels and data.labelled else data
    name = data if isinstance(data, str) and is_factory(data) and not _exists(data) else None
    if name is not None:
        _refuse_labels_file(name, options)
        data = call_factory(name)

    def open_as(kind: str | None) -> Source:
        source = _with_labels(data, name, split, options.replaced(kind=kind))
        source.reopen = None if options.no_labels else open_as
        return source

    return open_as(options.kind)


def _exists(data: str) -> bool:
    return os.path.exists(os.path.expanduser(data))  # noqa: PTH110, PTH111 - Path raises on bad names


def _with_labels(data: object, name: str | None, split: Split, options: LabelOptions) -> Source:
    try:
        source = _with_classes(data, name, split, options)
    except InputError as error:
        if options.kind != "any" or options.no_labels:
            raise
        # They are no classes. Should the task want those after all, `reopen` meets the error again.
        with suppress(InputError):
            source = _with_classes(data, name, split, options.replaced(kind="arrays"))
            if source.label_array:
                kind = guessed_kind(source)
                # Any column of classes with a fault in it, or with an unknown name, reads as flags.
                is_sure = kind != "flags" or isinstance(error, NoClassesError)
                return ARRAY_KINDS[kind if is_sure else "arrays"](source)
        raise error
    return ARRAY_KINDS[options.kind](source) if options.kind in ARRAY_KINDS else source


def _with_classes(data: object, name: str | None, split: Split, options: LabelOptions) -> Source:
    """Or with boxes, or whatever else the data's own form says that it has."""
    numbering, source = options.numbering, _open(data, name, _Request(split, options))
    columns = {"--image-column": options.image_column, "--label-column": options.label_column}
    for flag, column in columns.items():
        if column is not None and not source.has_columns:
            raise InputError(f"{flag} does not apply: {source.name} has no columns. Leave it out.")
    if not source.labelled and (options.label_column or options.labels) is not None:
        place = options.labels or f"a column '{options.label_column}'"
        raise InputError(f"{source.name} has no labels in {place}. Check it, or give --no-labels.")
    if options.no_labels:
        source = source.without_labels()
        source.notes = [note for note in source.notes if note[0] != "labels-not-used"]
    if numbering != AS_GIVEN and not source.labelled:
        raise InputError(f"{source.name} has no labels for --label-shift or --class-order to mend.")
    source.no_labels, source.numbering = options.no_labels, numbering
    return source


def _open(data: object, name: str | None, request: _Request) -> Source:
    if name or not isinstance(data, str | Path):
        _refuse_labels_file("the given data", request.options)
        return open_object(data, request.split, request.options, name)
    if str(data) == _SAMPLE and (isinstance(data, str) or not data.exists()):
        _refuse_labels_file(_SAMPLE, request.options)
        return _open_sample(request.split)
    try:
        if (labels := request.options.labels) is not None:
            if not _as_path(labels).is_file():
                raise InputError(f"--labels '{labels}' is not a file. Check the path.")
            options = request.options.replaced(labels=str(_as_path(labels)))
            request = replace(request, options=options)
        if data != "" and _as_path(data).exists():
            return _open_path(_as_path(data), request)
    except OSError as error:
        raise InputError(
            f"Cannot read {error.filename or data}: {error.strerror}. Check the path."
        ) from error
    raise InputError(f"The data '{data}' does not exist. {_FORMS}")


def _as_path(given: str | Path) -> Path:
    return Path(given).expanduser() if str(given).startswith("~/") else Path(given)


def _refuse_labels_file(name: object, options: LabelOptions) -> None:
    if options.labels is not None:
        raise InputError(
            f"--labels goes with a folder of images, an .npy or an .npz, and {name} is none of "
            "them. Leave it out."
        )


def _open_sample(split: Split) -> Source:
    folder = Path(__file__).with_name("fashion_mnist")
    file = folder / f"{'train' if split == 'train' else 't10k'}-images-idx3-ubyte.gz"
    source = open_idx(file, read_class_names(folder / "classes.txt").names)
    source.name = _SAMPLE
    if Path(_SAMPLE).exists():
        message = f"The bundled sample was used. For the folder of that name, give ./{_SAMPLE}."
        source.notes.append(("bundled-sample", message))
    return source


def _open_path(path: Path, request: _Request) -> Source:
    split, options, suffix = request.split, request.options, path.suffix.lower()
    if path.is_dir():
        return _open_folder(path, request)
    if suffix in ARRAY_SUFFIXES:
        return open_array_file(path, split, options)
    _refuse_labels_file(path, options)
    if suffix in TABLE_SUFFIXES:
        return open_manifest(path, split, options, request.classes)
    if suffix == ".json":
        return open_coco(path, options)
    if suffix in YAML_SUFFIXES:
        return open_yolo(path, split, options)
    if suffix == ".parquet":
        return open_parquet([path], split, options)
    if is_picture(path.name):
        return FileSource(str(path), path.parent, [path.name], None)
    if IDX_IMAGES.fullmatch(path.name):
        return open_idx(path, labelled=request.labelled)
    if is_cifar(path):
        return open_cifar([path], options)
    if SMALLNORB_IMAGES.fullmatch(path.name):
        return open_smallnorb(path, labelled=request.labelled)
    refuse_other_mat(path)
    mend = next((mend for suffixes, mend in _MENDS.items() if suffix in suffixes), _FORMS)
    raise InputError(f"{path} is not a form of data that can be read. {mend}")


def _open_folder(folder: Path, request: _Request) -> Source:
    split, options = request.split, request.options
    if options.labels is not None:
        return open_mask_folder(folder, split, options) or _open_with_labels_file(folder, request)
    folders, files = list_folder(folder)
    pattern = IDX_IMAGES if any(map(IDX_IMAGES.fullmatch, files)) else SMALLNORB_IMAGES
    if any(pattern.fullmatch(file) and (pattern is IDX_IMAGES or split_of(file)) for file in files):
        names = by_prefix(folder, pattern).values()
        return splits.open_split_file(folder, names, partial(_open_path, request=request), split)
    if any(is_cifar(folder / file) for file in files if not is_picture(file)):
        return open_cifar_folder(folder, split, options)
    try:
        if (source := _open_annotated(folder, split, options)) is not None:
            return source
    except InputError:
        if request.labelled:  # without the boxes, it is a folder of images like any other
            raise
    if source := _open_splits(folder, request):
        return source
    everything = all_files(folder)
    shards = [file for file in everything if file.lower().endswith(".parquet")]
    pictures = list(filter(is_picture, everything))
    # A dataset's card may come with a picture or two, and a folder of pictures with a table.
    if shards and (not pictures or any("-of-" in file and split_of(file) for file in shards)):
        return open_parquet_folder(folder, shards, split, options)
    arrays = [file for file in files if file.lower().endswith(ARRAY_SUFFIXES)]
    paired = any(map(names_labels, arrays)) and len(pictures) <= len(arrays)
    if (paired or not pictures) and (source := open_array_folder(folder, split, options)):
        return source
    if pictures:
        return _open_pictures(folder, everything, pictures, request)
    if len(folders) == 1 and len(everything) > len(files):
        # As in an unpacked archive, or torchvision's MNIST/raw.
        return _open_folder(folder / folders[0], request)
    if tables := [file for file in everything if file.lower().endswith((".csv", ".tsv", ".npz"))]:
        raise InputError(f"{folder} holds no images. Name a file, such as {folder / tables[0]}.")
    if len(folders) > 1 and len(everything) > len(files):
        raise InputError(f"{folder} holds no images. Name a folder in it: {listed(folders)}.")
    raise InputError(f"{folder} holds no images. {_FORMS}")


def _open_annotated(folder: Path, split: Split, options: LabelOptions) -> Source | None:
    """None for a folder with no boxes or masks. It looks only where the forms keep their files."""
    boxes = (lambda root, split, _: open_voc(root, split), open_coco_folder, open_yolo_folder)
    wants_masks = options.kind == "masks"  # VOC has both
    for _ in range(_DEEPEST + 1):
        for opener in (open_mask_folder, *boxes) if wants_masks else (*boxes, open_mask_folder):
            if (source := opener(folder, split, options)) is not None:
                return source
        folders, pictures = list_folder(folder, SUFFIXES)
        years = [name for name in folders if re.fullmatch(r"voc(devkit|[0-9]{4})", name.lower())]
        if len(years) > 1:
            raise InputError(f"{folder} holds {' and '.join(years)}. Give one of them as the data.")
        if not years and (pictures or len(folders) != 1):
            break
        folder /= (years or folders)[0]
    return None


def _open_with_labels_file(folder: Path, request: _Request) -> Source:
    pictures = list(filter(is_picture, all_files(folder)))
    is_table = str(request.options.labels).lower().endswith(TABLE_SUFFIXES)
    if pictures and is_table:
        return in_folders.open_given_table(folder, pictures, request.split, request.options)
    if arrays := list(filterfalse(names_labels, list_folder(folder, ARRAY_SUFFIXES)[1])):
        if any(map(split_of, arrays)):  # the file has one split's labels, and nothing says whose
            raise InputError(
                f"With --labels, name one file of images in {folder}: {listed(arrays)}."
            )
        if source := open_array_folder(folder, request.split, request.options):
            return source
    if not pictures:
        _refuse_labels_file(folder, request.options)
    raise InputError(
        f"--labels for the images of {folder} must be a .csv, .tsv or .txt table that names them."
    )


def _open_pictures(
    folder: Path, files: Sequence[str], pictures: Sequence[str], request: _Request
) -> Source:
    """Labels are the names of class folders, or else in a table."""
    inner = Counter(file.partition("/")[0] for file in pictures if "/" in file)
    flat = 2 * inner.total() < len(pictures)
    columns = request.options.image_column or request.options.label_column
    if not (flat or columns) and len(inner) > 1 and not any(map(holds_images, inner)):
        if request.labelled:
            in_folders.refuse_other_classes(folder, pictures, request.split)
        return open_pictures(folder, files, request.classes)
    tables = [*in_folders.tables_in(folder), *request.tables]
    is_lone = not flat and len(inner) == 1 and holds_images(min(inner))
    lone = folder / min(inner) if is_lone else None
    if lone and (source := _open_splits(lone, replace(request, tables=tables))):
        return source
    split, options, classes = request.split, request.options, request.classes
    if source := in_folders.open_by_tables(folder, pictures, tables, split, options, classes):
        return source
    if lone:
        source = _open_folder(lone, replace(request, tables=()))
    else:
        source = open_pictures(folder, files, classes)
    if request.labelled and not source.labelled:
        in_folders.refuse_unread_labels(folder, pictures)
    return source


def _open_splits(root: Path, request: _Request) -> Source | None:
    """The best of the folders and files that are the splits of `root`, if it is divided so."""
    folders, files = list_folder(root)
    paths = [root / name for name in folders if name.lower() in splits.SPLIT_NAMES]
    found = {path.name.lower() for path in paths}
    both = found & set(splits.TRAIN_NAMES) and found & set(splits.TEST_NAMES)
    if not both and not {name.lower() for name in class_folders(root)} <= found:
        return None  # 'train' beside 'car' is a class
    trained = [path for path in paths if path.name.lower() in splits.TRAIN_NAMES]
    # A test split that lacks a class must still number the others as the training split does.
    classes = class_folders(trained[0]) if trained else []
    classes = [] if all(map(holds_images, classes)) else classes
    if paths or not any(map(is_picture, files)):
        named = [root / name for name in files if name.lower().endswith((".csv", ".tsv", ".npz"))]
        paths += [path for path in named if path.stem.lower() in splits.SPLIT_NAMES]
    tables = [each for each in (*in_folders.tables_in(root), *request.tables) if each not in paths]
    names = [path.stem.lower() for path in paths]

    def open_part(path: Path) -> Source:
        name = path.stem.lower()
        own = [t for t in tables if splits.is_of_split(t.stem, name) or not split_of(t.stem)]
        # A split that is a file as well as a folder has its labels in that file.
        own = own if names.count(name) == 1 else []
        return _open_path(path, replace(request, classes=classes, tables=own))

    if not paths:
        return None
    parts = zip(names, paths, strict=True)
    return splits.open_split(parts, open_part, request.split, labelled=request.labelled)
