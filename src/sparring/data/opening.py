"""Telling which form the data has, and opening it."""

from collections.abc import Callable, Mapping, Sequence, Sized
from functools import partial
from pathlib import Path

import numpy as np
from torch import Tensor, nn
from torch.utils.data import DataLoader, Dataset, IterableDataset

from sparring.core.errors import InputError
from sparring.core.factories import call_factory, is_factory
from sparring.data.annotations.coco import open_coco
from sparring.data.annotations.finding import open_boxes
from sparring.data.annotations.yolo import open_yolo
from sparring.data.annotations.yolo_config import YAML_SUFFIXES
from sparring.data.arrays import open_arrays
from sparring.data.cifar import is_cifar, open_cifar, open_cifar_folder, refuse_pickled_cifar
from sparring.data.class_names import read_class_names
from sparring.data.datasets import DatasetSource
from sparring.data.folders import FileSource, all_files, class_folders, list_folder, open_pictures
from sparring.data.idx import is_idx_images, open_idx, open_idx_folder
from sparring.data.label_options import LabelOptions
from sparring.data.labels import labels_from_array
from sparring.data.manifests import open_manifest
from sparring.data.npz import open_npy, open_npz
from sparring.data.parquet import ParquetSource, open_parquet_folder
from sparring.data.pictures import is_picture
from sparring.data.smallnorb import (
    is_smallnorb_images,
    open_smallnorb,
    open_smallnorb_folder,
    refuse_other_mat,
)
from sparring.data.source import Source
from sparring.data.splits import SPLIT_NAMES, TEST_NAMES, TRAIN_NAMES, Split, open_split, split_in
from sparring.data.targets import are_targets, with_targets

_NO_OPTIONS = LabelOptions()
_SAMPLE = "fashion-mnist"
_FORMS = (
    "Give a folder of images or of class folders, a .csv, .npz or .parquet file, a folder of IDX, "
    f"CIFAR or smallNORB binary files, VOC, COCO or YOLO data, FILE.py:factory, or {_SAMPLE}."
)
_MENDS = {
    (".zip", ".tar", ".tgz", ".gz", ".bz2", ".xz", ".7z", ".rar"): "Unpack it first.",
    (".xlsx", ".xls", ".ods", ".numbers"): "Save the sheet as CSV.",
    (".pt", ".pth", ".pkl", ".pickle"): "Save it with numpy.savez(file, x=images, y=labels).",
    (".xml",): "Give the folder that holds the images and their XML files.",
    (".py",): "Name the function that returns the Dataset, as FILE.py:factory.",
}


def open_source(
    data: object, *, split: Split = "test", options: LabelOptions = _NO_OPTIONS
) -> Source:
    """Open a path, a factory, 'fashion-mnist', arrays or a Dataset, reading few of its images.

    `split` chooses among the data's own splits, where it has any.
    """
    if isinstance(data, Source):
        return data
    if not isinstance(data, str | Path):
        return _open_object(data, split, name=None)
    if str(data) == _SAMPLE and (isinstance(data, str) or not data.exists()):
        return _open_sample(split)
    try:
        path = Path(data).expanduser() if str(data).startswith("~/") else Path(data)
        if data != "" and path.exists():
            return _open_path(path, split)
    except OSError as error:
        raise InputError(
            f"Cannot read {error.filename or data}: {error.strerror}. Check the path."
        ) from error
    if is_factory(str(data)):
        return _open_object(call_factory(str(data)), split, name=str(data))
    raise InputError(f"The data '{data}' does not exist. {_FORMS}")


def _open_sample(split: Split) -> Source:
    folder = Path(__file__).with_name("fashion_mnist")
    source = open_idx_folder(folder, split, read_class_names(folder / "classes.txt").names)
    source.name = _SAMPLE
    if Path(_SAMPLE).exists():
        message = f"The bundled sample was used. For the folder of that name, give ./{_SAMPLE}."
        source.notes.append(("bundled-sample", message))
    return source


def _open_object(data: object, split: Split, name: str | None) -> Source:
    x, y = data if isinstance(data, tuple | list) and _is_pair(data) else (data, None)
    if are_targets(y):
        images = list(x) if isinstance(x, tuple) else x  # as torchvision's collate_fn gives them
        return with_targets(_open_object((images, None), split, name), y)
    if isinstance(x, Tensor | np.ndarray) and x.dtype != object:
        return open_arrays(x, y, name or "the given array")
    if isinstance(x, Mapping):  # such as Hugging Face's DatasetDict, or an open .npz
        if "x" in x:
            return _open_object((x["x"], x.get("y")), split, name)
        if parts := [key for key in SPLIT_NAMES if key in x]:
            openers = [(key, partial(_open_object, x[key], split, name)) for key in parts]
            return open_split(openers, split)
    elif isinstance(x, nn.Module) and not isinstance(x, Dataset):
        raise InputError(f"{name or 'The data'} is a network, not images. MODEL comes before DATA.")
    elif isinstance(x, DataLoader):
        raise InputError("A DataLoader has no fixed order. Give its Dataset: loader.dataset.")
    elif isinstance(x, IterableDataset):
        raise InputError("An IterableDataset has no fixed order. Give one with __getitem__.")
    elif isinstance(x, Sized) and hasattr(x, "__getitem__") and not isinstance(x, str | bytes):
        name = name or f"the given {type(x).__name__}"
        return DatasetSource(x, name, None if y is None else labels_from_array(y, name))
    raise InputError(
        f"{name or 'The data'} gives a {type(x).__name__}. "
        "Give (x, y), or a Dataset with __len__ and __getitem__."
    )


def _is_pair(data: Sequence[object]) -> bool:
    """Whether this is (x, y), as opposed to two items of a Dataset."""
    if len(data) != 2:
        return False
    x, y = data
    if are_targets(y):
        return True
    if isinstance(data, tuple):
        return not isinstance(x, tuple)
    # A DataLoader's batch is a list.
    return isinstance(x, Tensor | np.ndarray) and getattr(y, "ndim", 1) < x.ndim


def _open_path(path: Path, split: Split, classes: Sequence[str] = ()) -> Source:
    if path.is_dir():
        return _open_folder(path, split, classes)
    suffix = path.suffix.lower()
    if suffix in (".csv", ".tsv", ".txt"):
        return open_manifest(path)
    if suffix == ".json":
        return open_coco(path)
    if suffix in YAML_SUFFIXES:
        return open_yolo(path, split)
    if suffix == ".npz":
        return open_npz(path, split)
    if suffix == ".npy":
        return open_npy(path)
    if suffix == ".parquet":
        return ParquetSource([path])
    if is_picture(path.name):
        return FileSource(str(path), path.parent, [path.name], None)
    if is_idx_images(path.name):
        return open_idx(path)
    if is_cifar(path.name):
        return open_cifar([path])
    if is_smallnorb_images(path.name):
        return open_smallnorb(path)
    refuse_pickled_cifar(path, [path.name])
    refuse_other_mat(path)
    mend = next((mend for suffixes, mend in _MENDS.items() if suffix in suffixes), _FORMS)
    raise InputError(f"{path} is not a form of data that can be read. {mend}")


def _open_folder(folder: Path, split: Split, classes: Sequence[str]) -> Source:
    folders, files = list_folder(folder)
    if any(map(is_idx_images, files)):
        return open_idx_folder(folder, split)
    if any(map(is_cifar, files)):
        return open_cifar_folder(folder, split)
    if any(is_smallnorb_images(file) and split_in(file) for file in files):
        return open_smallnorb_folder(folder, split)
    refuse_pickled_cifar(folder, files)
    if (source := open_boxes(folder, split)) is not None:
        return source
    if parts := _split_parts(folder, folders, files, split):
        return open_split(parts, split)
    everything = all_files(folder)
    shards = [file for file in everything if file.lower().endswith(".parquet")]
    pictures = sum(map(is_picture, everything))
    # A dataset's card may come with a picture or two, and a folder of pictures with a table.
    if shards and (not pictures or any("-of-" in file and split_in(file) for file in shards)):
        return open_parquet_folder(folder, shards, split)
    if pictures:
        return open_pictures(folder, everything, classes)
    if len(folders) == 1 and len(everything) > len(files):
        # As in an unpacked archive, or torchvision's MNIST/raw.
        return _open_folder(folder / folders[0], split, classes)
    if tables := [file for file in everything if file.lower().endswith((".csv", ".tsv", ".npz"))]:
        raise InputError(f"{folder} holds no images. Name a file, such as {folder / tables[0]}.")
    raise InputError(f"{folder} holds no images. {_FORMS}")


def _split_parts(
    root: Path, folders: Sequence[str], files: Sequence[str], split: Split
) -> list[tuple[str, Callable[[], Source]]]:
    """The folders and files in `root` that are its splits; none if it is not divided so."""
    paths = [root / name for name in folders if name.lower() in SPLIT_NAMES]
    found = {path.name.lower() for path in paths}
    both = found & set(TRAIN_NAMES) and found & set(TEST_NAMES)
    if not both and not {name.lower() for name in class_folders(root)} <= found:
        return []  # 'train' beside 'car' is a class
    trained = [path for path in paths if path.name.lower() in TRAIN_NAMES]
    # A test split that lacks a class must still number the others as the training split does.
    classes = class_folders(trained[0]) if trained else []
    if paths or not any(map(is_picture, files)):
        tables = [root / name for name in files if name.lower().endswith((".csv", ".tsv", ".npz"))]
        paths += [path for path in tables if path.stem.lower() in SPLIT_NAMES]
    return [(path.stem.lower(), partial(_open_path, path, split, classes)) for path in paths]
