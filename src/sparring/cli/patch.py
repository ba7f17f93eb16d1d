"""`sparring patch`."""

from pathlib import Path
from typing import Annotated

import sparring
from sparring.cli.flags import MODEL, OUTPUT, THREAT, TRAINING, WORK
from sparring.cli.folders import output_folder, resumable


def patch(
    model: str,
    data: str,
    /,
    *,
    area: Annotated[str | None, THREAT] = None,
    target: Annotated[str | None, THREAT] = None,
    patch: Annotated[str | None, THREAT] = None,
    shape: Annotated[str | None, THREAT] = None,
    mask: Annotated[str | None, THREAT] = None,
    rotate: Annotated[float, THREAT] = 22.5,
    scale: Annotated[float, THREAT] = 0.0,
    tilt: Annotated[float, THREAT] = 0.0,
    region: Annotated[str | None, THREAT] = None,
    physical: Annotated[bool, THREAT] = False,
    false_alarms: Annotated[float | None, THREAT] = None,
    locator: Annotated[str | None, THREAT] = None,
    goal: Annotated[str | None, THREAT] = None,
    min_score: Annotated[float | None, THREAT] = None,
    budget: Annotated[int | None, TRAINING] = None,
    objective: Annotated[str | None, TRAINING] = None,
    confidence: Annotated[float | None, TRAINING] = None,
    learning_rate: Annotated[float | None, TRAINING] = None,
    batch_size: Annotated[int | None, TRAINING] = None,
    also: Annotated[str | None, MODEL] = None,
    weights: Annotated[str | None, MODEL] = None,
    mean: Annotated[str | None, MODEL] = None,
    std: Annotated[str | None, MODEL] = None,
    size: Annotated[str | None, MODEL] = None,
    channels: Annotated[int | None, MODEL] = None,
    classes: Annotated[str | None, MODEL] = None,
    test_data: Annotated[str | None, WORK] = None,
    test_limit: Annotated[int | None, WORK] = None,
    limit: Annotated[int | None, WORK] = None,
    skip_damaged: Annotated[bool, WORK] = False,
    seed: Annotated[int, WORK] = 0,
    device: Annotated[str | None, WORK] = None,
    devices: Annotated[int, WORK] = 1,
    checkpoint_every: Annotated[int | None, WORK] = None,
    resume: Annotated[bool, WORK] = False,
    config: Annotated[str | None, WORK] = None,
    out: Annotated[Path | None, OUTPUT] = None,
    overwrite: Annotated[bool, OUTPUT] = False,
    print_cm: Annotated[float, OUTPUT] = 10.0,
    no_images: Annotated[bool, OUTPUT] = False,
    json: Annotated[bool, OUTPUT] = False,
) -> int:
    """Make a sticker that fools a model, and measure how often it does.

    Parameters
    ----------
    model
        A classifier or a detector, in any form that audit takes.
    data
        Images, in any form that audit takes. Of splits, the training one; with --patch, the test.
    area
        The share of the image that the patch covers, such as 0.1, or several with commas.
    target
        The class that the model should answer, by name or index. By default, any wrong one.
    patch
        Score this PNG, and train nothing.
    shape
        disc (the default), square, or a rectangle's WIDTH:HEIGHT.
    mask
        A picture of the patch's outline: white on black, or opaque on transparent.
    rotate
        Degrees by which the patch may turn either way. 22.5 by default.
    scale
        The share by which its sides may be longer or shorter, such as 0.2.
    tilt
        Degrees by which it may face away from the camera.
    region
        Where it may lie, as LEFT,TOP,RIGHT,BOTTOM in shares, such as 0,0.5,1,1.
    physical
        Add light, blur and noise, and keep the patch smooth and printable.
    false_alarms
        Turn on a capsule network's patch alarm, at this share of false alarms, such as 0.05.
        The patch is then trained to evade it too.
    locator
        Put the model behind this patch locator: the folder of train --recipe locator.
    goal
        Against a detector: any (the default), vanish, relabel, move or appear.
    min_score
        The score from which a detector's box counts. 0.3 by default.
    budget
        Image gradients for each area. 4,000 by default.
    objective
        ce (the default), margin, or own for the loss that the model is trained with.
    confidence
        For margin: the lead in the scores that is enough. By default none is.
    learning_rate
        At the start, in pixel values from 0 to 1. By default it follows the number of steps.
    batch_size
        The whole batch, over all ranks. By default it follows the budget.
    also
        Further models to fool at once, with commas. They need the same classes.
    weights
        A safetensors or PyTorch file to load into MODEL.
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
    test_data
        To score on. By default DATA's test split, or else a part kept out of training.
    test_limit
        Images to score on. 1,000 by default; with --patch, all.
    limit
        Use a seeded sample of this many images of DATA.
    skip_damaged
        Leave out images that cannot be read, and count them.
    seed
        For the order of the images and the placements. 0 by default.
    device
        cpu, cuda or cuda:N. A GPU by default, if there is one.
    devices
        Start this many ranks here: a GPU each, or a share of the cores.
    checkpoint_every
        Steps between checkpoints. By default, a minute's worth.
    resume
        Go on with the run in --out.
    config
        A TOML file of flags.
    out
        The run folder. A new one under runs/ by default.
    overwrite
        Replace the run in --out.
    print_cm
        The patch's width in the PDF, in centimetres. 10 by default.
    no_images
        Put no image of the data into any file.
    json
        Print report.json, and nothing else, on standard output.
    """
    flags = dict(locals())
    from sparring.cli import terminal
    from sparring.runs.folders import check_output

    check_output(out, overwrite, resume)
    for own in ("out", "devices", "config", "json", "no_images", "also"):
        del flags[own]
    with (
        output_folder(out, "runs/patch") as folder,
        terminal.working() as screen,
        resumable(folder),
    ):
        report = sparring.patch(
            **flags,
            also=also or (),
            images=not no_images,
            out=folder,
            distributed=True,
            progress=screen.progress,
            log=screen.say,
        )
    terminal.show(report, folder, as_json=json)
    return 0
