"""Telling which kind of model a MODEL string names."""

import difflib
from pathlib import Path

from sparring.core.errors import InputError, first_line
from sparring.core.factories import call_factory, is_factory
from sparring.loading.built_in import BUILT_IN, is_built_in, open_built_in
from sparring.loading.configuration import Opened
from sparring.loading.file_kinds import FileKind, kind_of
from sparring.loading.graphs.onnx_files import open_onnx
from sparring.loading.graphs.pt2_programs import open_exported_file
from sparring.loading.hubs.hf_models import open_hugging_face
from sparring.loading.hubs.timm_models import open_timm
from sparring.loading.hubs.torchvision_models import open_torchvision
from sparring.loading.modules import open_object, open_torchscript_file
from sparring.loading.options import LoadOptions
from sparring.loading.saved.folder import open_saved
from sparring.loading.served.endpoint import open_endpoint

_LIBRARIES = {"timm": open_timm, "hf": open_hugging_face, "torchvision": open_torchvision}
_OTHER_NAMES = {"huggingface": "hf", "transformers": "hf", "hf-hub": "hf", "tv": "torchvision"}
_FILE_SUFFIXES = (".onnx", ".pt2", ".pt", ".pth", ".ts", ".jit", ".torchscript", ".safetensors")
_FORMS = (
    "MODEL is timm:NAME, hf:REPO, torchvision:NAME, FILE.py:factory, package.module:factory, "
    "an .onnx, .pt2 or TorchScript file, a saved model's folder, an endpoint's URL, or "
    f"{', '.join(BUILT_IN)}."
)


def open_named(spec: str, options: LoadOptions) -> Opened:
    prefix, colon, name = spec.partition(":")
    if colon and prefix in _LIBRARIES:
        if not name:
            raise InputError(f"'{spec}' lacks the model's name. {_FORMS}")
        return _LIBRARIES[prefix](name, options)
    if prefix.lower() in ("http", "https") and colon:
        return open_endpoint(spec, options)
    if is_built_in(spec):
        return open_built_in(spec, options)
    try:
        path = Path(spec).expanduser()
        is_folder, is_file = bool(spec) and path.is_dir(), path.is_file()
    except (OSError, RuntimeError) as error:
        raise InputError(
            f"Unknown model '{spec[:80]}': {first_line(error, 40)}. {_FORMS}"
        ) from error
    if is_folder:
        return open_saved(path, options)
    if is_file:
        return _open_file(path, options)
    if is_factory(spec):
        try:
            made = call_factory(spec)
        except InputError as error:
            if "There is no module" in str(error) and (guess := _guess(spec)):
                raise InputError(f"Unknown model '{spec}'.{guess} {_FORMS}") from error
            raise
        return open_object(made, options, factory=spec)
    if path.suffix.lower() in _FILE_SUFFIXES:
        raise InputError(f"There is no model file '{spec}'.{_guess(spec) or ' Check the path.'}")
    raise InputError(f"Unknown model '{spec}'.{_guess(spec)} {_FORMS}")


def _open_file(path: Path, options: LoadOptions) -> Opened:
    suffix = path.suffix.lower()
    if suffix == ".py":
        raise InputError(f"Name the function in '{path}' that returns the model: {path}:factory")
    kind = kind_of(path)
    if kind is FileKind.EXPORTED:
        return open_exported_file(path, options)
    if kind is FileKind.TORCHSCRIPT:
        return open_torchscript_file(path, options)
    if kind is FileKind.OTHER and suffix == ".onnx":
        return open_onnx(path, options)
    if path.name in ("model.json", "model.safetensors") and path.with_name("model.json").is_file():
        raise InputError(f"'{path}' is one part of a saved model. Give its folder: {path.parent}")
    if kind is FileKind.OTHER:
        raise InputError(f"'{path}' is not a model file that Sparring can read. {_FORMS}")
    if kind is FileKind.PICKLED_MODULE and (export := _yolo_export(path)):
        raise InputError(
            f"'{path}' is a pickled YOLO, and opening it could run any code. If you trust it, "
            f"export it, and give the .onnx file as MODEL: {export}"
        )
    if kind is FileKind.PICKLED_MODULE:
        raise InputError(
            f"'{path}' is a whole pickled model, and opening it could run any code. Save its "
            "state_dict() and give that as --weights for FILE.py:factory, or export it to ONNX."
        )
    raise InputError(
        f"'{path}' holds weights but no network. Name the network, as in "
        f"FILE.py:factory --weights {path} or timm:NAME --weights {path}"
    )


def _yolo_export(path: Path) -> str | None:
    """By the classes that the pickle names. torch stores it first, and uncompressed."""
    with path.open("rb") as file:
        start = file.read(1 << 20)
    if b"ultralytics.nn" in start:
        return f"yolo export model={path} format=onnx"
    return f"python export.py --weights {path} --include onnx" if b"models.yolo" in start else None


def _guess(spec: str) -> str:
    """A did-you-mean sentence with a space before it, or nothing."""
    prefix, colon, name = spec.partition(":")
    path = Path(spec).expanduser()
    if colon:
        known = {**{library: library for library in _LIBRARIES}, **_OTHER_NAMES}
        close = difflib.get_close_matches(prefix.lower(), known, n=1, cutoff=0.7)
        guesses = [f"{known[match]}:{name}" for match in close]
    else:
        beside = [entry.name for entry in path.parent.glob("*")]
        close = difflib.get_close_matches(path.name, beside, n=1, cutoff=0.8)
        guesses = difflib.get_close_matches(spec.lower(), BUILT_IN, n=1)
        # `resnet18` is timm's, not a slip for `resnet`.
        guesses = [] if any(map(str.isdigit, spec)) else guesses
        guesses += [str(path.parent / match) for match in close]
        if not guesses and spec and path.suffix.lower() not in _FILE_SUFFIXES:
            if "/" not in spec:
                guesses = [f"timm:{spec}"]
            elif len(path.parts) == 2 and not path.parent.exists():
                guesses = [f"hf:{spec}"]
    return f" Did you mean {guesses[0]}?" if guesses else ""
