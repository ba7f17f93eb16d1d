"""`sparring.export`."""

from pathlib import Path

from sparring.commands.calls import with_keywords
from sparring.commands.export.settings import ExportOptions
from sparring.commands.inputs import open_model
from sparring.commands.leaks import training_data_of
from sparring.commands.run import inputs_among
from sparring.core.errors import InputError
from sparring.core.files import write_atomically
from sparring.loading import to_onnx
from sparring.options.shared import ModelOptions
from sparring.report.names import MODEL, ONNX
from sparring.report.written import remove_partial, stored


@with_keywords(ExportOptions)
def export(options: ExportOptions) -> Path:
    """Write `model` as one ONNX file, and return its path.

    The file takes float32 N x C x H x W images in [0, 1], for any N, and normalises them itself.
    It is written only if onnxruntime gives the model's own scores. The keywords are the flags of
    `sparring export`. Raises `InputError` for anything that the caller can mend.
    """
    inputs = list(inputs_among(options))
    path = Path(options.file).expanduser()
    if path.suffix.lower() != ".onnx" or path.is_dir():
        raise InputError(f"'{path}' is not an .onnx file's name. Write: export MODEL FILE.onnx")
    # The folder of the user's own network opens through its graph.
    saved = {each: stored(each / MODEL) for each in inputs}
    graphs = [each / ONNX for each, said in saved.items() if said and not said.get("architecture")]
    if path.exists() and any(each.exists() and path.samefile(each) for each in inputs + graphs):
        raise InputError(f"The export would replace its own input, {path}. Choose another name.")
    if path.exists() and not options.overwrite:
        raise InputError(f"'{path}' exists. Choose another name, or replace it with --overwrite.")
    model = open_model(options.model, **dict(ModelOptions.of(options, device="cpu")))
    training = training_data_of(options.weights or options.model)
    content = to_onnx(model, training.model_dump_json() if training else None)
    try:
        write_atomically(path, content)
        remove_partial([path])  # of an export that was killed
    except OSError as error:
        raise InputError(f"Cannot write '{path}': {error.strerror}. Check the path.") from error
    return path
