"""`sparring export`."""

from pathlib import Path
from typing import Annotated

from sparring.cli.flags import MODEL, OUTPUT
from sparring.cli.folders import is_first_rank


def export(
    model: str,
    file: Path,
    /,
    *,
    weights: Annotated[str | None, MODEL] = None,
    mean: Annotated[str | None, MODEL] = None,
    std: Annotated[str | None, MODEL] = None,
    size: Annotated[str | None, MODEL] = None,
    channels: Annotated[int | None, MODEL] = None,
    classes: Annotated[str | None, MODEL] = None,
    overwrite: Annotated[bool, OUTPUT] = False,
    config: Annotated[str | None, OUTPUT] = None,
) -> int:
    """Write a classifier as one ONNX file that takes images in [0, 1].

    Parameters
    ----------
    model
        A saved folder, timm:NAME, hf:REPO, torchvision:NAME or FILE.py:factory.
    file
        The .onnx file to write.
    weights
        A safetensors or PyTorch file, or a saved folder, to load into the model.
    mean
        Subtracted from each channel, such as 0.485,0.456,0.406.
    std
        Divides each channel.
    size
        The model's input: 224, or HEIGHTxWIDTH.
    channels
        The model's input channels.
    classes
        A file with the model's class names, in order.
    overwrite
        Replace the file.
    config
        A TOML file of flags.
    """
    from sparring.cli import terminal
    from sparring.report import printable
    from sparring.runs import export as run

    if not is_first_rank():
        return 0
    with terminal.working():
        path = run.export(
            model,
            file,
            weights=weights,
            mean=mean,
            std=std,
            size=size,
            channels=channels,
            classes=classes,
            overwrite=overwrite,
        )
    print(f"Wrote {printable(str(path))}. It takes float32 N x C x H x W images in [0, 1].")
    return 0
