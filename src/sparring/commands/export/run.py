"""`sparring.export`."""

from collections.abc import Sequence
from pathlib import Path

from sparring.commands.folders import inputs_among
from sparring.commands.inputs import Location, ModelLike, ModelOptions
from sparring.commands.values import Numbers, Size
from sparring.core.errors import InputError
from sparring.core.files import write_atomically
from sparring.loading import to_onnx
from sparring.report.names import MODEL, ONNX
from sparring.report.written import stored


def export(
    model: ModelLike,
    file: Location,
    *,
    weights: Location | None = None,
    mean: Numbers | None = None,
    std: Numbers | None = None,
    size: Size | None = None,
    channels: int | None = None,
    classes: Location | Sequence[str] | None = None,
    task: str | None = None,
    fit: str | None = None,
    overwrite: bool = False,
) -> Path:
    """Write `model` as one ONNX file, and return its path.

    The file takes float32 N x C x H x W images in [0, 1], for any N, and normalises them itself.
    It is written only if onnxruntime gives the model's own scores. The keywords are the flags of
    `sparring export`. Raises `InputError` for anything that the caller can mend.
    """
    inputs = list(inputs_among(locals()))
    path = Path(file).expanduser()
    if path.suffix.lower() != ".onnx" or path.is_dir():
        raise InputError(f"'{path}' is not an .onnx file's name. Write: export MODEL FILE.onnx")
    # The folder of the user's own network opens through its graph.
    saved = {each: stored(each / MODEL) for each in inputs}
    graphs = [each / ONNX for each, said in saved.items() if said and not said.get("architecture")]
    if path.exists() and any(each.exists() and path.samefile(each) for each in inputs + graphs):
        raise InputError(f"The export would replace its own input, {path}. Choose another name.")
    if path.exists() and not overwrite:
        raise InputError(f"'{path}' exists. Choose another name, or replace it with --overwrite.")
    options = ModelOptions(weights, mean, std, size, channels, classes, "cpu", task, fit)
    content = to_onnx(options.open(model))
    try:
        write_atomically(path, content)
    except OSError as error:
        raise InputError(f"Cannot write '{path}': {error.strerror}. Check the path.") from error
    return path
