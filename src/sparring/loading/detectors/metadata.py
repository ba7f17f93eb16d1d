"""What a YOLO says of itself: in a file's metadata, or in the attributes of its module."""

import json
import zipfile
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Annotated, Any

from pydantic import (
    BaseModel,
    BeforeValidator,
    Field,
    PositiveInt,
    ValidationError,
    field_validator,
)
from torch import nn

from sparring.core.copies import private_copy
from sparring.core.errors import InputError, damaged_file, first_line, require
from sparring.core.preprocessing import Classes, Preprocessing
from sparring.loading.class_names import literal, names_in
from sparring.loading.configuration import Configuration, Side
from sparring.loading.graphs.input_layout import Layout
from sparring.loading.options import LoadOptions

_USUAL_SIZE = (640, 640)
_LONGEST_TEXT = 1 << 22
# The classes of the YOLOv5 repository, which has no package to know them by.
_YOLOV5_MODULES = ("DetectionModel", "DetectMultiBackend", "AutoShape")


class _Arguments(BaseModel):
    """Of the export."""

    nms: bool | None = None
    conf: float | None = Field(None, gt=0, lt=1)


class _Metadata(BaseModel):
    """Under the keys of Ultralytics' exports. YOLOv5's have `names`, `stride` and `shape`."""

    stride: PositiveInt
    names: Annotated[list[str], BeforeValidator(names_in)] = []
    imgsz: tuple[Side, Side] | None = None
    shape: tuple[int, PositiveInt, Side, Side] | None = None
    channels: int = Field(3, ge=1, le=1024)
    batch: int = Field(1, ge=1, le=1024)
    author: str = ""
    task: str = "detect"
    head: str = ""
    description: str = ""
    end2end: bool = False
    args: _Arguments = _Arguments()

    @field_validator("imgsz", mode="before")
    @classmethod
    def _both_sides(cls, size: Any) -> Any:
        return (size, size) if isinstance(size, int | str) else size


def with_metadata(
    stated: Configuration,
    metadata: Mapping[str, Any],
    options: LoadOptions,
    layout: Layout | None = None,
) -> Configuration:
    """`stated` as it is, unless the metadata is a YOLO detector's."""
    if "stride" not in metadata:
        return stated
    try:
        said = _Metadata.model_validate({key: literal(each) for key, each in metadata.items()})
    except ValidationError as error:
        if not {"names", "imgsz"} & metadata.keys():  # another tool's use of the word
            return stated
        key = error.errors()[0]["loc"][0]
        raise InputError(f"The model's metadata has a faulty '{key}'. Export it again.") from error
    if said.task == "classify":
        return stated
    if said.task != "detect" and options.decode is None:
        raise InputError(
            f"This YOLO's task is '{said.task[:20]}', and its output holds more than boxes. Give "
            "one whose task is detect, or read its boxes with --decode FILE.py:function."
        )
    fixed = [shape[1:] for shape in layout.shapes()] if layout else []
    own = said.imgsz or (said.shape and said.shape[2:]) or _USUAL_SIZE
    size = options.size or (own if own in fixed or not fixed else fixed[0])
    sides = f"sides that are multiples of the model's stride, {said.stride}"
    is_sound = not any(side % said.stride for side in size)
    require(is_sound or size in fixed, "--size", "x".join(map(str, size)), sides)
    is_ultralytics = said.author == "Ultralytics"  # which resizes with OpenCV
    names = tuple(said.names)
    is_named = any(name not in (str(at), f"class{at}") for at, name in enumerate(names))
    head = None
    if "rtdetr" in f"{said.head} {said.description}".lower().replace("-", ""):
        head = "rtdetr"
    elif said.end2end or said.args.nms:
        head = "end2end"
    return replace(
        stated,
        preprocessing=Preprocessing(
            said.channels, size, interpolation="linear" if is_ultralytics else "bilinear"
        ),
        classes=(Classes(names) if is_named else Classes.numbered(len(names))) or None,
        task="detect" if "task" in metadata else None,  # YOLOv5's classifiers have its keys too
        head=head,
        has_nms=stated.has_nms or bool(said.args.nms),
        rows=said.batch if said.args.nms else None,  # its loop over the images is traced
        rules={"min_score": said.args.conf} if said.args.nms and said.args.conf else {},
    )


def metadata_in_archive(path: Path) -> Mapping[str, Any]:
    """Of a TorchScript or .pt2 file, among whose extra files YOLO's exporters write it."""
    text = b""
    with zipfile.ZipFile(path) as archive:
        for name in [name for name in archive.namelist() if name.endswith("extra/config.txt")][:1]:
            with archive.open(name) as file:
                text = file.read(_LONGEST_TEXT)
    try:
        content = json.loads(text)
    except (ValueError, RecursionError) as error:
        if b'"stride"' in text and b'"names"' in text:  # or it is another tool's
            raise damaged_file(path, f"its config.txt: {first_line(error, 80)}") from error
        return {}
    return content if isinstance(content, dict) else {}


def yolo_network(module: nn.Module) -> tuple[nn.Module, Mapping[str, Any]]:
    """A copy of the network in an Ultralytics object, and its metadata. Any other module stays."""
    is_ultralytics = any(
        kind.__module__.startswith("ultralytics.") for kind in type(module).__mro__
    )
    if not (is_ultralytics or type(module).__name__ in _YOLOV5_MODULES):
        return module, {}
    network: Any = module
    overrides = vars(module).get("overrides", {})
    if "predictor" in vars(module):  # `YOLO`, whose train() would start a training
        network = module.model
        if not isinstance(network, nn.Module):
            raise InputError(f"This YOLO object only runs '{network}'. Give that file as MODEL.")
    if not hasattr(network, "stride"):
        return module, {}
    network = private_copy(network)  # it keeps its anchors, perhaps from inference mode
    last = [part for part in network.modules() if hasattr(part, "nc") and part is not network][-1:]
    for part in last:
        part.shape = None
    arguments = getattr(network, "args", {})
    arguments = {**(arguments if isinstance(arguments, dict) else vars(arguments)), **overrides}
    strides = network.stride
    return network, {
        "stride": strides if isinstance(strides, int) else int(max(strides)),
        "names": getattr(network, "names", None) or [],
        "imgsz": arguments.get("imgsz"),
        "channels": getattr(network, "yaml", {}).get("channels", 3),
        "author": "Ultralytics" * is_ultralytics,
        "task": getattr(network, "task", None) or arguments.get("task") or "detect",
        "head": "".join(type(part).__name__ for part in last),
        "end2end": bool(getattr(network, "end2end", False)),
    }
