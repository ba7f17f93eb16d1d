"""Folders of pictures with folders of masks: images/ and masks/, Pascal VOC's and Cityscapes'."""

import re
from collections import Counter
from collections.abc import Iterator
from pathlib import Path

from sparring.core.errors import InputError
from sparring.data.boxes.folders import PICTURE_FOLDERS, Part, split_folders, subfolder
from sparring.data.boxes.voc import listed_parts
from sparring.data.image_files import is_picture
from sparring.data.image_folders import FileSource
from sparring.data.labels.options import LabelOptions
from sparring.data.masks.coding import Masks, Stored
from sparring.data.masks.files import read_mask
from sparring.data.masks.legends import CITYSCAPES, VOC, Legend, find_legend, read_legend
from sparring.data.paths import all_files, folded, list_folder, walk
from sparring.data.source import DamagedImageError, Source
from sparring.data.splits import Split, open_split

_PICTURES = (*PICTURE_FOLDERS, "leftimg8bit", "img_dir")
_MASKS = (
    *("masks", "mask", "segmentationclass", "segmentationclassaug", "gtfine", "gtcoarse"),
    *("annotations", "labels", "label", "ann_dir", "segmentations", "gt", "ground_truth"),
)
_CITYSCAPES_ENDINGS = r"gt(?:fine|coarse)_label(?:train)?ids"
_ENDING = re.compile(
    rf"[-_. ](?:{_CITYSCAPES_ENDINGS}|leftimg8bit|masks?|seg|segmentation|labels?|gt|l|image|img)$"
)
_BESIDE = re.compile(r"[-_]mask\.(png|tiff?|bmp|gif)$", re.IGNORECASE)

_Layout = dict[str | None, tuple[Path, Path | None]]  # for each split, its pictures and its masks


def open_mask_folder(root: Path, split: Split, options: LabelOptions) -> Source | None:
    """None for any other folder."""
    layout = next(filter(_has_masks, _layouts(root)), None)
    if layout is None and options.kind == "masks":  # x.jpg beside x_mask.png, as Roboflow has it
        mixed: list[tuple[str | None, Path]] = [*split_folders(root).items()] or [(None, root)]
        if any(_BESIDE.search(file) for _, each in mixed for file in walk(each)):
            layout = {name: (each, each) for name, each in mixed}
    if layout is None:
        return None
    parts = [Part(name, _paired(root, *folders)) for name, folders in layout.items()]
    homes = [masks for _, masks in layout.values() if masks]
    if not any(any(part.pairs.values()) for part in parts) and not options.no_labels:
        raise InputError(
            f"No picture in {homes[0]} is named as an image is. Give each mask its image's name, "
            "such as masks/a.png for images/a.jpg."
        )
    if parts[0].split is None:
        parts = listed_parts(root, parts[0], "segmentation") or parts
    first = next((mask for part in parts for mask in part.pairs.values() if mask), "").lower()
    if "_gtfine_" in first and {"val", "test"} <= set(layout):  # whose test masks are blank
        parts = [part for part in parts if part.split != "test"]

    def legend() -> Legend:
        if options.labels is not None:
            return read_legend(Path(options.labels))
        if "labelids." in first:
            return CITYSCAPES
        found = find_legend(list(dict.fromkeys([root, *homes, *(each.parent for each in homes)])))
        if not found.names and "labeltrainids." in first:
            return Legend(CITYSCAPES.names, ids=CITYSCAPES.ids, origin="Cityscapes' trainIds")
        is_voc = re.fullmatch("voc20(0[7-9]|1[0-2])", root.resolve().name.lower())
        return VOC if is_voc and not found.names else found

    def open_part(part: Part) -> Source:
        source, files = FileSource(str(root), root, list(part.pairs), None), [*part.pairs.values()]

        def read(position: int) -> Stored:
            if (file := files[position]) is None:
                raise DamagedImageError("has no mask of the same name")
            return read_mask(home / file, *source.view(position))

        if any(files) and not options.no_labels:
            Masks(source, read, options, legend(), lambda at: f"'{files[at]}' in {root}")
        return source

    home = root.absolute()
    return open_split(((part.split, part) for part in parts if part.pairs), open_part, split)


def _layouts(root: Path) -> Iterator[_Layout]:
    pictures, masks = _pair_in(root)
    if pictures and masks:
        by_split = split_folders(masks)  # images/train
        folders = split_folders(pictures).items()
        yield {name: (each, by_split.get(name) if by_split else masks) for name, each in folders}
        yield {None: (pictures, masks)}
    splits = split_folders(root).items()
    inner = {name: _pair_in(each) for name, each in splits}  # train/images
    yield {name: (own, other) for name, (own, other) in inner.items() if own}
    beside: _Layout = {}  # train or train_images, beside train_masks or trainannot
    for name in ("train", "val", "valid", "test"):
        if own := subfolder(root, (f"{name}_images", name)):
            others = (f"{name}_masks", f"{name}_labels", f"{name}annot")
            beside[name] = own, subfolder(root, others)
    yield beside


def _pair_in(folder: Path) -> tuple[Path | None, Path | None]:
    if (pictures := subfolder(folder, _PICTURES)) is None:
        return None, None
    present = {name.lower(): folder / name for name in list_folder(folder, ())[0]}
    others = (present[name] for name in _MASKS if name in present)
    return pictures, next(filter(_has_pictures, others), None)


def _has_pictures(folder: Path | None) -> bool:
    return folder is not None and any(map(is_picture, walk(folder)))


def _has_masks(layout: _Layout) -> bool:
    return any(_has_pictures(own) and _has_pictures(masks) for own, masks in layout.values())


def _paired(root: Path, pictures: Path, masks: Path | None) -> dict[str, str | None]:
    """By their paths, then by those less any ending such as _mask, then by their bare names."""
    own, others = (
        {
            (folder / file).relative_to(root).as_posix(): _spellings(file)
            for file in (all_files(folder) if folder else ())
            if folder and is_picture(file)
        }
        for folder in (pictures, masks)
    )
    if pictures == masks:
        others = {file: names for file, names in own.items() if _BESIDE.search(file)}
        own = {file: names for file, names in own.items() if file not in others}
    pairs: dict[str, str | None] = dict.fromkeys(own)
    # Of two for one image, the better is the later: a PNG, and Cityscapes' ids.
    order = sorted(others, key=lambda file: (file.lower().endswith(".png"), "labelIds" in file))
    for way in range(3):
        found = {others[file][way]: file for file in order}
        wanted = Counter(names[way] for names in own.values())
        offered = Counter(names[way] for names in others.values())
        for file, names in own.items():
            name = names[way]
            if not way or (wanted[name] == 1 and (way == 1 or offered[name] == 1)):
                pairs[file] = pairs[file] or found.get(name)
    return pairs


def _spellings(file: str) -> tuple[str, str, str]:
    stem = folded(file.rpartition(".")[0])
    bare = _ENDING.sub("", stem.rpartition(".")[0] if is_picture(stem) else stem)
    return stem, bare, bare.rpartition("/")[2]
