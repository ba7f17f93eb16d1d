"""`sparring predict`."""

from pathlib import Path
from typing import Annotated

import sparring
from sparring.cli.flags import MODEL, OUTPUT, WORK
from sparring.cli.folders import output_folder


def predict(
    model: str,
    data: str,
    /,
    *,
    min_score: Annotated[float | None, MODEL] = None,
    weights: Annotated[str | None, MODEL] = None,
    mean: Annotated[str | None, MODEL] = None,
    std: Annotated[str | None, MODEL] = None,
    size: Annotated[str | None, MODEL] = None,
    channels: Annotated[int | None, MODEL] = None,
    classes: Annotated[str | None, MODEL] = None,
    limit: Annotated[int | None, WORK] = None,
    skip_damaged: Annotated[bool, WORK] = False,
    seed: Annotated[int, WORK] = 0,
    device: Annotated[str | None, WORK] = None,
    batch_size: Annotated[int | None, WORK] = None,
    config: Annotated[str | None, WORK] = None,
    out: Annotated[Path | None, OUTPUT] = None,
    overwrite: Annotated[bool, OUTPUT] = False,
    save_pictures: Annotated[bool, OUTPUT] = False,
    no_images: Annotated[bool, OUTPUT] = False,
    json: Annotated[bool, OUTPUT] = False,
) -> int:
    """Write a model's classes or boxes for each image to a CSV file.

    Parameters
    ----------
    model
        timm:NAME, hf:REPO, torchvision:NAME, FILE.py:factory, an .onnx, .pt2 or TorchScript file,
        a saved folder, or a built-in network.
    data
        A folder of images or of class folders, a CSV, .npz or Parquet file, IDX, smallNORB or CIFAR
        files, FILE.py:factory, or fashion-mnist.
    min_score
        The score from which a detector's box counts. 0.3 by default.
    weights
        A safetensors or PyTorch file to load into the model.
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
    limit
        Take a seeded sample of this many images.
    skip_damaged
        Leave out images that cannot be read, and count them.
    seed
        For the sample. 0 by default.
    device
        cpu, cuda or cuda:N. A GPU by default, if there is one.
    batch_size
        The most images through the model at once.
    config
        A TOML file of flags.
    out
        The run folder. A new one under runs/ by default.
    overwrite
        Replace the run in --out.
    save_pictures
        Draw a detector's boxes on every image, under examples/.
    no_images
        Put no image into any file.
    json
        Print report.json, and nothing else, on standard output.
    """
    from sparring.cli import terminal
    from sparring.runs.folders import check_output

    check_output(out, overwrite)
    with output_folder(out, "runs/predict") as folder, terminal.working() as screen:
        report = sparring.predict(
            model,
            data,
            min_score=min_score,
            save_pictures=save_pictures,
            images=not no_images,
            weights=weights,
            mean=mean,
            std=std,
            size=size,
            channels=channels,
            classes=classes,
            limit=limit,
            skip_damaged=skip_damaged,
            seed=seed,
            device=device,
            batch_size=batch_size,
            out=folder,
            overwrite=overwrite,
            distributed=True,
            progress=screen.progress,
        )
    terminal.show(report, folder, as_json=json)
    return 0
