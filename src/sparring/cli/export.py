"""`sparring export`."""

from pathlib import Path
from typing import Annotated

from sparring.cli import flags
from sparring.cli.flags import OUTPUT, USUAL_MODEL, ModelFlags
from sparring.cli.folders import is_first_rank


def export(
    model: str,
    file: Path,
    /,
    *,
    of_model: ModelFlags = USUAL_MODEL,
    overwrite: Annotated[bool, OUTPUT] = False,
    config: flags.Config = None,
) -> int:
    """Write a model as one ONNX file that takes images in [0, 1].

    Parameters
    ----------
    model
        A saved folder, timm:NAME, hf:REPO, torchvision:NAME or FILE.py:factory.
    file
        The .onnx file to write.
    overwrite
        Replace the file.
    """
    from sparring.cli import terminal
    from sparring.commands.export import run
    from sparring.report.text import printable

    if not is_first_rank():
        return 0
    with terminal.working():
        path = run.export(model, file, **vars(of_model), overwrite=overwrite)
    print(f"Wrote {printable(str(path))}. It takes float32 N x C x H x W images in [0, 1].")
    return 0
